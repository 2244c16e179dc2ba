// A matrix product for CPUs. A work-item computes a tile of c. It copies blocks of a and b into private arrays that
// stay in cache, so the inner loop is the same for any type and strides.
//
// Macros:
//   BLOCK_DEPTH              The depth that is copied at a time.
//   MOST_ROWS, MOST_COLUMNS  The largest tile, which sizes the private arrays.
//   NUMBER_BYTES             The size of one number of a and b.
#define INPUT_SPACE private
#define WEIGHT_SPACE private
#define LANE_LOOP ROLLED
#include "product.h"
#include "register_block.h"

// The extra vector keeps the rows from falling into the same cache sets.
#define LEFT_VECTORS (BLOCK_DEPTH / WIDTH + 1)

// Copies `count` numbers that start at t[from] and lie `step` apart.
#define GATHER(to, t, from, step, count)                                                                \
    {                                                                                                   \
        int done = 0;                                                                                   \
        if ((step) == 1)                                                                                \
            for (; done + WIDTH <= (count); done += WIDTH) (to)[done / WIDTH] = LOAD(t, (from) + done); \
        for (; done < (count); done++) ((TERM *)(to))[done] = GET(t, (from) + done * (step));           \
    }

// to[i * pitch + j] = t[from + i * i_step + j * j_step], where i_step is the smaller step. It takes 16 values of j at a
// time, so that the lines that it reads stay in cache.
#define TRANSPOSE(to, pitch, t, from, i_step, j_step, i_count, j_count)                        \
    for (int first_j = 0; first_j < (j_count); first_j += 16) {                                \
        const int width = MIN(16, (j_count) - first_j);                                        \
        for (int i = 0; i < (i_count); i++) {                                                  \
            global const t##_type *source = t + (from) + i * (i_step) + first_j * (j_step);    \
            TERM *target = (TERM *)(to) + i * (pitch) + first_j;                               \
            for (int j = 0; j < width; j++, source += (j_step)) target[j] = GET_AT(t, source); \
        }                                                                                      \
    }
#define GET_AT(t, p) PASTE(get_, t##_type)(p, 0)

kernel void product_blocked(const int tile_m, const int tile_n, PRODUCT) {
    const int across = (n - 1) / tile_n + 1, down = (m - 1) / tile_m + 1;
    const int first_row = ITEM % down * tile_m, first_column = ITEM / down % across * tile_n;
    const int batch = ITEM / across / down % batches, split = ITEM / across / down / batches;
    if (split >= splits) return;
    const int rows = MIN(tile_m, m - first_row), columns = MIN(tile_n, n - first_column);
    const int start = split * per_split, end = start + MIN(per_split, depth - start);
    termv left[MOST_ROWS * LEFT_VECTORS], right[BLOCK_DEPTH * VECTORS];
    termv totals[MOST_COLUMNS / PANEL][MOST_ROWS][VECTORS];

    for (int first_k = start; first_k < end; first_k += BLOCK_DEPTH) {
        const int count = MIN(BLOCK_DEPTH, end - first_k), a_corner = INDEX(a, batch, first_row, first_k);
        if (a_row == 1 && a_column != 1) TRANSPOSE(left, LEFT_VECTORS * WIDTH, a, a_corner, 1, a_column, rows, count)
        else for (int row = 0; row < rows; row++)
            GATHER(left + row * LEFT_VECTORS, a, a_corner + row * a_row, a_column, count)

        for (int panel = 0; panel * PANEL < columns; panel++) {
            const int wide = MIN(PANEL, columns - panel * PANEL);
            const int b_corner = INDEX(b, batch, first_k, first_column + panel * PANEL);
            for (int i = 0; wide < PANEL && i < count * VECTORS; i++) right[i] = (termv)(ZERO);
            if (b_column != 1) TRANSPOSE(right, PANEL, b, b_corner, b_row, b_column, count, wide)
            else for (int k = 0; k < count; k++) GATHER(right + k * VECTORS, b, b_corner + k * b_row, 1, wide)

            // The first blocks of rows each prefetch a part of the next panel.
            const bool is_last = (panel + 1) * PANEL >= columns;
            global const b_type *upcoming =
                b + (is_last ? INDEX(b, batch, first_k + count, first_column) : b_corner + PANEL * b_column);
            for (int row = 0; row < rows; row += PIXELS) {
                termv sum[PIXELS][VECTORS];
                const TERM *from[PIXELS];
                UNROLL for (int i = 0; i < PIXELS; i++)
                    from[i] = (const TERM *)(left + MIN(row + i, rows - 1) * LEFT_VECTORS);
                UNROLL for (int i = 0; i < PIXELS; i++)
                    UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = (termv)(ZERO);
                accumulate(sum, from, right, count,
                           (global const char *)(upcoming + MIN(row / PIXELS, VECTORS - 1) * WIDTH),
                           b_row * NUMBER_BYTES);
                if (first_k > start)
                    UNROLL for (int i = 0; i < PIXELS; i++)
                        UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] += totals[panel][row + i][j];
                UNROLL for (int i = 0; i < PIXELS; i++)
                    UNROLL for (int j = 0; j < VECTORS; j++) totals[panel][row + i][j] = sum[i][j];
            }
        }
    }

    for (int row = 0; row < rows; row++) {
        for (int column = 0; column < columns; column += WIDTH) {
            const termv total = totals[column / PANEL][row][column % PANEL / WIDTH];
            STORE_SUMS(total, split, batch, first_row + row, first_column + column, c_column == 1)
        }
    }
}
