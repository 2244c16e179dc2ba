// Transforms each TILE x TILE square of an output's gradient into SPAN x SPAN points, for Winograd's weight gradient.
// This is the transpose of conv/winograd_output.cl. y has a row for each point and tile, in that order.
//
// Macros: none of its own.
#include "winograd.h"

// Evaluates the polynomial whose coefficients are the first four values, at each point.
HELPER void transform_gradient(floatv *g, const int step) {
    const floatv even_a = g[0] + A * A * g[2 * step], odd_a = A * g[step] + A * A * A * g[3 * step];
    const floatv even_b = g[0] + B * B * g[2 * step], odd_b = B * g[step] + B * B * B * g[3 * step];
    g[5 * step] = g[3 * step];
    g[step] = even_a + odd_a;
    g[2 * step] = even_a - odd_a;
    g[3 * step] = even_b + odd_b;
    g[4 * step] = even_b - odd_b;
}

kernel void winograd_gradient(READS(x), WRITES_Y, const int out_h, const int out_w, const int filters,
                              const int tiles_y, const int tiles_x, const int tiles) {
    FOR_EACH(tile, tiles, once, 1, c, filters, WIDTH) {
        const int row = (tile + once) / tiles_x, n = row / tiles_y;
        const int top = (row - n * tiles_y) * TILE, left = (tile - row * tiles_x) * TILE;
        floatv g[SPAN * SPAN];
        UNROLL for (int i = 0; i < TILE; i++) {
            UNROLL for (int j = 0; j < TILE; j++) {
                const int pixel = (n * out_h + MIN(top + i, out_h - 1)) * out_w + MIN(left + j, out_w - 1);
                const floatv value = LOAD(x, AT(x, pixel, c));
                g[i * SPAN + j] = top + i < out_h && left + j < out_w ? value : SPLAT(0.0f);
            }
            transform_gradient(g + i * SPAN, 1);
        }
        UNROLL for (int j = 0; j < SPAN; j++) {
            transform_gradient(g + j, SPAN);
            UNROLL for (int i = 0; i < SPAN; i++) STORE(g[i * SPAN + j], AT(y, (i * SPAN + j) * tiles + tile, c))
        }
    }
}
