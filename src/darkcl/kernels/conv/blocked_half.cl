// blocked.cl in half precision, for Arm processors that multiply eight halves at once. Only CHUNK products at a time
// are summed as halves, in registers. Those sums are then added up as floats, so errors do not grow with the depth.
//
// Macros:
//   CHUNK      The products that are summed as halves.
//   POINTWISE  1 for a 1x1 window with no stride or padding. Otherwise a tap outside the picture reads `zeros`.
#define TERM neon_half
#include "epilogue.h"
#include "register_block.h"
#include "window.h"

#define CHUNK 16
#define EACH_SUM UNROLL for (int i = 0; i < PIXELS; i++) UNROLL for (int j = 0; j < VECTORS; j++)

// Where an output pixel's window has its tap (ky, kx) in the input, in pixels. It is negative outside the picture.
HELPER int tapped(const int pixel, const int ky, const int kx, const int out_w, WINDOW) {
    const int line = pixel / out_w, picture = line / out_h;
    const int in_y = (line - picture * out_h) * stride_y - pad_y + ky * dilation;
    const int in_x = (pixel - line * out_w) * stride_x - pad_x + kx * dilation;
    return WITHIN(in_y, in_h) && WITHIN(in_x, in_w) ? (picture * in_h + in_y) * in_w + in_x : -1;
}

// Debian's PoCL compiles for the oldest 64-bit Arm, whatever it runs on.
#ifdef __aarch64__
__attribute__((target("fullfp16")))
#endif
kernel void blocked_half(READS(x), global const half *restrict weights, global const half *restrict zeros, WINDOW,
                         const int run, const int panels, global int *sum_overflowed, EPILOGUE) {
    const int runs = (pixels + run - 1) / run, group = ITEM / (panels * runs);
    const int panel = group * panels + ITEM % panels, begin = ITEM / panels % runs * run, end = MIN(begin + run, pixels);
    global const half *input = x + x_offset + group * channels;
    floatv check = SPLAT(0.0f);  // It stays zero unless a sum is infinite or NaN, which an activation could hide.

    for (int first = begin; first < end; first += PIXELS) {
        global const termv *rows = (global const termv *)weights + panel * size_y * size_x * channels * VECTORS;
        floatv sum[PIXELS][VECTORS];
        EACH_SUM sum[i][j] = SPLAT(0.0f);
        for (int tap = 0; tap < (POINTWISE ? 1 : size_y * size_x); tap++, rows += channels * VECTORS) {
            global const TERM *from[PIXELS];
            UNROLL for (int i = 0; i < PIXELS; i++) {
                const int pixel = MIN(first + i, end - 1);
                const int at = POINTWISE ? pixel : tapped(pixel, tap / size_x, tap % size_x, out_w, WINDOW_ARGUMENTS);
                from[i] = (global const TERM *)(POINTWISE || at >= 0 ? input + at * x_pitch : zeros);
            }
            for (int c = 0; c < channels; c += CHUNK) {
                termv part[PIXELS][VECTORS];
                EACH_SUM part[i][j] = (termv)((TERM)0.0f);
                accumulate(part, from, rows + c * VECTORS, MIN(CHUNK, channels - c), (global const char *)rows, 0);
                EACH_SUM sum[i][j] += CONVERT(float, part[i][j]);
                UNROLL for (int i = 0; i < PIXELS; i++) from[i] += CHUNK;
            }
        }
        EACH_SUM check = sum[i][j] * 0.0f + check;
        FINISH_BLOCK(sum, first, end - first, panel)
    }
    const float4 halved = check.lo + check.hi;
    if (halved.x + halved.y + halved.z + halved.w != 0.0f) *sum_overflowed = 1;
}
