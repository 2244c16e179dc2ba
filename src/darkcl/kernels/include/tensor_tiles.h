// A team of THREADS work-items multiplies a tile through a ring of STAGES stages in shared memory.
// A stage holds TILE_M rows of patches, then TILE_N rows of weights, each row TILE_K halves long.

#define CHUNK 8
#define ROW_CHUNKS (TILE_K / CHUNK)
#define ROW_BYTES (TILE_K * 2)
#define PATCH_ROW_STEP (THREADS / ROW_CHUNKS)
#define PATCH_ROWS (TILE_M / PATCH_ROW_STEP)
#define PATCH_BYTES (TILE_M * ROW_BYTES)
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
#define WEIGHT_CHUNKS (TILE_N * ROW_CHUNKS)

// Each warp holds WARP_M x WARP_N of the tile's sums, in bands of 16 rows.
#define MEMBER ((uint)get_local_id(0) % THREADS)
#define LANE (MEMBER % 32)
#define WARP_ROW (MEMBER / 32 / (TILE_N / WARP_N) * WARP_M)
#define WARP_COLUMN (MEMBER / 32 % (TILE_N / WARP_N) * WARP_N)
#define BANDS (WARP_M / 16)

#define TEAM_BARRIER() PARTIAL_BARRIER(TEAMS == 1 ? 0u : 1u + (uint)get_local_id(0) / THREADS, THREADS)

#include "patches.h"

// Chunks change places within a row so that a column of them covers all the banks.
#define SWIZZLED(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) / (8 / ROW_CHUNKS) % ROW_CHUNKS)) << 4))

// The weights were packed tile by tile and already swizzled, so theirs is a straight copy.
HELPER void copy_stage(const uint stage, Patches *patches, READS(x), global const uint4 *weights, WINDOW) {
    const uint first = stage + SWIZZLED(MEMBER / ROW_CHUNKS, MEMBER % ROW_CHUNKS);
    const int bytes = WHOLE_CHUNKS ? 16 : 2 * MIN(CHUNK, channels - patches->c);
    UNROLL for (int i = 0; i < PATCH_ROWS; i++) {
        const bool exists = patch_exists(patches, i, channels);
        global const half *from = x + (exists ? patch_offset(patches, i) : 0);
        COPY_ASYNC(first + i * PATCH_ROW_STEP * ROW_BYTES, from, exists ? bytes : 0);
    }
    UNROLL for (int i = 0; i < WEIGHT_CHUNKS; i += THREADS)
        if (WEIGHT_CHUNKS % THREADS == 0 || i + MEMBER < WEIGHT_CHUNKS)
            COPY_ASYNC(stage + PATCH_BYTES + (i + MEMBER) * 16, weights + MEMBER + i, 16);
    advance_patches(patches, x_pitch, WINDOW_ARGUMENTS);
}

#ifdef HOPPER
#include "tensor_wgmma.h"
#else
#include "tensor_mma.h"
#endif

#define AHEAD (STAGES - 1 - LAG)

// Adds `steps` steps of the depth to `sum`, while the copies for the next AHEAD steps are under way.
HELPER void multiply_tile(float sum[BANDS][WARP_N / 2], const uint ring, Patches *patches, READS(x),
                          global const uint4 *weights, const int steps, WINDOW) {
    UNROLL for (int k = 0; k < AHEAD; k++) {
        if (k < steps)
            copy_stage(ring + k * STAGE_BYTES, patches, READ_ARGUMENTS(x), weights + k * WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
        COMMIT_COPIES();
    }
    settle_sums(sum);
    uint reading = 0, writing = AHEAD * STAGE_BYTES;
    ROLLED for (int next = AHEAD; next < steps + AHEAD; next++) {
        AWAIT_COPIES(AHEAD - 1);
        begin_step(sum, ring + reading);
        if (next < steps)
            copy_stage(ring + writing, patches, READ_ARGUMENTS(x), weights + next * WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
        COMMIT_COPIES();
        end_step(sum, ring + reading);
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
        writing = writing == (STAGES - 1) * STAGE_BYTES ? 0 : writing + STAGE_BYTES;
    }
    settle_sums(sum);
}
