// The weight gradient on Hopper's tensor cores; see weight_gradient.h. Each stage holds TILE_K pixels of the input,
// then of the gradient, and wgmma reads both transposed.
//
// Macros: none of its own.
#include "tensor_tiles.h"

// Where four work-items share a pixel, odd pixels start with the other half of their line, to avoid bank conflicts.
#define FETCHED_CHUNK(i) (((i) ^ (FETCHERS == 4 ? MEMBER / 4 % 2 : 0)) * FETCHERS + MEMBER % FETCHERS)
#include "weight_gradient.h"

#define LEFT_TRANSPOSED 1
#define RIGHT_TRANSPOSED 1
#define STAGE_SOURCE                                                                                 \
    Walk *walk, READS(x), READS(gradient), const int end, const int first_filter, const int filters, \
    const int out_w, WINDOW
#define STAGE_SOURCE_ARGUMENTS \
    walk, READ_ARGUMENTS(x), READ_ARGUMENTS(gradient), end, first_filter, filters, out_w, WINDOW_ARGUMENTS
#define PLACE_OF(i) SWIZZLED_TRANSPOSED(THREAD / FETCHERS, (uint)FETCHED_CHUNK(i) * CHUNK)

HELPER void copy_stage(const Step step, STAGE_SOURCE) {
    UNROLL for (int i = 0; i < LEFT_LOADS; i++) {
        const int at = left_chunk(walk, i, end, x_pitch, WINDOW_ARGUMENTS);
        COPY_ASYNC(step.left + PLACE_OF(i), x + (x_offset + MAX(at, 0)), at < 0 ? 0 : 16);
    }
    UNROLL for (int i = 0; i < RIGHT_LOADS; i++) {
        const int at = right_chunk(walk, i, end, gradient_pitch, first_filter, filters);
        COPY_ASYNC(step.right + PLACE_OF(i), gradient + (gradient_offset + MAX(at, 0)), at < 0 ? 0 : 16);
    }
    walk_on(walk, out_h, out_w);
}

#include "tensor_loop.h"

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void weights_wgmma(READS(x), READS(gradient), WRITES_Y, WINDOW, TILING) {
    uint ring;
    DECLARE_SHARED(ring, SHARED_BYTES);
    FIND_TILE

    float sum[1][TILE_N / 2];
    UNROLL for (int j = 0; j < TILE_N / 2; j++) sum[0][j] = 0.0f;
    Walk position, *walk = &position;
    start_walk(walk, split * run, first_row, x_pitch, out_w, WINDOW_ARGUMENTS);
    multiply_tile(sum, ring, UNIFORM(steps), 1, STAGE_SOURCE_ARGUMENTS);

    UNROLL for (int lower = 0; lower < 2; lower++) {
        const int row = stored_row(first_row + WARP_ROW + lower * 8 + LANE / 4, split, WINDOW_ARGUMENTS);
        UNROLL for (int j = 0; j < TILE_N / 8; j++) {
            const float2 two = (float2)(sum[0][4 * j + 2 * lower], sum[0][4 * j + 2 * lower + 1]);
            if (row >= 0) STORE(two, AT(y, row, first_filter + j * 8 + LANE % 4 * 2))
        }
    }
}
