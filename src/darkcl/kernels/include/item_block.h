// A GPU's innermost loop. A work-group computes a TILE_M x TILE_N tile, and each work-item ITEM_M x ITEM_N of it, in
// blocks of 4 x 4. Local memory holds TILE_K lines of each side, LEFT_PITCH and RIGHT_PITCH fours long.
#include "terms.h"

#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define EACH_SUM UNROLL for (int i = 0; i < ITEM_M; i++) UNROLL for (int j = 0; j < ITEM_N / 4; j++)

// Each 32 work-items are 4 x 8 blocks, so that each of their reads of local memory is one transaction.
#define THREAD ((int)get_local_id(0))
#define ACROSS (THREAD % 8 + THREAD / 32 % (ITEMS_N / 8) * 8)
#define DOWN (THREAD / 8 % 4 + THREAD / 32 / (ITEMS_N / 8) * 4)

// Where in the tile sum[i][j] starts.
#define SUM_ROW(i) ((DOWN + (i) / 4 * ITEMS_M) * 4 + (i) % 4)
#define SUM_COLUMN(j) ((ACROSS + (j) * ITEMS_N) * 4)

HELPER void multiply(term4 sum[ITEM_M][ITEM_N / 4], local const term4 *left, local const term4 *right) {
    left += DOWN;
    right += ACROSS;
    UNROLL for (int k = 0; k < TILE_K; k++) {
        term4 b[ITEM_N / 4];
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) b[j] = right[k * RIGHT_PITCH + j * ITEMS_N];
        UNROLL for (int i = 0; i < ITEM_M / 4; i++) {
            const term4 a = left[k * LEFT_PITCH + i * ITEMS_M];
            UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
                sum[4 * i][j] = a.x * b[j] + sum[4 * i][j];
                sum[4 * i + 1][j] = a.y * b[j] + sum[4 * i + 1][j];
                sum[4 * i + 2][j] = a.z * b[j] + sum[4 * i + 2][j];
                sum[4 * i + 3][j] = a.w * b[j] + sum[4 * i + 3][j];
            }
        }
    }
}

// Stores four neighbours along the depth, one in each of four lines.
HELPER void store_down(const term4 chunk, local TERM *to, const int pitch) {
    to[0] = chunk.x;
    to[4 * pitch] = chunk.y;
    to[8 * pitch] = chunk.z;
    to[12 * pitch] = chunk.w;
}
