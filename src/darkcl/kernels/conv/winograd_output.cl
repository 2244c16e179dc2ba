// Turns each tile's SPAN x SPAN products back into TILE x TILE outputs, and finishes them.
#include "epilogue.h"
#include "winograd.h"

kernel void winograd_output(READS(x), const int point_pitch, const int out_h, const int tiles_y, const int tiles_x,
                            const int first_tile, const int tiles, EPILOGUE) {
    FOR_EACH(index, tiles, once, 1, c, filters, WIDTH) {
        const int tile = first_tile + index + once, row = tile / tiles_x, n = row / tiles_y;
        const int top = (row - n * tiles_y) * TILE, left = (tile - row * tiles_x) * TILE;
        floatv m[SPAN * SPAN];
        UNROLL for (int j = 0; j < SPAN; j++) {
            UNROLL for (int i = 0; i < SPAN; i++) m[i * SPAN + j] = LOAD(x, AT(x, index, (i * SPAN + j) * point_pitch + c));
            transform_output(m + j, SPAN);
        }
        UNROLL for (int i = 0; i < TILE; i++) {
            transform_output(m + i * SPAN, 1);
            UNROLL for (int j = 0; j < TILE; j++)
                if (top + i < out_h && left + j < out_w)
                    FINISH(m[i * SPAN + j], (n * out_h + top + i) * out_w + left + j, c);
        }
    }
}
