// The gradient of a max or mean pool. Each input value gathers from the windows that cover it, so no atomics are
// needed. `taps` comes from largest_tap.cl.
#include "pooling.h"

kernel void pool_gradient(READS(gradient), READS(taps), WRITES_Y, POOLING, const int mean) {
    FOR_EACH(row, rows, column, in_w, c, channels, WIDTH) {
        const int n = row / in_h, down = row - n * in_h + pad_y, across = column + pad_x;
        const int last_y = MIN(down / stride_y, out_h - 1), last_x = MIN(across / stride_x, out_w - 1);
        floatv sum = SPLAT(0.0f);
        for (int out_y = last_y; out_y >= 0 && down - out_y * stride_y < size_y; out_y--) {
            for (int out_x = last_x; out_x >= 0 && across - out_x * stride_x < size_x; out_x--) {
                const int pixel = (n * out_h + out_y) * out_w + out_x;
                const int top = out_y * stride_y - pad_y, left = out_x * stride_x - pad_x;
                const floatv value = LOAD(gradient, AT(gradient, pixel, c));
                if (mean) {
                    const int high = MIN(top + size_y, in_h) - MAX(top, 0);
                    const int wide = MIN(left + size_x, in_w) - MAX(left, 0);
                    sum += value / (float)(high * wide);
                } else {
                    const int tap = (down - pad_y - top) * size_x + column - left;
                    sum += LOAD(taps, AT(taps, pixel, c)) == SPLAT((float)tap) ? value : SPLAT(0.0f);
                }
            }
        }
        STORE(sum, AT(y, row * in_w + column, c))
    }
}
