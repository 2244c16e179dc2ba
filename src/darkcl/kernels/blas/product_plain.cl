// The baseline: one sum for each work-item, of any type and at any strides.
#include "product.h"

kernel void product_plain(const int a_conjugated, const int b_conjugated, PRODUCT) {
    const int line = ITEM / n, column = ITEM - line * n, row = line % m, batch = line / m % batches;
    const int split = line / m / batches, first = split * share;
    if (split >= splits) return;
    number sum = ZERO;
    for (int k = first; k < first + MIN(share, depth - first); k++) {
        const number left = GET(a, INDEX(a, batch, row, k)), right = GET(b, INDEX(b, batch, k, column));
        sum += TIMES(CONJUGATED(left, a_conjugated), CONJUGATED(right, b_conjugated));
    }
    DELIVER(sum, split, batch, row, column)
}
