// The weight gradient on NVIDIA's tensor cores; see weight_gradient.h. Each stage of a ring buffer in shared memory
// holds TILE_K pixels of the input, then of the gradient. ldmatrix transposes both as it loads them into registers.
//
// Macros:
//   WARP_M, WARP_N  The rows and columns of the tile that one warp computes.
//   STAGES          The stages in the ring.
//   SHARED_BYTES    The size of the ring.

#define CHUNK 8
#define LEFT_BYTES (TILE_K * TILE_M * 2)
#define STAGE_BYTES (TILE_K * (TILE_M + TILE_N) * 2)
#define LANE (MEMBER % 32)
#define WARP_ROW (MEMBER / 32 / (TILE_N / WARP_N) * WARP_M)
#define WARP_COLUMN (MEMBER / 32 % (TILE_N / WARP_N) * WARP_N)

#include "weight_gradient.h"

#define LOAD_TRANSPOSED(into, address)                                                     \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" \
                     : "=r"((into)[0]), "=r"((into)[1]), "=r"((into)[2]), "=r"((into)[3]) : "r"(address))

// Avoids bank conflicts, both in reading one chunk of 8 pixels and in writing 4 chunks of 2 pixels.
HELPER uint swizzled(const int pixel, const int chunk, const int length) {
    const int key = pixel / 2 % 4 + (length > 32 ? pixel % 2 * 4 : 0);
    return (uint)(pixel * length * 2 + (chunk ^ key) * 16);
}

#define COPY_STAGE(stage)                                                                           \
    UNROLL for (int i = 0; i < LEFT_LOADS; i++) {                                                   \
        const int at = left_chunk(&walk, i, end, x_pitch, WINDOW_ARGUMENTS);                        \
        const uint to = (stage) + swizzled(MEMBER / FETCHERS, FETCHED_CHUNK(i), TILE_M);            \
        COPY_ASYNC(to, x + (x_offset + MAX(at, 0)), at < 0 ? 0 : 16);                               \
    }                                                                                               \
    UNROLL for (int i = 0; i < RIGHT_LOADS; i++) {                                                  \
        const int at = right_chunk(&walk, i, end, gradient_pitch, first_filter, filters);           \
        const uint to = (stage) + LEFT_BYTES + swizzled(MEMBER / FETCHERS, FETCHED_CHUNK(i), TILE_N); \
        COPY_ASYNC(to, gradient + (gradient_offset + MAX(at, 0)), at < 0 ? 0 : 16);                 \
    }                                                                                               \
    COMMIT_COPIES();                                                                                \
    walk_on(&walk, out_h, out_w);

HELPER void multiply_stage(float sum[WARP_M / 16][WARP_N / 2], const uint stage) {
    UNROLL for (int k = 0; k < TILE_K; k += 16) {
        uint a[WARP_M / 16][4], b[WARP_N / 16][4];
        UNROLL for (int i = 0; i < WARP_M / 16; i++)
            LOAD_TRANSPOSED(a[i],
                            stage + swizzled(k + LANE % 8 + LANE / 16 * 8, WARP_ROW / 8 + 2 * i + LANE / 8 % 2, TILE_M));
        UNROLL for (int j = 0; j < WARP_N / 16; j++)
            LOAD_TRANSPOSED(b[j],
                            stage + LEFT_BYTES + swizzled(k + LANE % 16, WARP_COLUMN / 8 + 2 * j + LANE / 16, TILE_N));
        UNROLL for (int i = 0; i < WARP_M / 16; i++)
            UNROLL for (int j = 0; j < WARP_N / 8; j++)
                MULTIPLY_FRAGMENTS(sum[i] + 4 * j, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void weights_tensor(READS(x), READS(gradient), WRITES_Y, WINDOW, TILING) {
    uint ring;
    DECLARE_SHARED(ring, SHARED_BYTES);
    FIND_TILE

    float sum[WARP_M / 16][WARP_N / 2];
    UNROLL for (int i = 0; i < WARP_M / 16; i++) UNROLL for (int j = 0; j < WARP_N / 2; j++) sum[i][j] = 0.0f;
    Walk walk;
    start_walk(&walk, split * run, first_row, x_pitch, out_w, WINDOW_ARGUMENTS);
    UNROLL for (int ahead = 0; ahead < STAGES - 1; ahead++) {
        COPY_STAGE(ring + ahead * STAGE_BYTES)
    }
    uint reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
    ROLLED for (int done = 0; done < steps; done++) {
        AWAIT_COPIES(STAGES - 2);
        PARTIAL_BARRIER(0u, THREADS);
        COPY_STAGE(ring + writing)
        multiply_stage(sum, ring + reading);
        writing = reading;
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
    }
    AWAIT_COPIES(0);

    UNROLL for (int i = 0; i < WARP_M / 8; i++) {
        const int row = stored_row(first_row + WARP_ROW + i * 8 + LANE / 4, split, WINDOW_ARGUMENTS);
        UNROLL for (int j = 0; j < WARP_N / 8; j++) {
            const float2 two = (float2)(sum[i / 2][4 * j + i % 2 * 2], sum[i / 2][4 * j + i % 2 * 2 + 1]);
            if (row >= 0) STORE(two, AT(y, row, first_filter + WARP_COLUMN + j * 8 + LANE % 4 * 2))
        }
    }
}
