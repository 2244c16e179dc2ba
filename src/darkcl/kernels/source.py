"""Assemble one self-contained OpenCL source from a `.cl` file, its headers and a generated preamble."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.graph.expression import Expr
from darkcl.graph.primitives import EXTRA

# The built-ins that kernels call and that maths.h can replace.
BUILT_INS = ("exp", "log", "sqrt")

# These always use ours. A CPU driver's are calls into a library, and the Raspberry Pi's are three times as long.
OWN_MATHS_FAMILIES = (Family.CPU, Family.VECTOR)

_TYPE_HEADERS = {"double": "doubles.h", "bfloat": "bfloats.h", "uchar": "bytes.h"}

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//.*')

_PRIMITIVES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "DIVIDE({}, {})",
    "maximum": "GREATER({}, {})",
    "minimum": "LESSER({}, {})",
    "exp": "clamped_exp({})",
    "log": "LOG({})",
    "sqrt": "SQRT({})",
    "floor": "own_floor({})",
    "where_positive": "{} > (floatv)(0.0f) ? {} : {}",
}


@dataclass(frozen=True)
class Source:
    name: str  # Of the kernel function, and of its file.
    digest: str
    text: str = field(compare=False, repr=False)


def make_source(
    file: str, defines: Mapping[str, int | str], functions: Mapping[str, Expr], target: Target, rough_maths: bool
) -> Source:
    own = BUILT_INS if target.family in OWN_MATHS_FAMILIES else target.own_maths
    maths = {f"OWN_{name.upper()}": name in own for name in BUILT_INS} | {"ROUGH_MATHS": rough_maths}
    if target.neon_halves and "half" in defines.values():
        defines = {**defines, "NEON_HALVES": 1}
    if "bfloat" in defines.values():
        defines = {**defines, "BF16_INSTRUCTIONS": "avx512bf16" in target.instructions}
    ptx = target.ptx if "half" in defines.values() else 0
    every = tuple({**defines, **maths, "PTX": ptx}.items())
    return _assemble(file, every, tuple(functions.items()), target.family == Family.VECTOR)


@lru_cache(maxsize=4096)
def _assemble(
    file: str, defines: tuple[tuple[str, int | str], ...], functions: tuple[tuple[str, Expr], ...], videocore: bool
) -> Source:
    lines = [f"#define {name} {value if isinstance(value, str) else int(value)}" for name, value in defines]
    headers = ["vectors.h", "tensors.h", *["rough_maths.h"] * bool(dict(defines)["ROUGH_MATHS"]), "maths.h"]
    if videocore:
        headers.append("videocore.h")
    if "NEON_HALVES" in dict(defines):
        headers.append("halves_neon.h")
    elif any(value == "half" for _, value in defines):
        headers += ["ptx.h", "halves_ptx.h"] if dict(defines)["PTX"] else ["halves.h"]
    headers += [header for kind, header in _TYPE_HEADERS.items() if any(value == kind for _, value in defines)]
    if any(expr.uses(*EXTRA) for _, expr in functions):
        headers.append("functions.h")
    lines += [f'#include "{header}"' for header in headers]
    lines += [_function(name, expr) for name, expr in functions]
    text = _expand("\n".join([*lines, _read(f"{file}.cl")]), set())
    text = text.replace("\nkernel ", "\n#undef RESTRICT\n#define RESTRICT restrict\nkernel ")
    return Source(file.rpartition("/")[2], hashlib.sha256(text.encode()).hexdigest(), text)


@cache
def _read(name: str) -> str:
    """The file without comments or blank lines, so that rewording a comment compiles nothing again."""
    text = files("darkcl.kernels").joinpath(name).read_text(encoding="utf-8")
    lines = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines if line.strip())


def _expand(text: str, seen: set[str]) -> str:
    """Paste each header in once, since not every driver can open an included file."""

    def paste(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return _expand(_read(f"include/{match[1]}"), seen)

    return re.sub(r'^#include "(.+)"$', paste, text, flags=re.MULTILINE)


def _function(name: str, expr: Expr) -> str:
    """`expr` as a C function that takes an array of its inputs."""
    names: dict[Expr, str] = {}
    lines = [f"HELPER floatv {name}(const floatv *x) {{"]

    def emit(term: Expr) -> str:
        if term.name == "input":
            return f"x[{int(term.value)}]"
        if term.name == "constant" and not np.isfinite(term.value):
            return f"(floatv)(as_float({np.float32(term.value).view(np.uint32)}u))"
        if term.name == "constant":
            return f"(floatv)({np.format_float_scientific(np.float32(term.value), trim='0')}f)"
        if term not in names:
            terms = list(map(emit, term.terms))
            value = (
                f"own_{term.name}({', '.join(terms)})" if term.name in EXTRA else _PRIMITIVES[term.name].format(*terms)
            )
            names[term] = f"t{len(names)}"
            lines.append(f"    const floatv {names[term]} = {value};")
        return names[term]

    result = emit(expr)
    return "\n".join([*lines, f"    return {result};", "}"])
