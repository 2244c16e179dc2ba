// A matrix times a vector, where the matrix's columns are contiguous. A work-item adds up one split of the columns for
// a range of rows. Rows past the last whole vector are done one by one.
//
// Macros:
//   RUN  The vectors of rows that a work-item takes.
#include "product.h"

kernel void product_columns(PRODUCT) {
    const int runs = (m - 1) / (RUN * WIDTH) + 1, first_row = ITEM % runs * (RUN * WIDTH);
    const int batch = ITEM / runs % batches, split = ITEM / runs / batches;
    if (split >= splits) return;
    const int first = split * per_split, end = first + MIN(per_split, depth - first);
    const int rows = MIN(RUN * WIDTH, m - first_row), vectors = rows / WIDTH;

    termv sums[RUN];
    for (int i = 0; i < RUN; i++) sums[i] = (termv)(ZERO);
    if (vectors > 0) {
#if RUN == 1
        _Pragma("unroll 4")
#endif
        for (int k = first; k < end; k++) {
            const TERM factor = GET(b, INDEX(b, batch, k, 0));
            const int from = INDEX(a, batch, first_row, k);
            for (int i = 0; i < (RUN == 1 ? 1 : vectors); i++) sums[i] = LOAD(a, from + i * WIDTH) * factor + sums[i];
        }
    }
    for (int i = 0; i < (RUN == 1 ? MIN(1, vectors) : vectors); i++) {
        TERM lanes[WIDTH];
        store_float(sums[RUN == 1 ? 0 : i], lanes);
        UNROLL for (int lane = 0; lane < WIDTH; lane++)
            STORE_SUM(lanes[lane], split, batch, first_row + i * WIDTH + lane, 0)
    }
    for (int row = first_row + vectors * WIDTH; row < first_row + rows; row++) {
        TERM sum = ZERO;
        for (int k = first; k < end; k++) sum += GET(a, INDEX(a, batch, row, k)) * GET(b, INDEX(b, batch, k, 0));
        STORE_SUM(sum, split, batch, row, 0)
    }
}
