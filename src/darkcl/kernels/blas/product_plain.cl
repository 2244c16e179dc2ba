// The baseline matrix product: one sum for each work-item, of any type and at any strides.
//
// Macros: none of its own.
#include "product.h"

kernel void product_plain(const int a_conjugated, const int b_conjugated, PRODUCT) {
    const int line = ITEM / n, column = ITEM - line * n, row = line % m, batch = line / m % batches;
    const int split = line / m / batches, first = split * per_split;
    if (split >= splits) return;
    number sum = ZERO;
    for (int k = first; k < first + MIN(per_split, depth - first); k++) {
        const number left = GET(a, INDEX(a, batch, row, k)), right = GET(b, INDEX(b, batch, k, column));
        sum += TIMES(CONJUGATED(left, a_conjugated), CONJUGATED(right, b_conjugated));
    }
    STORE_SUM(sum, split, batch, row, column)
}
