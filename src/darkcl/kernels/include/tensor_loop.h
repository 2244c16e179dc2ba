// The pipelined loop over a tensor-core tile's depth. The includer first defines copy_stage(), which starts the copies
// of one step.
//
// Macros:
//   STAGE_SOURCE  The last parameters of copy_stage(). STAGE_SOURCE_ARGUMENTS passes them on. Set by the includer.
//   LEFT_TRANSPOSED, RIGHT_TRANSPOSED
//                 1 if that matrix is contiguous along M or N, not along the depth.
//   LAG           1 if a step's multiplies may still be running when the next step's start. Set by Python.
//   AHEAD         How many steps the copies run ahead of the multiplies.
#ifdef HOPPER
#include "tensor_wgmma.h"
#else
#include "tensor_mma.h"
#endif

#define AHEAD (STAGES - 1 - LAG)

HELPER uint next_stage(const uint ring, const uint address) {
    return address >= ring + (STAGES - 1) * STAGE_BYTES ? address - (STAGES - 1) * STAGE_BYTES : address + STAGE_BYTES;
}

HELPER void next_step(Step *at, const uint ring, const int taps) {
    at->tap = taps == 1 || at->tap + 1 == taps ? 0 : at->tap + 1;
    at->right = next_stage(ring, at->right);
    at->left = taps == 1 ? at->right - LEFT_BYTES : at->tap == 0 ? next_stage(ring, at->left) : at->left;
    at->number++;
}

// Adds `steps` steps of the depth to `sum`, while the copies for the next AHEAD steps are under way. Each `taps` steps
// in turn share their left matrix, as taps.h explains. Only wgmma can have more than one.
HELPER void multiply_tile(SUM_TYPE sum[BANDS][WARP_N / 2], const uint ring, const int steps, const int taps,
                          STAGE_SOURCE) {
    Step writing = {ring, ring + LEFT_BYTES, 0, 0}, reading = writing;
    UNROLL for (int k = 0; k < AHEAD; k++) {
        if (k < steps) copy_stage(writing, STAGE_SOURCE_ARGUMENTS);
        COMMIT_COPIES();
        next_step(&writing, ring, taps);
    }
    await_sums(sum);
    ROLLED while (writing.number < steps + AHEAD) {
        AWAIT_COPIES(AHEAD - 1);
        begin_step(sum, reading);
        if (writing.number < steps) copy_stage(writing, STAGE_SOURCE_ARGUMENTS);
        COMMIT_COPIES();
        end_step(sum, reading);
        next_step(&reading, ring, taps);
        next_step(&writing, ring, taps);
    }
    await_sums(sum);
}
