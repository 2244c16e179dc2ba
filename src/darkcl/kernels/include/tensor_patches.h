// Feeds the tensor cores with a convolution: patches on the left, packed weights on the right.
#include "tensor_tiles.h"

#define PATCH_ROW_STEP (THREADS / ROW_CHUNKS)
#define PATCH_ROWS (TILE_M / PATCH_ROW_STEP)
#define WEIGHT_CHUNKS (TILE_N * ROW_CHUNKS)
#define LEFT_ACROSS 0
#define RIGHT_ACROSS 0
#define FEED Patches *patches, READS(x), global const uint4 *weights, WINDOW
#define FEED_ARGUMENTS patches, READ_ARGUMENTS(x), weights, WINDOW_ARGUMENTS

#include "patches.h"

// The weights were packed tile by tile and already swizzled, so theirs is a straight copy.
HELPER void copy_stage(const uint stage, const int step, FEED) {
    const uint first = stage + SWIZZLED(MEMBER / ROW_CHUNKS, MEMBER % ROW_CHUNKS);
    const int bytes = WHOLE_CHUNKS ? 16 : 2 * MIN(CHUNK, channels - patches->c);
    UNROLL for (int i = 0; i < PATCH_ROWS; i++) {
        const bool exists = patch_exists(patches, i, channels);
        global const half *from = x + (exists ? patch_offset(patches, i) : 0);
        COPY_ASYNC(first + i * PATCH_ROW_STEP * ROW_BYTES, from, exists ? bytes : 0);
    }
    UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)
        if (WEIGHT_CHUNKS % THREADS == 0 || i + MEMBER < WEIGHT_CHUNKS)
            COPY_ASYNC(stage + LEFT_BYTES + (i + MEMBER) * 16, weights + step * WEIGHT_CHUNKS + MEMBER + i, 16);
    advance_patches(patches, x_pitch, WINDOW_ARGUMENTS);
}

#include "tensor_loop.h"
