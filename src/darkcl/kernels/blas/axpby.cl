// c = alpha * x + beta * c, where x is the sum of `layers` matrices that lie `layer_size` apart. If that count is 0, x
// is not read. A work-item takes `run` columns of a row.
//
// It serves axpy, scal and copy. It also repacks a product's operands, and adds up its partial sums.
//
// Macros:
//   LAYER_LOOP  How the loop over layers is unrolled.
#include "result.h"

kernel void axpby(MATRIX(x), const int conjugated, const int layers, const int layer_size, const int batches,
                  const int rows, const int columns, const int run, RESULT) {
    const int runs = (columns - 1) / run + 1, line = ITEM / runs, batch = line / rows, row = line - batch * rows;
    if (batch >= batches) return;
    int column = (ITEM - line * runs) * run;
#ifdef VIDEOCORE  // `run` is 1. Its compiler gets nested loops wrong, so the outer one must fold away.
#define LAYER_LOOP ROLLED
    const int end = column + 1;
#else
#define LAYER_LOOP _Pragma("unroll 16")
    const int end = column + MIN(run, columns - column);
#endif
#if WIDTH > 1
    for (; column + WIDTH <= end; column += WIDTH)
        put_results(LOAD(x, INDEX(x, batch, row, column)), INDEX(c, batch, row, column), RESULT_ARGUMENTS);
#endif
    for (; column < end; column++) {
        const int from = INDEX(x, batch, row, column);
        number sum = ZERO;
        if (layers > 0) sum = GET(x, from);
        LAYER_LOOP for (int layer = 1; layer < layers; layer++) sum += GET(x, from + layer * layer_size);
        put_result(CONJUGATED(sum, conjugated), INDEX(c, batch, row, column), RESULT_ARGUMENTS);
    }
}
