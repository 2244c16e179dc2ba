// The argmax of a max pool: the position in each window, counted row by row, of its first largest value.
#include "pooling.h"

kernel void largest_tap(READS(x), WRITES_Y, POOLING) {
    FOR_EACH(row, rows, column, out_w, c, channels, WIDTH) {
        const int n = row / out_h;
        const int top = (row - n * out_h) * stride_y - pad_y, left = column * stride_x - pad_x;
        floatv largest = SPLAT(-FLT_MAX), chosen = SPLAT(-1.0f);
        for (int ky = MAX(0, -top); ky < MIN(size_y, in_h - top); ky++) {
            for (int kx = MAX(0, -left); kx < MIN(size_x, in_w - left); kx++) {
                const floatv value = LOAD(x, AT(x, (n * in_h + top + ky) * in_w + left + kx, c));
                chosen = value > largest ? SPLAT((float)(ky * size_x + kx)) : chosen;
                largest = MAX(largest, value);
            }
        }
        STORE(chosen, AT(y, row * out_w + column, c))
    }
}
