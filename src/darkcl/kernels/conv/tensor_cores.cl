// Convolution of halves or bytes on NVIDIA's tensor cores, as an implicit GEMM. A work-group computes TILE_M pixels x
// TILE_N filters. Bytes are counted in pairs, as if each pair were a half.
//
// Macros:
//   GROUPED      1 if the convolution has groups. A tile's filters are always in one group.
//   PARTS        How many sets of weights are added up. Only weights too large for a byte need several.
//   WHOLE_TILES  1 if the filters are a multiple of TILE_N, so that stores need no test.
#include "epilogue.h"
#include "fragments.h"
#include "tensor_patches.h"

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void tensor_cores(READS(x), global const uint4 *restrict weights, WINDOW, const int panels, const int steps, EPILOGUE) {
    uint ring;
    DECLARE_SHARED(ring, SHARED_BYTES);
    const uint tile = (uint)ITEM / THREADS;
    const int panel = tile % panels, first_pixel = tile / panels * TILE_M;
    const int origin = x_offset + (GROUPED ? panel * TILE_N / group_filters * channels : 0);

    SUM_TYPE sum[BANDS][WARP_N / 2];
    UNROLL for (int i = 0; i < BANDS; i++) UNROLL for (int j = 0; j < WARP_N / 2; j++) sum[i][j] = (SUM_TYPE)0;
    UNROLL for (int part = 0; part < PARTS; part++) {
        Patches patches;
        start_patches(&patches, first_pixel, 0, origin, x_pitch, out_w, WINDOW_ARGUMENTS);
        if (part > 0) TILE_BARRIER();
        multiply_tile(sum, ring, steps, 1, &patches, READ_ARGUMENTS(x), ZERO_WORD,
                      weights + (panel * PARTS + part) * steps * WEIGHT_CHUNKS, WEIGHT_CHUNKS, WINDOW_ARGUMENTS);
    }

    // Rows past the last pixel have computed that pixel again, and store it again. With no branch, loads can start early.
    UNROLL for (int block = 0; block < WARP_N / 32; block++) {
        const int c = panel * TILE_N + WARP_COLUMN + PIECE_COLUMN(LANE, block);
        UNROLL for (int row = 0; row < 2 * BANDS; row++) {
            const int pixel = MIN(first_pixel + (int)WARP_ROW + PIECE_ROW(LANE, row), pixels - 1);
            if (WHOLE_TILES || c < filters) FINISH_SUMS(piece(sum[row / 2], block, row % 2), pixel, c);
        }
    }
}
