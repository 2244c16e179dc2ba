// Winograd's output transform: turns each tile's SPAN x SPAN products into TILE x TILE outputs, and applies the
// epilogue. With POOL 2 it first takes the maximum of each 2x2 square.
//
// Macros: none of its own.
#include "epilogue.h"
#include "winograd.h"

kernel void winograd_output(READS(x), const int point_pitch, const int out_h, const int tiles_y, const int tiles_x,
                            const int first_tile, const int tiles, EPILOGUE) {
    FOR_EACH(index, tiles, once, 1, c, filters, WIDTH) {
        const int tile = first_tile + index + once, row = tile / tiles_x, n = row / tiles_y;
        const int top = (row - n * tiles_y) * (TILE / POOL), left = (tile - row * tiles_x) * (TILE / POOL);
        floatv m[SPAN * SPAN];
        UNROLL for (int j = 0; j < SPAN; j++) {
            UNROLL for (int i = 0; i < SPAN; i++) m[i * SPAN + j] = LOAD(x, AT(x, index, (i * SPAN + j) * point_pitch + c));
            transform_output(m + j, SPAN);
        }
        UNROLL for (int i = 0; i < TILE / POOL; i++) {
            floatv *line = m + i * POOL * SPAN;
            UNROLL for (int below = 0; below < POOL; below++) transform_output(line + below * SPAN, 1);
            UNROLL for (int j = 0; j < TILE / POOL; j++) {
                floatv v = line[j * POOL];
                UNROLL for (int other = 1; other < POOL * POOL; other++) v = MAX(v, line[other / 2 * SPAN + j * 2 + other % 2]);
                if (top + i < out_h && left + j < out_w) FINISH(v, (n * out_h + top + i) * out_w + left + j, c);
            }
        }
    }
}
