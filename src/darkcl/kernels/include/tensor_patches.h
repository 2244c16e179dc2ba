// Sets up tensor_loop.h for a convolution. The left matrix is the input's patches, and the right is the packed weights.
//
// Macros:
//   WEIGHT_CHUNKS  The 16-byte chunks of weights in one stage. `chunks` is either that or half of it. With half, the
//                  sums of the tile's other columns are garbage.
#include "patch_copies.h"

#define WEIGHT_CHUNKS (TILE_N * ROW_CHUNKS)
#define STAGE_SOURCE \
    Patches *patches, READS(x), const int zero_word, global const uint4 *weights, const int chunks, WINDOW
#define STAGE_SOURCE_ARGUMENTS patches, READ_ARGUMENTS(x), zero_word, weights, chunks, WINDOW_ARGUMENTS

// The host packed the weights tile by tile and already swizzled, so they are copied in order.
HELPER void copy_stage(const Step at, STAGE_SOURCE) {
    // An offset in bytes takes fewer instructions than an index, which is first widened to 64 bits.
    global const uchar *own = (global const uchar *)weights + (at.number * chunks + THREAD) * 16;
    UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)
        if (WEIGHT_CHUNKS % THREADS ? i + THREAD < WEIGHT_CHUNKS : 2 * i < WEIGHT_CHUNKS || chunks == WEIGHT_CHUNKS)
            COPY_ASYNC(at.right + (i + THREAD) * 16, own + i * 16, 16);
    if (at.tap == 0) copy_patches(at.left, patches, READ_ARGUMENTS(x), zero_word, WINDOW_ARGUMENTS);
}

#include "tensor_loop.h"
