// The weight gradient for any GPU; see weight_gradient.h. While one step's tiles are multiplied from local memory, the
// next step's are loaded into registers.
//
// Macros:
//   ITEM_M, ITEM_N  The rows and columns of the tile that one work-item computes.

#define CHUNK 4
#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define EACH_SUM UNROLL for (int i = 0; i < ITEM_M; i++) UNROLL for (int j = 0; j < ITEM_N / 4; j++)

#include "weight_gradient.h"

#define FETCH_STEP                                                                            \
    UNROLL for (int i = 0; i < LEFT_LOADS; i++) {                                             \
        const int at = left_chunk(&walk, i, end, x_pitch, WINDOW_ARGUMENTS);                  \
        const float4 chunk = LOAD(x, x_offset + MAX(at, 0));                                  \
        next_left[i] = at < 0 ? SPLAT(0.0f) : chunk;                                          \
    }                                                                                         \
    UNROLL for (int i = 0; i < RIGHT_LOADS; i++) {                                            \
        const int at = right_chunk(&walk, i, end, gradient_pitch, first_filter, filters);     \
        const float4 chunk = LOAD(gradient, gradient_offset + MAX(at, 0));                    \
        next_right[i] = at < 0 ? SPLAT(0.0f) : chunk;                                         \
    }                                                                                         \
    walk_on(&walk, out_h, out_w);

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void weights_tiled(READS(x), READS(gradient), WRITES_Y, WINDOW, TILING) {
    local float4 left[2][TILE_K][TILE_M / 4], right[2][TILE_K][TILE_N / 4];
    FIND_TILE

    // Each 32 work-items are 4 x 8 blocks, so that each of their reads of local memory is one transaction.
    const int across = MEMBER % 8 + MEMBER / 32 % (ITEMS_N / 8) * 8;
    const int down = MEMBER / 8 % 4 + MEMBER / 32 / (ITEMS_N / 8) * 4;

    float4 sum[ITEM_M][ITEM_N / 4], next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
    EACH_SUM sum[i][j] = SPLAT(0.0f);
    Walk walk;
    start_walk(&walk, split * run, first_row, x_pitch, out_w, WINDOW_ARGUMENTS);
    FETCH_STEP
    ROLLED for (int done = 0; done < steps; done++) {
        const int side = done & 1;
        UNROLL for (int i = 0; i < LEFT_LOADS; i++) left[side][MEMBER / FETCHERS][FETCHED_CHUNK(i)] = next_left[i];
        UNROLL for (int i = 0; i < RIGHT_LOADS; i++) right[side][MEMBER / FETCHERS][FETCHED_CHUNK(i)] = next_right[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH_STEP
        UNROLL for (int k = 0; k < TILE_K; k++) {
            float4 b[ITEM_N / 4];
            UNROLL for (int j = 0; j < ITEM_N / 4; j++) b[j] = right[side][k][across + j * ITEMS_N];
            UNROLL for (int i = 0; i < ITEM_M / 4; i++) {
                const float4 a = left[side][k][down + i * ITEMS_M];
                UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
                    sum[4 * i][j] = a.x * b[j] + sum[4 * i][j];
                    sum[4 * i + 1][j] = a.y * b[j] + sum[4 * i + 1][j];
                    sum[4 * i + 2][j] = a.z * b[j] + sum[4 * i + 2][j];
                    sum[4 * i + 3][j] = a.w * b[j] + sum[4 * i + 3][j];
                }
            }
        }
    }

    UNROLL for (int i = 0; i < ITEM_M; i++) {
        const int row = stored_row(first_row + (down + i / 4 * ITEMS_M) * 4 + i % 4, split, WINDOW_ARGUMENTS);
        UNROLL for (int j = 0; j < ITEM_N / 4; j++)
            if (row >= 0) STORE(sum[i][j], AT(y, row, first_filter + (across + j * ITEMS_N) * 4))
    }
}
