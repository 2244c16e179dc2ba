// Convolution for the Raspberry Pi's VideoCore IV. A work-item computes 4 neighbouring pixels x VECTORS vectors of 16
// filters.
//
// It keeps to the one style that this GPU's compiler reliably gets right: a padded input (from pad.cl), a single loop
// with no branch inside, offsets moved by additions and selects, and at most eight sums.
//
// Macros:
//   VECTORS    1 or 2.
//   DEPTHWISE  1 if each filter reads one channel.
#include "epilogue.h"

#define PANEL (VECTORS * 16)

kernel void videocore(READS(x), global const float *restrict weights, const int padded_h, const int padded_w,
                      const int stride_y, const int stride_x, const int size_x, const int chunks, const int steps,
                      const int next_tap, const int next_row, const int out_h, const int rows, const int panels,
                      EPILOGUE) {
    FOR_EACH(row, rows, block, (out_w + 3) >> 2, panel, panels, 1) {
        const int n = row / out_h, column = block * 4, apart = stride_x * x_pitch;
        const int corner = (n * padded_h + (row - n * out_h) * stride_y) * padded_w + column * stride_x;
        int from = AT(x, corner, DEPTHWISE ? panel * 16 : 0), weight = panel * steps * (DEPTHWISE ? 16 : 4 * PANEL);
        int chunk = 0, kx = 0, remaining = steps;
        floatv sum[4][VECTORS];
        UNROLL for (int i = 0; i < 4; i++) UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = SPLAT(0.0f);
        ROLLED do {
#if DEPTHWISE
            const floatv w = vload16(0, weights + weight);
            UNROLL for (int i = 0; i < 4; i++) sum[i][0] += vload16(0, x + from + i * apart) * w;
            weight += 16;
#else
            float4 values[4];
            UNROLL for (int i = 0; i < 4; i++) values[i] = vload4(0, x + from + i * apart);
            UNROLL for (int j = 0; j < VECTORS; j++) {
                global const float *w = weights + weight + j * 16;
                const floatv w0 = vload16(0, w), w1 = vload16(0, w + PANEL);
                const floatv w2 = vload16(0, w + 2 * PANEL), w3 = vload16(0, w + 3 * PANEL);
                UNROLL for (int i = 0; i < 4; i++)
                    sum[i][j] += values[i].x * w0 + values[i].y * w1 + values[i].z * w2 + values[i].w * w3;
            }
            weight += 4 * PANEL;
#endif
            const int tap_done = chunk + 1 == chunks, row_done = tap_done & (kx + 1 == size_x);
            from += row_done ? next_row : tap_done ? next_tap : 4;
            chunk = tap_done ? 0 : chunk + 1;
            kx = row_done ? 0 : kx + tap_done;
        } while (--remaining != 0);
        UNROLL for (int i = 0; i < 4; i++)
            UNROLL for (int j = 0; j < VECTORS; j++)
                if (column + i < out_w && panel * PANEL + j * 16 < filters)
                    FINISH(sum[i][j], row * out_w + column + i, panel * PANEL + j * 16);
    }
}
