// Sets up tensor_loop.h for a convolution. The left matrix is the input's patches, and the right is the packed weights.
//
// Macros:
//   WEIGHT_CHUNKS  The 16-byte chunks of weights in one stage. A tile may be given only the first `chunks` of them, and
//                  the sums of its other columns are then garbage.
#include "patch_copies.h"

#define WEIGHT_CHUNKS (TILE_N * ROW_CHUNKS)
#define STAGE_SOURCE \
    Patches *patches, READS(x), const int zero_word, global const uint4 *weights, const int chunks, WINDOW
#define STAGE_SOURCE_ARGUMENTS patches, READ_ARGUMENTS(x), zero_word, weights, chunks, WINDOW_ARGUMENTS

// The host packed the weights tile by tile and already swizzled, so they are copied in order.
HELPER void copy_stage(const Step at, STAGE_SOURCE) {
    global const uint4 *own = weights + (at.number * chunks + (int)THREAD);
    UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)
        if (WEIGHT_CHUNKS % THREADS == 0 ? i < chunks : i + THREAD < WEIGHT_CHUNKS)
            COPY_ASYNC(at.right + (i + THREAD) * 16, own + i, 16);
    if (at.tap == 0) copy_patches(at.left, patches, READ_ARGUMENTS(x), zero_word, WINDOW_ARGUMENTS);
}

#include "tensor_loop.h"
