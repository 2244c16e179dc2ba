"""clBLAS's enums, statuses and routines: the one table behind the header, the bindings and the planner."""

from dataclasses import dataclass
from enum import IntEnum

VERSION = (2, 12, 0)  # The last clBLAS.

# Each enum's members, numbered from 0.
ENUMS = {
    "Order": ("RowMajor", "ColumnMajor"),
    "Transpose": ("NoTrans", "Trans", "ConjTrans"),
    "Uplo": ("Upper", "Lower"),
    "Diag": ("Unit", "NonUnit"),
    "Side": ("Left", "Right"),
}


class Status(IntEnum):
    """Those above -1000 are OpenCL's own error codes."""

    Success = 0
    InvalidValue = -30
    InvalidCommandQueue = -36
    InvalidContext = -34
    InvalidMemObject = -38
    InvalidDevice = -33
    InvalidEventWaitList = -57
    OutOfResources = -5
    OutOfHostMemory = -6
    InvalidOperation = -59
    CompilerNotAvailable = -3
    BuildProgramFailure = -11
    NotImplemented = -1024
    NotInitialized = -1023
    InvalidMatA = -1022
    InvalidMatB = -1021
    InvalidMatC = -1020
    InvalidVecX = -1019
    InvalidVecY = -1018
    InvalidDim = -1017
    InvalidLeadDimA = -1016
    InvalidLeadDimB = -1015
    InvalidLeadDimC = -1014
    InvalidIncX = -1013
    InvalidIncY = -1012
    InsufficientMemMatA = -1011
    InsufficientMemMatB = -1010
    InsufficientMemMatC = -1009
    InsufficientMemVecX = -1008
    InsufficientMemVecY = -1007


# The names of each routine, and its parameters up to the queues. A "?" stands for each type letter before the colon.
# A factor that is marked ".real" is real in the complex routines too.
_TABLE = {
    "SDCZ: ?swap": "N X Y",
    "SDCZ: ?scal": "N alpha X",
    "CZ: Csscal Zdscal": "N alpha.real X",
    "SDCZ: ?copy": "N X Y",
    "SDCZ: ?axpy": "N alpha X Y",
    "SD: ?dot": "N Result X Y scratch",
    "CZ: ?dotu ?dotc": "N Result X Y scratch",
    "SDCZ: ?rotg": "First Second Cosine Sine",
    "SD: ?rotmg": "D1 D2 X1 Y1 Param",
    "SDCZ: Srot Drot Csrot Zdrot": "N X Y cosine.real sine.real",
    "SD: ?rotm": "N X Y Param",
    "SDCZ: Snrm2 Dnrm2 Scnrm2 Dznrm2": "N Result X scratch",
    "SDCZ: Sasum Dasum Scasum Dzasum": "N Result X scratch",
    "SDCZ: i?amax": "N Result X scratch",
    "SDCZ: ?gemv": "order transA M N alpha A X beta Y",
    "SDCZ: ?gbmv": "order transA M N KL KU alpha A X beta Y",
    "SDCZ: Ssymv Dsymv Chemv Zhemv": "order uplo N alpha A X beta Y",
    "SDCZ: Ssbmv Dsbmv Chbmv Zhbmv": "order uplo N K alpha A X beta Y",
    "SDCZ: Sspmv Dspmv Chpmv Zhpmv": "order uplo N alpha AP X beta Y",
    "SDCZ: ?trmv": "order uplo transA diag N A X scratch",
    "SDCZ: ?tbmv": "order uplo transA diag N K A X scratch",
    "SDCZ: ?tpmv": "order uplo transA diag N AP X scratch",
    "SDCZ: ?trsv": "order uplo transA diag N A X",
    "SDCZ: ?tbsv": "order uplo transA diag N K A X",
    "SDCZ: ?tpsv": "order uplo transA diag N AP X",
    "SD: ?ger": "order M N alpha X Y A",
    "CZ: ?geru ?gerc": "order M N alpha X Y A",
    "SDCZ: Ssyr Dsyr Cher Zher": "order uplo N alpha.real X A",
    "SDCZ: Sspr Dspr Chpr Zhpr": "order uplo N alpha.real X AP",
    "SDCZ: Ssyr2 Dsyr2 Cher2 Zher2": "order uplo N alpha X Y A",
    "SDCZ: Sspr2 Dspr2 Chpr2 Zhpr2": "order uplo N alpha X Y AP",
    "SDCZ: ?gemm": "order transA transB M N K alpha A B beta C",
    "SDCZ: ?symm": "order side uplo M N alpha A B beta C",
    "CZ: ?hemm": "order side uplo M N alpha A B beta C",
    "SDCZ: ?trmm ?trsm": "order side uplo transA diag M N alpha A B",
    "SDCZ: ?syrk": "order uplo transA N K alpha A beta C",
    "CZ: ?herk": "order uplo transA N K alpha.real A beta.real C",
    "SDCZ: ?syr2k": "order uplo transA N K alpha A B beta C",
    "CZ: ?her2k": "order uplo transA N K alpha A B beta.real C",
}

