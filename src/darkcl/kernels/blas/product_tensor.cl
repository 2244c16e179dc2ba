// An FP16 matrix product on NVIDIA's tensor cores. Each operand is copied to shared memory in the layout that it has,
// in chunks of 16 bytes, since the tensor cores can read it transposed or not.
//
// Macros:
//   PLACE_OF(row)  The byte offset in a stage of this work-item's chunk of that row.
#include "product.h"
#include "tensor_tiles.h"

typedef struct {
    global const half *corner;
    int lines, step;  // The rows of a or columns of b from the corner on, and the stride that is not 1.
} Side;

#define STAGE_SOURCE const Side left, const Side right, const int count
#define STAGE_SOURCE_ARGUMENTS left, right, count

#define PLACE_OF(row) (transposed ? SWIZZLED_TRANSPOSED((uint)(row), along) : SWIZZLED((uint)(row), along / CHUNK))

// What lies past the last line or depth becomes zero.
HELPER void copy_side(const uint to, const Side side, const int tile_lines, const bool transposed, const int first_k,
                      const int count) {
    const int row_chunks = transposed ? tile_lines / CHUNK : ROW_CHUNKS, rows_at_once = THREADS / row_chunks;
    const int row = THREAD / row_chunks, along = THREAD % row_chunks * CHUNK;
    const int rows_left = transposed ? count - first_k : side.lines;
    const int length_left = transposed ? side.lines : count - first_k;
    const int bytes = 2 * CLAMP(length_left - along, 0, CHUNK);
    const int at = (row + (transposed ? first_k : 0)) * side.step + along + (transposed ? 0 : first_k);
    const int copies = tile_lines * TILE_K / CHUNK / THREADS;
    if (side.lines >= tile_lines && count - first_k >= TILE_K) {
        // A whole tile skips the bounds tests below, which would keep the tensor cores waiting.
        global const half *from = side.corner + at;
        UNROLL for (int i = 0; i < copies; i++, from += rows_at_once * side.step)
            COPY_ASYNC(to + PLACE_OF(row + i * rows_at_once), from, 16);
        return;
    }
    UNROLL for (int i = 0; i < copies; i++) {
        const int own = row + i * rows_at_once;
        const bool exists = own < rows_left && bytes > 0;
        COPY_ASYNC(to + PLACE_OF(own), side.corner + (exists ? at + i * rows_at_once * side.step : 0),
                   exists ? bytes : 0);
    }
}

HELPER void copy_stage(const Step at, STAGE_SOURCE) {
    copy_side(at.left, left, TILE_M, LEFT_TRANSPOSED, at.number * TILE_K, count);
    copy_side(at.right, right, TILE_N, RIGHT_TRANSPOSED, at.number * TILE_K, count);
}

#include "tensor_loop.h"

// A lane holds two of each 8 columns. Four lanes swap their pairs, so that each can store 8 neighbours at once.
HELPER uint4 transpose_pairs(uint4 pairs) {
    const bool odd = LANE & 1, upper = LANE & 2;
    const uint first = shuffle_xor(odd ? pairs.x : pairs.y, 1), second = shuffle_xor(odd ? pairs.z : pairs.w, 1);
    pairs = odd ? (uint4)(first, pairs.y, second, pairs.w) : (uint4)(pairs.x, first, pairs.z, second);
    const uint third = shuffle_xor(upper ? pairs.x : pairs.z, 2), fourth = shuffle_xor(upper ? pairs.y : pairs.w, 2);
    return upper ? (uint4)(third, fourth, pairs.z, pairs.w) : (uint4)(pairs.x, pairs.y, third, fourth);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void product_tensor(const int c_whole, PRODUCT) {
    uint ring;
    DECLARE_SHARED(ring, SHARED_BYTES);
    FIND_TILE(first_row, first_column, batch, split)
    const int count = MIN(per_split, depth - split * per_split);
    Side left, right;
    left.corner = a + INDEX(a, batch, first_row, split * per_split), left.lines = m - first_row;
    right.corner = b + INDEX(b, batch, split * per_split, first_column), right.lines = n - first_column;
    left.step = LEFT_TRANSPOSED ? a_column : a_row, right.step = RIGHT_TRANSPOSED ? b_row : b_column;

    float sum[BANDS][WARP_N / 2];
    UNROLL for (int i = 0; i < BANDS; i++) UNROLL for (int j = 0; j < WARP_N / 2; j++) sum[i][j] = 0.0f;
    multiply_tile(sum, ring, (count - 1) / TILE_K + 1, 1, STAGE_SOURCE_ARGUMENTS);

    const int top = first_row + WARP_ROW + LANE / 4, start = first_column + WARP_COLUMN;
    if (c_whole && splits == 1 && beta == 0.0f) {
        UNROLL for (int line = 0; line < 2 * BANDS; line++) {
            UNROLL for (int block = 0; block < WARP_N / 32; block++) {
                const float *s = sum[line / 2] + block * 16 + line % 2 * 2;
                uint pairs[4];
                UNROLL for (int j = 0; j < 4; j++) pairs[j] = pack_halves((float2)(s[4 * j], s[4 * j + 1]) * alpha);
                const uint4 eight = transpose_pairs(vload4(0, pairs));
                const int row = top + 8 * line, column = start + block * 32 + LANE % 4 * 8;
                if (row < m && column < n) *(global uint4 *)(c + INDEX(c, batch, row, 0) + column) = eight;
            }
        }
    } else {
        UNROLL for (int i = 0; i < BANDS; i++) {
            UNROLL for (int j = 0; j < WARP_N / 2; j++) {
                const int row = top + 16 * i + j % 4 / 2 * 8, column = start + j / 4 * 8 + LANE % 4 * 2 + j % 2;
                if (row < m && column < n) STORE_SUM(sum[i][j], split, batch, row, column)
            }
        }
    }
}
