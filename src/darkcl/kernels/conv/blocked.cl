// Convolution for CPUs, with no im2col copy of the input. A work-item computes one panel of filters (see
// register_block.h) over `run` consecutive pixels, whose input fits in cache.
//
// Macros:
//   POINTWISE  1 for a 1x1 window with no stride or padding. Otherwise a tap outside the picture reads `zeros`.
#include "epilogue.h"
#include "register_block.h"
#include "window.h"

kernel void blocked(READS(x), global const floatv *restrict weights, global const float *restrict zeros, WINDOW,
                    const int run, const int panels, EPILOGUE) {
    // Work-items are ordered by group, then run, then panel, so that consecutive ones read the same input.
    const int runs = (pixels + run - 1) / run, group = ITEM / (panels * runs);
    const int panel = group * panels + ITEM % panels, begin = ITEM / panels % runs * run, end = MIN(begin + run, pixels);
    global const float *input = x + x_offset + group * channels;
    const int depth = size_y * size_x * channels;
    weights += panel * depth * VECTORS;
#if !POINTWISE
    int column = begin % out_w, row = begin / out_w % out_h, picture = begin / out_w / out_h;
#endif

    for (int first = begin; first < end; first += PIXELS) {
        // The first VECTORS blocks each prefetch a part of the next work-item's panel.
        global const floatv *upcoming = weights + (VECTORS + MIN((first - begin) / PIXELS, VECTORS - 1)) * depth;
        floatv sum[PIXELS][VECTORS];
        global const float *from[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; i++) UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = SPLAT(0.0f);
#if POINTWISE
        UNROLL for (int i = 0; i < PIXELS; i++) from[i] = input + MIN(first + i, end - 1) * x_pitch;
        accumulate(sum, from, weights, channels, (global const char *)upcoming, 4 * WIDTH);
#else
        int top[PIXELS], left[PIXELS], corner[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; i++) {
            top[i] = row * stride_y - pad_y;
            left[i] = column * stride_x - pad_x;
            corner[i] = ((picture * in_h + top[i]) * in_w + left[i]) * x_pitch;
            if (first + i + 1 < end && ++column == out_w) {
                column = 0;
                if (++row == out_h) row = 0, picture++;
            }
        }
        for (int ky = 0; ky < size_y; ky++) {
            for (int kx = 0; kx < size_x; kx++) {
                const int shift = (ky * in_w + kx) * dilation * x_pitch;
                UNROLL for (int i = 0; i < PIXELS; i++) {
                    const bool inside = WITHIN(top[i] + ky * dilation, in_h) & WITHIN(left[i] + kx * dilation, in_w);
                    from[i] = inside ? input + (corner[i] + shift) : zeros;
                }
                const int done = (ky * size_x + kx) * channels;
                accumulate(sum, from, weights + done * VECTORS, channels, (global const char *)(upcoming + done), 4 * WIDTH);
            }
        }
#endif
        FINISH_BLOCK(sum, first, end - first, panel)
    }
}
