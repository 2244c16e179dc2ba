// Half-precision convolution on Hopper. Each warpgroup of 128 work-items multiplies BANDS bands of 64 rows straight
// from shared memory, and asynchronously, so the same work-items start the next copies while the tensor cores run.
// With LAG 1, a step's products are still running when the next step's are issued.
#include "tensor_tiles.h"

#define AHEAD (STAGES - 1 - LAG)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void wgmma(READS(x), global const uint4 *restrict weights, WINDOW, const int panels, const int steps, EPILOGUE) {
    uint ring;
    DECLARE_LARGE_SHARED(ring, RING_BYTES);
    const uint thread = get_local_id(0), lane = thread % 32, tile = (uint)ITEM / THREADS;
    const uint group_row = thread / 128 * 64 * BANDS;
    const int panel = tile % panels, first_pixel = tile / panels * TILE_M;
    weights += panel * steps * WEIGHT_CHUNKS;

    Patches patches;
    start_patches(&patches, first_pixel + thread / ROW_CHUNKS, PATCH_ROW_STEP, thread % ROW_CHUNKS * CHUNK,
                  x_offset + (GROUPED ? panel * TILE_N / group_filters * channels : 0), x_pitch, out_w, WINDOW_ARGUMENTS);
    UNROLL for (int k = 0; k < AHEAD; k++) {
        if (k < steps)
            copy_stage(ring + k * STAGE_BYTES, &patches, READ_ARGUMENTS(x), weights + k * WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
        COMMIT_COPIES();
    }

    float sum[BANDS][TILE_N / 2];
    UNROLL for (int i = 0; i < BANDS; i++) UNROLL for (int j = 0; j < TILE_N / 2; j++) sum[i][j] = 0.0f;
    UNROLL for (int i = 0; i < BANDS; i++) PIN_SUMS(sum[i]);

    uint reading = 0, writing = AHEAD * STAGE_BYTES;
    ROLLED for (int k = 0; k < steps; k++) {
        AWAIT_COPIES(AHEAD - 1);
        SHOW_COPIES_TO_WGMMA();
        barrier(CLK_LOCAL_MEM_FENCE);
        BEGIN_WGMMA();
        const ulong left = tile_descriptor(ring + reading + group_row * ROW_BYTES, ROW_BYTES);
        const ulong right = tile_descriptor(ring + reading + PATCH_BYTES, ROW_BYTES);
        // A descriptor counts in units of 16 bytes.
        UNROLL for (int part = 0; part < TILE_K / 16; part++)
            UNROLL for (int i = 0; i < BANDS; i++) WGMMA(sum[i], left + (i * 4 * ROW_BYTES + part * 2), right + part * 2);
        COMMIT_WGMMA();
        if (k + AHEAD < steps)
            copy_stage(ring + writing, &patches, READ_ARGUMENTS(x), weights + (k + AHEAD) * WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
        COMMIT_COPIES();
        AWAIT_WGMMA(LAG);
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
        writing = writing == (STAGES - 1) * STAGE_BYTES ? 0 : writing + STAGE_BYTES;
    }
    AWAIT_WGMMA(0);

    UNROLL for (int i = 0; i < BANDS; i++) {
        PIN_SUMS(sum[i]);
        FINISH_FRAGMENTS(sum[i], TILE_N, first_pixel + group_row + i * 64 + thread % 128 / 32 * 16, panel * TILE_N)
    }
}
