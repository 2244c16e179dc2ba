// Solves a @ c = alpha * old by forward or back substitution, for a triangular n x n matrix. A work-item takes WIDTH
// columns, or what is left of them.
//
// Macros:
//   KEPT  How many solved rows a work-item keeps, a power of two. No row of a has more entries than this.
//   LANE  One column's number in a `numbers`.
#include "structure.h"

#if WIDTH > 1
typedef termv numbers;
#define LANE(v, lane) ((TERM *)&(v))[lane]
#else
typedef number numbers;
#define LANE(v, lane) (v)
#endif

kernel void substitute(MATRIX(a), STRUCTURE(a), const int n, const int columns, RESULT) {
    const int first = ITEM * WIDTH, lanes = MIN(WIDTH, columns - first);
    if (lanes <= 0) return;
    numbers solved[KEPT];
    for (int step = 0; step < n; step++) {
        const int row = a_above > 0 ? n - 1 - step : step;
        const int start = a_above > 0 ? row + 1 : MAX(0, row - a_below);
        const int end = a_above > 0 ? MIN(n, row + a_above + 1) : row;
        numbers value = (numbers)(ZERO), sum = (numbers)(ZERO);
        for (int lane = 0; lane < lanes; lane++)
            LANE(value, lane) = scaled(GET(old, INDEX(c, 0, row, first + lane)), alpha);
        _Pragma("unroll 4") for (int k = start; k < end; k++) {
            const number factor = GET(a, POSITION(a, row, k));
            sum += TIMES(solved[k & (KEPT - 1)], CONJUGATED(factor, a_conjugated));
        }
        value -= sum;
        if (a_kind != UNIT) value = DIVIDED(value, entry(row, row, STRUCTURED(a)));
        solved[row & (KEPT - 1)] = value;
        for (int lane = 0; lane < lanes; lane++) PUT(c, INDEX(c, 0, row, first + lane), LANE(value, lane));
    }
}
