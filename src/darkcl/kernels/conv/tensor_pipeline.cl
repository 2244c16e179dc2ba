// Convolution of halves or bytes on Hopper, as tensor_cores.cl computes it, but with work-groups that stay for many
// tiles. One warpgroup, the producer, only fills the ring. Each of the others, the consumers, multiplies 64 rows of
// the tile and stores them, while the producer is already loading the next tile.
//
// Macros:
//   TAPS         The taps that share a stage. See taps.h.
//   LAG          1 if a step's multiplies may still be running when the next step's start.
//   HOLDS_RESIDUAL
//                1 to load the residual into registers before multiplying. Otherwise it is only prefetched.
//   WHOLE_TILES  1 if the filters are a multiple of TILE_N, so that stores need no test.
#include "epilogue.h"
#include "fragments.h"
#include "mbarriers.h"
#include "patch_copies.h"
#include "taps.h"

#define CONSUMERS (TILE_M / 64)
#define GROUP_SIZE ((CONSUMERS + 1) * THREADS)
#define TAP_BYTES (TILE_N * ROW_BYTES)
#define SLOT_BYTES (LEFT_BYTES + TAPS * TAP_BYTES)

// Each stage has two barriers, which lie after the ring. Consumers wait on FILLED, and the producer on EMPTIED.
#define FILLED(stage) (ring + STAGES * SLOT_BYTES + (stage) * MBARRIER_BYTES)
#define EMPTIED(stage) FILLED(STAGES + (stage))

// A work-group takes every `groups`th tile.
#define TILES const int wide, const int out_pixels, const int panels, const int steps, const int tiles, const int groups
#define TILES_ARGUMENTS wide, out_pixels, panels, steps, tiles, groups
#define FOR_ITS_TILES ROLLED for (uint tile = UNIFORM((uint)ITEM / GROUP_SIZE); tile < (uint)tiles; tile += groups)

// A place in the ring. The number of whole laps gives the parity of the barriers' phase.
typedef struct {
    uint stage, laps;
} Cursor;

HELPER void move_on(Cursor *at) {
    const bool wraps = at->stage == STAGES - 1;
    at->stage = wraps ? 0 : at->stage + 1;
    at->laps += wraps;
}

HELPER void produce(const uint ring, READS(x), const int zero_word, global const uchar *weights, WINDOW, TILES) {
    // If every lap would put the same weights in each stage, they are copied only once.
    const bool weights_stay = STAGES % steps == 0 && groups % panels == 0;
    Cursor at = {0, 0};
    FOR_ITS_TILES {
        Patches patches;
        start_patches(&patches, tile / panels * TILE_POSITIONS(TAPS), 0, x_offset, x_pitch, wide, WINDOW_ARGUMENTS);
        global const uchar *from = weights + (ulong)(tile % panels * steps) * (TAPS * TAP_BYTES);
        ROLLED for (int step = 0; step < steps; step++, from += TAPS * TAP_BYTES) {
            const uint slot = ring + at.stage * SLOT_BYTES;
            await_phase(EMPTIED(at.stage), ~at.laps & 1);
            if (THREAD == 0 && !(weights_stay && at.laps))
                copy_in_bulk(slot + LEFT_BYTES, from, TAPS * TAP_BYTES, FILLED(at.stage));
            copy_patches(slot, &patches, READ_ARGUMENTS(x), zero_word, WINDOW_ARGUMENTS);
            arrive_after_copies(FILLED(at.stage));
            move_on(&at);
        }
    }
    AWAIT_ALL_COPIES();
}

