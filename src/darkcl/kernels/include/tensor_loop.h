// The loop over a tile's depth. Whoever includes this has defined copy_stage(), and its parameters FEED.
#ifdef HOPPER
#include "tensor_wgmma.h"
#else
#include "tensor_mma.h"
#endif

#define AHEAD (STAGES - 1 - LAG)

// Adds `steps` steps of the depth to `sum`, while the copies for the next AHEAD steps are under way.
HELPER void multiply_tile(float sum[BANDS][WARP_N / 2], const uint ring, const int steps, FEED) {
    UNROLL for (int k = 0; k < AHEAD; k++) {
        if (k < steps) copy_stage(ring + k * STAGE_BYTES, k, FEED_ARGUMENTS);
        COMMIT_COPIES();
    }
    settle_sums(sum);
    uint reading = 0, writing = AHEAD * STAGE_BYTES;
    ROLLED for (int next = AHEAD; next < steps + AHEAD; next++) {
        AWAIT_COPIES(AHEAD - 1);
        begin_step(sum, ring + reading);
        if (next < steps) copy_stage(ring + writing, next, FEED_ARGUMENTS);
        COMMIT_COPIES();
        end_step(sum, ring + reading);
        reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
        writing = writing == (STAGES - 1) * STAGE_BYTES ? 0 : writing + STAGE_BYTES;
    }
    settle_sums(sum);
}
