// The weight gradient for CPUs. A work-item takes one panel of filters over a run of pixels. It copies a block of their
// gradients into the L1 cache, and reads that block once for each tap and each ROWS input channels, with the sums in
// registers. Pixels whose tap falls on padding are skipped.
//
// Macros:
//   ROWS     The input channels whose sums are in registers at once.
//   VECTORS  The vectors of filters in a panel.
//   PIXELS   The pixels in a block.
#include "window.h"

kernel void weights_blocked(READS(x), READS(gradient), WRITES_Y, WINDOW, const int out_w, const int filters,
                            const int panels, const int run) {
    const int split = ITEM / panels, first_filter = ITEM % panels * VECTORS * WIDTH;
    const int begin = split * run, end = MIN(begin + run, pixels);
    floatv near[PIXELS * VECTORS];
    int top[PIXELS], left[PIXELS], corner[PIXELS], seen_at[PIXELS + 1], near_at[PIXELS + 1];
    int column = begin % out_w, row = begin / out_w % out_h, picture = begin / out_w / out_h;

    for (int first = begin; first < end; first += PIXELS) {
        const int count = MIN(PIXELS, end - first);
        for (int i = 0; i < count; i++) {
            UNROLL for (int j = 0; j < VECTORS; j++) {
                const int filter = first_filter + j * WIDTH < filters ? first_filter + j * WIDTH : first_filter;
                LOAD_SOME(near[i * VECTORS + j], gradient, AT(gradient, first + i, filter), filters - filter)
            }
            top[i] = row * stride_y - pad_y;
            left[i] = column * stride_x - pad_x;
            corner[i] = AT(x, (picture * in_h + top[i]) * in_w + left[i], 0);
            if (++column == out_w) {
                column = 0;
                if (++row == out_h) row = 0, picture++;
            }
        }
        for (int tap = 0; tap < size_y * size_x; tap++) {
            const int down = tap / size_x * dilation, across = tap % size_x * dilation;
            int kept = 0;
            for (int i = 0; i < count; i++) {
                seen_at[kept] = corner[i] + (down * in_w + across) * x_pitch;
                near_at[kept] = i * VECTORS;
                kept += WITHIN(top[i] + down, in_h) & WITHIN(left[i] + across, in_w);
            }
            for (int wanted = 0; wanted < channels; wanted += ROWS) {
                const int c = MIN(wanted, channels - ROWS);  // The last block overlaps the one before.
                floatv sum[ROWS][VECTORS];
                UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int j = 0; j < VECTORS; j++) sum[r][j] = SPLAT(0.0f);
                for (int i = 0; i < kept; i++) {
                    global const float *seen = x + c + seen_at[i];
                    const floatv *right = near + near_at[i];
                    UNROLL for (int r = 0; r < ROWS; r++)
                        UNROLL for (int j = 0; j < VECTORS; j++) sum[r][j] = SPLAT(seen[r]) * right[j] + sum[r][j];
                }
                UNROLL for (int r = 0; r < ROWS; r++) {
                    const int at = AT(y, (split * size_y * size_x + tap) * channels + c + r, first_filter);
                    if (c + r < wanted) continue;
                    UNROLL for (int j = 0; j < VECTORS; j++)
                        STORE(first == begin ? sum[r][j] : sum[r][j] + LOAD(y, at + j * WIDTH), at + j * WIDTH)
                }
            }
        }
    }
}
