// c = alpha * x + beta * c, where x is the sum of `layers` layers. With no layers, x is not read.
// It is axpy, scal and copy, and it packs and finishes products. A work-item takes `run` columns of a row.
#include "result.h"

kernel void blend(MATRIX(x), const int conjugated, const int layers, const int layer_size, const int batches,
                  const int rows, const int columns, const int run, RESULT) {
    const int runs = (columns - 1) / run + 1, line = ITEM / runs, batch = line / rows, row = line - batch * rows;
    if (batch >= batches) return;
    int column = (ITEM - line * runs) * run;
    const int end = column + MIN(run, columns - column);
#if WIDTH > 1
    for (; column + WIDTH <= end; column += WIDTH)
        put_results(LOAD(x, INDEX(x, batch, row, column)), INDEX(c, batch, row, column), RESULT_ARGUMENTS);
#endif
    for (; column < end; column++) {
        const int from = INDEX(x, batch, row, column);
        number sum = ZERO;
        if (layers > 0) sum = GET(x, from);
        _Pragma("unroll 16") for (int layer = 1; layer < layers; layer++) sum += GET(x, from + layer * layer_size);
        put_result(CONJUGATED(sum, conjugated), INDEX(c, batch, row, column), RESULT_ARGUMENTS);
    }
}
