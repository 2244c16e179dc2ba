// A network's first convolution on NVIDIA's tensor cores. A warp keeps the weights of 32 filters in registers, and
// gathers patches straight from the planar input, 32 positions at a time along a row.
//
// Each lane ends with the sums of four positions. They are eight columns apart or, with POOL 2, the 2x2 square under
// one output.
//
// Macros:
//   SIZE, STRIDE  The side of the square window, and its stride.
//   CHANNELS      The input's channels.
//   SPAN          The window's width, padded with zero weights. If it is 8, a lane's depths all lie in one row.
//   STEPS         The depth, SIZE * SPAN * CHANNELS, in steps of 16.
//   THREADS       The work-group's size.
#include "epilogue.h"
#include "fragments.h"
#include "window.h"

#define BLOCK_COLUMNS (32 / (POOL * POOL))

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void tensor_stem(global const float *restrict x, global const uint2 *restrict weights, const int in_h, const int in_w,
                 const int pad, const int out_h, const int rows, const int run, const int runs, const int panels,
                 EPILOGUE) {
    const uint warp = (uint)ITEM / 32, lane = (uint)ITEM % 32;
    const int panel = warp % panels, begin = warp / panels % runs * run, row = warp / panels / runs;
    if (row >= rows) return;
    const int n = row / out_h, top = (row - n * out_h) * POOL * STRIDE - pad;
    const int c = panel * 32 + PIECE_COLUMN(lane, 0);

    // A lane supplies four of the 16 depths in each step.
    uint2 b[STEPS][4];
    int ky[STEPS][4], kx[STEPS][4], offset[STEPS][4];
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int j = 0; j < 4; j++) {
            const int depth = step * 16 + lane % 4 * 4 + j;
            const int line = SPAN == 8 ? step * 2 + lane % 4 / 2 : depth / SPAN, channel = line / SIZE;
            b[step][j] = weights[((panel * STEPS + step) * 4 + j) * 32 + lane];
            ky[step][j] = channel < CHANNELS ? top + line % SIZE : in_h;
            kx[step][j] = (SPAN == 8 ? lane % 2 * 4 + j : depth % SPAN) - pad;
            offset[step][j] = ((n * CHANNELS + channel) * in_h + ky[step][j]) * in_w + kx[step][j];
        }
    }

    ROLLED for (int column = begin + lane / 4, end = MIN(begin + run, out_w) + lane / 4; column < end; column += BLOCK_COLUMNS) {
        float sum[2][16];
        UNROLL for (int band = 0; band < 2; band++) {
            UNROLL for (int j = 0; j < 16; j++) sum[band][j] = 0.0f;
            UNROLL for (int step = 0; step < STEPS; step++) {
                uint a[4];
                UNROLL for (int lower = 0; lower < 2; lower++) {
                    const int down = POOL == 2 ? band * STRIDE : 0;
                    const int across = (POOL == 2 ? 2 * column + lower : column + 16 * band + 8 * lower) * STRIDE;
                    float values[4];
                    UNROLL for (int j = 0; j < 4; j++) {
                        const bool inside = WITHIN(ky[step][j] + down, in_h) & WITHIN(kx[step][j] + across, in_w);
                        values[j] = inside ? x[offset[step][j] + down * in_w + across] : 0.0f;
                    }
                    a[lower] = pack_halves((float2)(values[0], values[1]));
                    a[lower + 2] = pack_halves((float2)(values[2], values[3]));
                }
                UNROLL for (int j = 0; j < 4; j++) MULTIPLY_FRAGMENTS(sum[band] + 4 * j, a, b[step][j].x, b[step][j].y);
            }
        }
        // An input too large for a half makes every sum that it enters infinite, or NaN.
        guard_finite(sum[0][0] + sum[0][2] + sum[1][0] + sum[1][2]);
#if POOL == 2
        const float8 upper = fmax(piece(sum[0], 0, 0), piece(sum[0], 0, 1));
        const float8 largest = fmax(upper, fmax(piece(sum[1], 0, 0), piece(sum[1], 0, 1)));
        if (column < out_w && c < filters) FINISH(largest, row * out_w + column, c);
#else
        UNROLL for (int i = 0; i < 4; i++)
            if (column + 8 * i < out_w && c < filters)
                FINISH(piece(sum[i / 2], 0, i % 2), row * out_w + column + 8 * i, c);
#endif
    }
}
