// Winograd's input transform, of the SPAN x SPAN patch under each output tile. Each tile is one row of y, and each
// transformed point's channels start `point_pitch` after the one before.
//
// Macros: none of its own.
#include "window.h"
#include "winograd.h"

kernel void winograd_input(READS(x), WRITES_Y, const int in_h, const int in_w, const int channels, const int pad_y,
                           const int pad_x, const int point_pitch, const int tiles_y, const int tiles_x,
                           const int first_tile, const int tiles) {
    FOR_EACH(index, tiles, once, 1, c, channels, WIDTH) {
        const int tile = first_tile + index + once, row = tile / tiles_x, n = row / tiles_y;
        const int top = (row - n * tiles_y) * TILE - pad_y, left = (tile - row * tiles_x) * TILE - pad_x;
        floatv d[SPAN * SPAN];
        UNROLL for (int i = 0; i < SPAN; i++) {
            const int in_y = CLAMP(top + i, 0, in_h - 1);
            UNROLL for (int j = 0; j < SPAN; j++) {
                const int in_x = CLAMP(left + j, 0, in_w - 1);
                const floatv value = LOAD(x, AT(x, (n * in_h + in_y) * in_w + in_x, c));
                const int kept = -(int)((in_y == top + i) & (in_x == left + j));
                d[i * SPAN + j] = as_floatv(as_intv(value) & kept);
            }
            transform_input(d + i * SPAN, 1);
        }
        UNROLL for (int j = 0; j < SPAN; j++) {
            transform_input(d + j, SPAN);
            UNROLL for (int i = 0; i < SPAN; i++) STORE(d[i * SPAN + j], AT(y, index, (i * SPAN + j) * point_pitch + c))
        }
    }
}
