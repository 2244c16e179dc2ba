// How BLAS kernels address a triangular, symmetric, Hermitian, banded or packed matrix. The structure is given at run
// time, so one program serves them all. `Structure` in blas/matrix.py explains its fields.
//
// Macros:
//   STRUCTURE(t)  Declares the structure's parameters. STRUCTURED(t) passes them on, after those of MATRIX(t).
//   IS_STORED     Whether an entry is stored.
//   POSITION      The index of an entry that is.
//   DIVIDED       One number over another, real or complex.
#include "result.h"
#include "stores.h"

#define UNIT 1
#define SYMMETRIC 2
#define HERMITIAN 3

#define STRUCTURE(t)                                                                                 \
    const int t##_below, const int t##_above, const int t##_row_growth, const int t##_column_growth, \
    const int t##_kind, const int t##_conjugated
#define STRUCTURED(t)                                                                                        \
    t, t##_offset, t##_batch, t##_row, t##_column, t##_below, t##_above, t##_row_growth, t##_column_growth, \
    t##_kind, t##_conjugated

#define IS_STORED(t, row, column) ((row) - (column) <= t##_below && (column) - (row) <= t##_above)

// Unsigned, because a term may pass 2^31 though the sum does not.
#define LINE_START(line, stride, growth) ((line) * (uint)(stride) + ((line) * ((line) + 1) >> 1) * (uint)(growth))
#define POSITION(t, row, column)                                                \
    (int)((uint)t##_offset + LINE_START((uint)(row), t##_row, t##_row_growth) + \
          LINE_START((uint)(column), t##_column, t##_column_growth))

#if COMPLEX
// The divisor is scaled first, so that its square cannot overflow.
HELPER number complex_quotient(const number v, const number divisor) {
    const number sizes = ABSOLUTE(divisor);
    const TERM size = MAX(sizes.x, sizes.y);
    const number unit = (number)(divisor.x, -divisor.y) / size;
    return TIMES(v, unit) / (unit.x * unit.x + unit.y * unit.y) / size;
}
#define DIVIDED complex_quotient
#else
#define DIVIDED(v, divisor) ((v) / (divisor))
#endif

// Any entry of a. Nothing is read but a number that is stored.
HELPER number entry(const int row, const int column, MATRIX(a), STRUCTURE(a)) {
    const bool mirrored = a_kind >= SYMMETRIC && !IS_STORED(a, row, column);
    const int i = mirrored ? column : row, j = mirrored ? row : column;
    if (!IS_STORED(a, i, j)) return ZERO;
    if (a_kind == UNIT && i == j) return REAL(1);
    number value = GET(a, POSITION(a, i, j));
#if COMPLEX
    if (a_kind == HERMITIAN) value.y = i == j ? (TERM)0 : mirrored ? -value.y : value.y;
#endif
    return CONJUGATED(value, a_conjugated);
}
