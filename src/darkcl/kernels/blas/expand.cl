// Writes out every entry of a structured n x n matrix, so that the kernels for full matrices can multiply it. A
// work-item takes `run` columns of a row.
//
// Macros: none of its own.
#include "structure.h"

kernel void expand(MATRIX(a), STRUCTURE(a), const int n, const int run, WRITTEN(c)) {
    const int runs = (n - 1) / run + 1, row = ITEM / runs, first = (ITEM - row * runs) * run;
    if (row >= n) return;
    for (int column = first; column < MIN(n, first + run); column++)
        PUT(c, INDEX(c, 0, row, column), entry(row, column, STRUCTURED(a)));
}
