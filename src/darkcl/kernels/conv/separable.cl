// A depthwise convolution and the 1x1 convolution after it, for CPUs. A work-item takes a row, BLOCK pixels at a time,
// and the values between the two never leave its first-level cache. The two have vector widths of their own.
#include "epilogue.h"
#include "register_block.h"
#include "window.h"

#define SLIDE 5
#define SPAN ((SLIDE - 1) * STRIDE + SIZE)
#define load_deep(p) VLOAD(float, DEEP_WIDTH, p)
typedef PASTE(float, DEEP_WIDTH) deepv;

// SLIDE neighbouring outputs of the depthwise convolution, for the vector of channels that the pointers start at.
// With `guarded`, a column outside the picture reads the nearest one and counts as zero.
HELPER void slide(deepv sum[SLIDE], global const float *line, const int pitch, global const float *taps,
                  const int channels, const int rows, const int left, const int in_w, const bool guarded) {
    for (int ky = 0; ky < rows; ky++, line += in_w * pitch, taps += SIZE * channels) {
        deepv weights[SIZE];
        UNROLL for (int kx = 0; kx < SIZE; kx++) weights[kx] = load_deep(taps + (size_t)kx * (size_t)channels);
        global const float *unguarded = line + left * pitch;
        UNROLL for (int step = 0; step < SPAN; step++, unguarded += pitch) {
            const int in_x = guarded ? CLAMP(left + step, 0, in_w - 1) : left + step;
            const deepv loaded = load_deep(guarded ? line + in_x * pitch : unguarded);
            const deepv value = in_x == left + step ? loaded : (deepv)(0.0f);
            UNROLL for (int i = 0; i < SLIDE; i++)
                if (WITHIN(step - i * STRIDE, SIZE)) sum[i] = value * weights[step - i * STRIDE] + sum[i];
        }
    }
}

kernel void separable(READS(x), global const float *restrict taps, global const float *restrict deep_bias,
                      const float deep_slope, global const floatv *restrict weights, const int channels, const int in_h,
                      const int in_w, const int pad, const int out_h, const int rows, EPILOGUE) {
    const int row = ITEM, n = row / out_h, top = (row - n * out_h) * STRIDE - pad;
    const int first_ky = MAX(0, -top), live_rows = MIN(SIZE, in_h - top) - first_ky;
    global const float *line = x + AT(x, (n * in_h + top + first_ky) * in_w, 0);
    taps += first_ky * SIZE * channels;
    deepv between[BLOCK][BETWEEN_PITCH / DEEP_WIDTH];

    for (int column = 0; row < rows && column < out_w; column += BLOCK) {
        for (int first = 0; first < BLOCK; first += SLIDE) {
            const int left = (column + first) * STRIDE - pad;
            for (int next = 0; next < channels; next += DEEP_WIDTH) {
                const int c = MIN(next, channels - DEEP_WIDTH);
                deepv sum[SLIDE];
                UNROLL for (int i = 0; i < SLIDE; i++) sum[i] = load_deep(deep_bias + c);
                if (left >= 0 && left + SPAN <= in_w) slide(sum, line + c, x_pitch, taps + c, channels, live_rows, left, in_w, false);
                else slide(sum, line + c, x_pitch, taps + c, channels, live_rows, left, in_w, true);
                UNROLL for (int i = 0; i < SLIDE; i++) {
                    const deepv scaled = sum[i] * deep_slope;
                    VSTORE(DEEP_WIDTH, MAX(sum[i], scaled), (float *)between[first + i] + c);
                }
            }
        }
        for (int panel = 0; panel * PANEL < filters; panel++) {
            for (int first = 0; first < BLOCK; first += PIXELS) {
                floatv sum[PIXELS][VECTORS];
                const float *from[PIXELS];
                UNROLL for (int i = 0; i < PIXELS; i++) UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = SPLAT(0.0f);
                UNROLL for (int i = 0; i < PIXELS; i++) from[i] = (const float *)between[first + i];
                accumulate(sum, from, weights + panel * channels * VECTORS, channels, (global const char *)weights, 0);
                FINISH_BLOCK(sum, row * out_w + column + first, out_w - column - first, panel)
            }
        }
    }
}