HELPER void multiply_steps(SUM_TYPE sum[TILE_N / 2], const uint ring, const int first_row, const int steps,
                           Cursor *at) {
    UNROLL for (int j = 0; j < TILE_N / 2; j++) sum[j] = (SUM_TYPE)0;
    PIN_SUMS(sum);
    uint before = 0;
    ROLLED for (int step = 0; step < steps; step++) {
        const uint slot = ring + at->stage * SLOT_BYTES;
        const ulong left = tile_descriptor(slot + first_row * ROW_BYTES), right = tile_descriptor(slot + LEFT_BYTES);
        await_phase(FILLED(at->stage), at->laps & 1);
        FENCE_ASYNC_PROXY();
        BEGIN_WGMMA();
        // A descriptor counts in units of 16 bytes. Swizzling goes by the address, so a matrix may start at any row.
        UNROLL for (int tap = 0; tap < TAPS; tap++)
            UNROLL for (int part = 0; part < TILE_K / 16; part++)
                WGMMA(sum, left + tap * ROW_BYTES / 16 + 2 * part, right + tap * TAP_BYTES / 16 + 2 * part);
        COMMIT_WGMMA();
        AWAIT_WGMMA(LAG);
        if (LANE == 0 && step >= LAG) arrive(EMPTIED(LAG ? before : at->stage));
        before = at->stage;
        move_on(at);
    }
    AWAIT_WGMMA(0);
    PIN_SUMS(sum);
    if (LANE == 0 && LAG) arrive(EMPTIED(before));
}

HELPER void consume(const uint ring, const int first_row, TILES, EPILOGUE) {
    Cursor at = {0, 0};
    FOR_ITS_TILES {
        const int first_position = tile / panels * TILE_POSITIONS(TAPS), first_filter = tile % panels * TILE_N;
        int own[2];
#if HOLDS_RESIDUAL
        uint4 held[2][TILE_N / 32];
#endif
        UNROLL for (int lower = 0; lower < 2; lower++) {
            own[lower] = pixel_of(first_position, first_row + WARP_ROW + PIECE_ROW(LANE, lower), TAPS, wide, out_w,
                                  out_pixels);
#if HOLDS_RESIDUAL
            global const half *from = residual + AT(residual, MAX(own[lower], 0), first_filter + PIECE_COLUMN(LANE, 0));
            UNROLL for (int block = 0; block < TILE_N / 32; block++) held[lower][block] = load_now(from + 32 * block);
#elif RESIDUAL
            const int ahead = first_filter + LANE % 4 * (TILE_N / 4);
            if (own[lower] >= 0 && ahead < filters) PREFETCH_TO_L2(residual + AT(residual, own[lower], ahead));
#endif
        }
        SUM_TYPE sum[TILE_N / 2];
        multiply_steps(sum, ring, first_row, steps, &at);
        UNROLL for (int lower = 0; lower < 2; lower++) {
            if (own[lower] < 0) continue;
            UNROLL for (int block = 0; block < TILE_N / 32; block++) {
                const int c = first_filter + PIECE_COLUMN(LANE, block);
#if HOLDS_RESIDUAL
                const float8 v = activate(piece(sum, block, lower), c, EPILOGUE_ARGUMENTS);
                store_output(rectify(v + unpack_eight_halves(held[lower][block]), after_slope), own[lower], c,
                             EPILOGUE_ARGUMENTS);
#else
                if (WHOLE_TILES || c < filters) FINISH_SUMS(piece(sum, block, lower), own[lower], c);
#endif
            }
        }
    }
}

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void tensor_pipeline(READS(x), global const uchar *restrict weights, WINDOW, TILES, EPILOGUE) {
    uint ring;
    DECLARE_SHARED(ring, SHARED_BYTES);
    if (get_local_id(0) < STAGES) {
        start_mbarrier(FILLED(THREAD), THREADS);
        start_mbarrier(EMPTIED(THREAD), CONSUMERS * THREADS / 32);
        FENCE_ASYNC_PROXY();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const int warpgroup = UNIFORM((int)get_local_id(0) / THREADS);
    if (warpgroup == CONSUMERS) produce(ring, READ_ARGUMENTS(x), ZERO_WORD, weights, WINDOW_ARGUMENTS, TILES_ARGUMENTS);
    else consume(ring, 64 * warpgroup, TILES_ARGUMENTS, EPILOGUE_ARGUMENTS);
}
