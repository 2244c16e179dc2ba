// A structured matrix times a vector. A work-item takes one split of a row's band, which is at most `depth` wide.
//
// Macros: none of its own.
#include "product.h"
#include "structure.h"

kernel void product_structured(STRUCTURE(a), const int columns, const int b_conjugated, PRODUCT) {
    const int split = ITEM / m, row = ITEM - split * m;
    if (split >= splits) return;
    const int mirrored = a_kind >= SYMMETRIC ? a_below + a_above : 0;
    const int left = mirrored ? mirrored : a_below, right = mirrored ? mirrored : a_above;
    const int first = MAX(0, row - left) + split * per_split;
    const int count = MIN(per_split, row + MIN(right + 1, columns - row) - first);
    number sum = ZERO;
    for (int k = first; k < first + count; k++) {
        const number factor = entry(row, k, STRUCTURED(a)), value = GET(b, INDEX(b, 0, k, 0));
        sum += TIMES(factor, CONJUGATED(value, b_conjugated));
    }
    STORE_SUM(sum, split, 0, row, 0)
}
