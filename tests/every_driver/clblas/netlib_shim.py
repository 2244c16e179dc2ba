"""The C source of a BLAS library, with Fortran's and CBLAS's interfaces, that runs every call through ours."""

from darkcl.compat.clblas.interface import ROUTINES

LETTERS = {"side": "LR", "uplo": "UL", "diag": "UN", "transA": "NTC", "transB": "NTC"}
# CBLAS numbers its options from these.
FIRSTS = {"order": "order - 101", "side": "side - 141", "uplo": "uplo - 121", "diag": "132 - diag"}
FIRSTS |= {"transA": "transA - 111", "transB": "transB - 111"}
NUMBERS = {"float32": "float", "float64": "double", "complex64": "float complex", "complex128": "double complex"}
FACTORS = {"FloatComplex": "float complex", "DoubleComplex": "double complex"}


def element_type(routine, name):
    real = name == "Cosine" or (name == "Result" and routine.family in ("nrm2", "asum"))
    number = NUMBERS[routine.dtype]
    return "int" if (name, routine.family) == ("Result", "iamax") else number.split()[0] if real else number


def element_count(routine, name):
    """A C expression."""
    names = {each.name for each in routine.parameters}
    m = "M" if "M" in names else "N"
    if name in "XY":
        lengths = ("transA ? M : N", "transA ? N : M") if {"M", "transA"} <= names else (m, "N")
        return f"SPAN({lengths[name == 'Y']}, inc{name})"
    if name in "ABC":
        lines = f"LINES({m}, N)"
        if name == "A" and "side" in names:
            lines = "(side ? N : M)"
        elif name == "B" and "transB" in names:
            lines = "(transB ? LINES(N, K) : LINES(K, N))"
        elif name != "C" and {"C", "K"} <= names:
            lines = f"(transA ? LINES(K, {m}) : LINES({m}, K))"
        return f"ld{name} * {lines}"
    return {"AP": "N * (N + 1) / 2", "Param": "5", "scratch": "2 * SPAN(N, incX)"}.get(name, "1")


def common(routine, given):
    """It takes values and host arrays, and returns the result if there is one."""
    buffers = [each.name for each in routine.having("buffer")]
    names = {each.name for each in routine.parameters}
    result = element_type(routine, "Result") if "Result" in names else "int"
    types = {"buffer": lambda each: "void *", "factor": lambda each: FACTORS.get(each.c_type, each.c_type)}
    declared = ", ".join(f"{types.get(each.role, lambda each: 'int')(each)} {each.name}" for each in given)
    empty = " || ".join(f"!{size}" for size in "MN" if size in names) or "0"
    lines = [f"{result} answer = 0;", "void *Result = &answer, *scratch = NULL;", f"if ({empty}) return 0;"]
    if routine.family == "copy":  # clBLAS refuses increments of 0.
        lines.append("if (!incX && !incY) N = incX = incY = 1;")
    if {"C", "K"} <= names:  # clBLAS refuses K = 0 in all but gemm. With alpha = 0, A and B are not read.
        inputs = [name for name in "AB" if name in names]
        unread = "".join(f" {name} = NULL, ld{name} = 100;" for name in inputs)
        lines.append(f"const int depth = K{'' if routine.family == 'gemm' else ' ?: 1'};")
        lines.append(f"if (!K) {{ K = 1, alpha = 0;{unread} }}")
    for name in buffers:
        size = f"sizeof({element_type(routine, name)})"
        lines.append(f"struct array {name}_ = upload({name}, {element_count(routine, name)}, {size});")

    def passed(each):
        if each.c_type in FACTORS:
            return f"({each.c_type}){{{{creal({each.name}), cimag({each.name})}}}}"
        if each.name == "K" and "C" in names:
            return "depth"
        return {"buffer": f"{each.name}_.buffer", "offset": f"{each.name[3:]}_.offset"}.get(each.role, each.name)

    lines.append(f"OK(clblas{routine.name}({', '.join(map(passed, routine.parameters))}, QUEUES));")
    lines += [f"download({name}_);" for name in buffers] + ["calls++;", "return answer;"]
    return result, f"static {result} {routine.name}({declared}) {{\n    " + "\n    ".join(lines) + "\n}\n"


def fortran(routine, given, result):
    def passed(each):
        if each.name in LETTERS:
            return f'option("{LETTERS[each.name]}", {each.name})'
        value = FACTORS.get(each.c_type, each.c_type) if each.role == "factor" else "int"
        return {"order": "clblasColumnMajor"}.get(each.name, f"*({value} *){each.name}")

    declared = ", ".join(f"void *{each.name}" for each in given if each.name != "order")
    arguments = ", ".join(each.name if each.role == "buffer" else passed(each) for each in given)
    return f"{result} {routine.name.lower()}_({declared}) {{ return {routine.name}({arguments}); }}\n"


def cblas(routine, given):
    def declared(each):
        pointer = each.role == "buffer" or each.c_type in FACTORS
        return f"{'void *' if pointer else each.c_type if each.role == 'factor' else 'int'} {each.name}"

    arguments = [
        f"*({FACTORS[each.c_type]} *){each.name}" if each.c_type in FACTORS else FIRSTS.get(each.name, each.name)
        for each in given
    ]
    parameters = ", ".join(map(declared, given))
    return f"void cblas_{routine.name.lower()}({parameters}) {{ {routine.name}({', '.join(arguments)}); }}\n"


def source():
    parts = ['#include "shim.h"\n']
    for routine in ROUTINES.values():
        given = [
            each for each in routine.parameters if each.role != "offset" and each.name not in ("Result", "scratch")
        ]
        result, text = common(routine, given)
        parts += [text, fortran(routine, given, result)]
        if given[0].name == "order":
            parts.append(cblas(routine, given))
    return "".join(parts)
