// Convolution for CPUs. PIXELS x VECTORS sums stay in registers while the weights stream past; each input value is
// broadcast straight from where it lies, so nothing is repacked. A work-item takes one panel of filters over a run
// of pixels that fits in cache, and the next work-items take the other panels over the same run.
#include "epilogue.h"
#include "window.h"

#define PANEL (VECTORS * WIDTH)

HELPER void accumulate(floatv sum[PIXELS][VECTORS], global const float *const from[PIXELS],
                       global const floatv *weights, const int channels) {
    DEPTH_LOOP for (size_t c = 0; c < (size_t)channels; c++) {
        UNROLL for (int i = 0; i < PIXELS; i++) {
            const floatv value = SPLAT(from[i][c]);
            UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = value * weights[c * VECTORS + (size_t)j] + sum[i][j];
        }
    }
}

kernel void blocked(READS(x), global const floatv *restrict weights, global const float *restrict zeros, WINDOW,
                    const int run, const int panels, EPILOGUE) {
    // A group's panels read the same input, so they come before the next run; the groups come last.
    const int runs = (pixels + run - 1) / run, group = ITEM / (panels * runs);
    const int panel = group * panels + ITEM % panels, begin = ITEM / panels % runs * run, end = MIN(begin + run, pixels);
    global const float *input = x + x_offset + group * channels;
    weights += panel * size_y * size_x * channels * VECTORS;
#if !POINTWISE
    int column = begin % out_w, row = begin / out_w % out_h, picture = begin / out_w / out_h;
#endif

    for (int first = begin; first < end; first += PIXELS) {
        floatv sum[PIXELS][VECTORS];
        global const float *from[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; i++) UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = SPLAT(0.0f);
#if POINTWISE
        UNROLL for (int i = 0; i < PIXELS; i++) from[i] = input + MIN(first + i, end - 1) * x_pitch;
        accumulate(sum, from, weights, channels);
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
                accumulate(sum, from, weights + (ky * size_x + kx) * channels * VECTORS, channels);
            }
        }
#endif
        UNROLL for (int i = 0; i < PIXELS; i++)
            UNROLL for (int j = 0; j < VECTORS; j++)
                if (first + i < end && panel * PANEL + j * WIDTH < filters)
                    FINISH(sum[i][j], first + i, panel * PANEL + j * WIDTH);
    }
}
