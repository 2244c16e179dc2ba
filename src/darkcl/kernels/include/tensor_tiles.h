// What the two tensor-core kernels share: a ring of STAGES tiles in shared memory, and the store.
// A stage holds TILE_M rows of patches, then TILE_N rows of weights, each row TILE_K halves long.

#define CHUNK 8
#define ROW_CHUNKS (TILE_K / CHUNK)
#define ROW_BYTES (TILE_K * 2)
#define PATCH_ROW_STEP (THREADS / ROW_CHUNKS)
#define PATCH_ROWS (TILE_M / PATCH_ROW_STEP)
#define PATCH_BYTES (TILE_M * ROW_BYTES)
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
#define WEIGHT_CHUNKS (TILE_N * ROW_CHUNKS)

#include "epilogue.h"
#include "patches.h"

// Chunks change places within a row so that a column of them covers all the banks.
#define SWIZZLED(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) / (8 / ROW_CHUNKS) % ROW_CHUNKS)) << 4))

// The weights were packed tile by tile and already swizzled, so theirs is a straight copy.
HELPER void copy_stage(const uint stage, Patches *patches, READS(x), global const uint4 *weights, WINDOW) {
    const uint thread = get_local_id(0);
    const uint first = stage + SWIZZLED(thread / ROW_CHUNKS, thread % ROW_CHUNKS);
    const int bytes = WHOLE_CHUNKS ? 16 : 2 * MIN(CHUNK, channels - patches->c);
    UNROLL for (int i = 0; i < PATCH_ROWS; i++) {
        const bool exists = patch_exists(patches, i, WINDOW_ARGUMENTS);
        global const half *from = x + (exists ? patch_offset(patches, i, x_pitch, WINDOW_ARGUMENTS) : 0);
#if REUSE_IN_L1
        COPY_ASYNC_THROUGH_L1(first + i * PATCH_ROW_STEP * ROW_BYTES, from, exists ? bytes : 0);
#else
        COPY_ASYNC(first + i * PATCH_ROW_STEP * ROW_BYTES, from, exists ? bytes : 0);
#endif
    }
    UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)
        if (WEIGHT_CHUNKS % THREADS == 0 || i + thread < WEIGHT_CHUNKS)
            COPY_ASYNC(stage + PATCH_BYTES + (i + thread) * 16, weights + thread + i, 16);
    advance_patches(patches, TILE_K, WINDOW_ARGUMENTS);
}

// Stores a warp's 16 x `columns` sums. A lane holds two columns of each 8; the filters were shuffled when they were
// packed so that its four pairs in each 32 are neighbours, and leave in one 16-byte store.
#define FINISH_FRAGMENTS(sum, columns, first_pixel, first_filter)                                              \
    UNROLL for (int lower = 0; lower < 2; lower++) {                                                           \
        const int pixel = (first_pixel) + lower * 8 + lane / 4;                                                \
        if (pixel < pixels) {                                                                                  \
            UNROLL for (int block = 0; block < (columns) / 32; block++) {                                      \
                const float *s = (sum) + block * 16 + lower * 2;                                               \
                const int c = (first_filter) + block * 32 + lane % 4 * 8;                                      \
                if (WHOLE_TILES || c < filters)                                                                \
                    FINISH((float8)(s[0], s[1], s[4], s[5], s[8], s[9], s[12], s[13]), pixel, c);              \
            }                                                                                                  \
        }                                                                                                      \
    }
