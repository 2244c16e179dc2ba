// Half-precision convolution on NVIDIA's tensor cores, from Turing on. Each warp computes WARP_M x WARP_N of the
// work-group's tile, while the copies for the next STAGES - 1 steps of the depth are under way.
#include "tensor_tiles.h"

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void mma(READS(x), global const uint4 *restrict weights, WINDOW, const int panels, const int steps, EPILOGUE) {
    uint ring;
    DECLARE_SHARED(ring, RING_BYTES);
    const uint thread = get_local_id(0), lane = thread % 32, tile = (uint)ITEM / THREADS;
    const uint warp_row = thread / 32 / (TILE_N / WARP_N) * WARP_M, warp_column = thread / 32 % (TILE_N / WARP_N) * WARP_N;
    const int panel = tile % panels, first_pixel = tile / panels * TILE_M;
    weights += panel * steps * WEIGHT_CHUNKS;

    Patches patches;
    start_patches(&patches, first_pixel + thread / ROW_CHUNKS, PATCH_ROW_STEP, thread % ROW_CHUNKS * CHUNK,
                  x_offset + (GROUPED ? panel * TILE_N / group_filters * channels : 0), x_pitch, out_w, WINDOW_ARGUMENTS);
    UNROLL for (int k = 0; k < STAGES - 1; k++) {
        if (k < steps)
            copy_stage(ring + k * STAGE_BYTES, &patches, READ_ARGUMENTS(x), weights + k * WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
        COMMIT_COPIES();
    }

    float sum[WARP_M / 16][WARP_N / 2];
    UNROLL for (int i = 0; i < WARP_M / 16; i++) UNROLL for (int j = 0; j < WARP_N / 2; j++) sum[i][j] = 0.0f;

    uint reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
    ROLLED for (int k = 0; k < steps; k++) {
        AWAIT_COPIES(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int ahead = k + STAGES - 1;
        if (ahead < steps)
            copy_stage(ring + writing, &patches, READ_ARGUMENTS(x), weights + ahead * WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
        COMMIT_COPIES();
        UNROLL for (int part = 0; part < TILE_K / 16; part++) {
            const uint left = ring + reading + SWIZZLED(warp_row + lane % 16, part * 2 + lane / 16);
            const uint right = ring + reading + PATCH_BYTES +
                               SWIZZLED(warp_column + lane % 8 + lane / 16 * 8, part * 2 + lane / 8 % 2);
            uint a[WARP_M / 16][4], b[WARP_N / 16][4];
            UNROLL for (int i = 0; i < WARP_M / 16; i++) LOAD_FRAGMENTS(a[i], left + i * 16 * ROW_BYTES);
            UNROLL for (int j = 0; j < WARP_N / 16; j++) LOAD_FRAGMENTS(b[j], right + j * 16 * ROW_BYTES);
            UNROLL for (int i = 0; i < WARP_M / 16; i++)
                UNROLL for (int j = 0; j < WARP_N / 8; j++)
                    MULTIPLY_FRAGMENTS(sum[i] + 4 * j, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
        writing = reading;
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
    }

    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        FINISH_FRAGMENTS(sum[i], WARP_N, first_pixel + warp_row + i * 16, panel * TILE_N + warp_column)
}