ENUM_PARAMETERS = {"order": "Order", "side": "Side", "uplo": "Uplo", "diag": "Diag"}
ENUM_PARAMETERS |= {"transA": "Transpose", "transB": "Transpose"}
_SIZES = ("M", "N", "K", "KL", "KU")
_FACTORS = ("alpha", "beta", "cosine", "sine")
_DTYPES = {"S": "float32", "D": "float64", "C": "complex64", "Z": "complex128"}
_FACTOR_TYPES = {"S": "cl_float", "D": "cl_double", "C": "FloatComplex", "Z": "DoubleComplex"}
_REAL_LETTERS = {"S": "S", "D": "D", "C": "S", "Z": "D"}


@dataclass(frozen=True)
class Parameter:
    name: str
    c_type: str
    role: str  # "integer", "factor", "buffer" or "offset": the field of `struct call` that it goes in.


@dataclass(frozen=True)
class Routine:
    name: str  # Without "clblas".
    family: str  # The name of the first type, without its letter: "symv" for Chemv, and "iamax" for iCamax.
    dtype: str
    parameters: tuple[Parameter, ...]

    @property
    def needs_setup(self) -> bool:
        """clBLAS's gemm works without clblasSetup."""
        return self.family != "gemm"

    @property
    def event_for_each_queue(self) -> bool:
        """clBLAS spreads only these over the queues. The rest write one event, so a caller may have room for one."""
        return self.family in ("gemm", "gemv", "syrk", "syr2k") or self.name in ("Ssymv", "Dsymv")

    def having(self, role: str) -> list[Parameter]:
        return [each for each in self.parameters if each.role == role]


def _parameters(word: str, letter: str) -> list[Parameter]:
    name, _, real = word.partition(".")
    if name in ENUM_PARAMETERS:
        return [Parameter(name, f"clblas{ENUM_PARAMETERS[name]}", "integer")]
    if name in _SIZES:
        return [Parameter(name, "size_t", "integer")]
    if name in _FACTORS:
        return [Parameter(name, _FACTOR_TYPES[_REAL_LETTERS[letter] if real else letter], "factor")]
    parameters = [Parameter(name, "cl_mem", "buffer")]
    if name != "scratch":
        parameters.append(Parameter(f"off{name}", "size_t", "offset"))
    if name in ("A", "B", "C"):
        parameters.append(Parameter(f"ld{name}", "size_t", "integer"))
    if name in ("X", "Y"):
        parameters.append(Parameter(f"inc{name}", "int", "integer"))
    return parameters


def _routines(heading: str, words: str) -> list[Routine]:
    letters, _, text = heading.partition(":")
    patterns = text.split()
    if "?" in text:
        named = [(each.replace("?", letter), each.replace("?", ""), letter) for each in patterns for letter in letters]
    else:
        named = [(name, patterns[0][1:], letter) for name, letter in zip(patterns, letters, strict=True)]
    return [
        Routine(name, family, _DTYPES[letter], tuple(p for word in words.split() for p in _parameters(word, letter)))
        for name, family, letter in named
    ]


ROUTINES = {routine.name: routine for row in _TABLE.items() for routine in _routines(*row)}
