// c = alpha * p + beta * c, for only the stored triangle of a symmetric or Hermitian n x n matrix. With `both`, the
// mirror image of alpha * p is added too. A work-item takes `run` columns of a row.
//
// Each entry of p is the product of `factors` numbers: 2 for a's entry times b's, 1 for a's alone, and 0 if p is zero.
//
// Macros: none of its own.
#include "structure.h"

#define TERM_PARAMETERS MATRIX(a), const int a_conjugated, MATRIX(b), const int b_conjugated, const int factors
#define TERM_ARGUMENTS \
    a, a_offset, a_batch, a_row, a_column, a_conjugated, b, b_offset, b_batch, b_row, b_column, b_conjugated, factors

HELPER number term(const int row, const int column, TERM_PARAMETERS) {
    const number left = GET(a, INDEX(a, 0, row, column));
    if (factors == 1) return CONJUGATED(left, a_conjugated);
    const number right = GET(b, INDEX(b, 0, row, column));
    return TIMES(CONJUGATED(left, a_conjugated), CONJUGATED(right, b_conjugated));
}

kernel void update_triangle(TERM_PARAMETERS, const int both, const int n, const int run, STRUCTURE(c), RESULT) {
    const int runs = (n - 1) / run + 1, row = ITEM / runs, first = (ITEM - row * runs) * run;
    if (row >= n) return;
    const int end = MIN(first + run, MIN(n, row + c_above + 1));
    for (int column = MAX(first, row - c_below); column < end; column++) {
        const int at = POSITION(c, row, column);
        number sum = ZERO, before = ZERO;
        if (factors > 0) sum = scaled(term(row, column, TERM_ARGUMENTS), alpha);
        if (both) {
            const number image = scaled(term(column, row, TERM_ARGUMENTS), alpha);
            sum += CONJUGATED(image, c_kind == HERMITIAN);
        }
        if (!EQUALS(beta, 0)) before = GET(old, at);
#if COMPLEX
        if (c_kind == HERMITIAN && row == column) sum.y = before.y = (TERM)0;
#endif
        PUT(c, at, sum + scaled(before, beta));
    }
}
