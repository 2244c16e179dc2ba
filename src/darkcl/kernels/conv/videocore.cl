// Convolution for the Raspberry Pi's VideoCore IV. A work-item computes PIXELS neighbouring pixels x a panel of WIDTH
// filters. Its input needs no test at the border, since pad.cl has added one where it is needed.
//
// Only whole vectors are moved, because the compiler runs out of registers on a test for each lane. So the last panel
// overlaps the one before. Likewise each turn of the loop takes a chunk of four channels, and if four does not divide
// them, the second chunk starts after `first_chunk` channels. The first chunk's weights are zero where they overlap.
//
// Macros:
//   PIXELS     2 or 4.
//   DEPTHWISE  1 if each filter reads one channel.
#include "epilogue.h"

#define STEP_WEIGHTS (DEPTHWISE ? WIDTH : 4 * WIDTH)

kernel void videocore(READS(x), global const float *restrict weights, const int in_h, const int in_w,
                      const int stride_y, const int stride_x, const int size_x, const int first_chunk, const int chunks,
                      const int steps, const int next_tap, const int next_row, const int out_h, const int rows,
                      const int panels, EPILOGUE) {
    FOR_EACH(row, rows, block, (int)((uint)(out_w + PIXELS - 1) / PIXELS), panel, panels, 1) {
        const int n = quotient(row, out_h), column = block * PIXELS, filter = MIN(panel * WIDTH, filters - WIDTH);
        const int corner = (n * in_h + (row - n * out_h) * stride_y) * in_w + column * stride_x;
        const int first_pixel = row * out_w + column, pixels = MIN(PIXELS, out_w - column);
        int from = AT(x, corner, DEPTHWISE ? filter : 0), weight = panel * steps * STEP_WEIGHTS;
        int chunk = 0, kx = 0, remaining = steps, apart[PIXELS];
        floatv sum[PIXELS];
        UNROLL for (int i = 0; i < PIXELS; i++) {
            apart[i] = MIN(i, pixels - 1) * (stride_x * x_pitch);  // Past the row's end, its last pixel again.
            sum[i] = SPLAT(0.0f);
        }
        ROLLED do {
            global const float *w = weights + weight;
#if DEPTHWISE
            const floatv w0 = load_float(w);
            UNROLL for (int i = 0; i < PIXELS; i++) sum[i] += LOAD(x, from + apart[i]) * w0;
#else
            const floatv w0 = load_float(w), w1 = load_float(w + WIDTH);
            const floatv w2 = load_float(w + 2 * WIDTH), w3 = load_float(w + 3 * WIDTH);
            UNROLL for (int i = 0; i < PIXELS; i++) {
                const float4 values = vload4(0, x + from + apart[i]);
                sum[i] += values.x * w0 + values.y * w1 + values.z * w2 + values.w * w3;
            }
#endif
            weight += STEP_WEIGHTS;
            const int tap_done = chunk + 1 == chunks, row_done = tap_done & (kx + 1 == size_x);
            from += row_done ? next_row : tap_done ? next_tap : chunk == 0 ? first_chunk : 4;
            chunk = tap_done ? 0 : chunk + 1;
            kx = row_done ? 0 : kx + tap_done;
        } while (--remaining != 0);
        UNROLL for (int i = 0; i < PIXELS; i++) FINISH(sum[i], first_pixel + MIN(i, pixels - 1), filter);
    }
}
