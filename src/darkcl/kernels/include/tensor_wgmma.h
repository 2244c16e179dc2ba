// One step of tensor_loop.h with Hopper's wgmma. Each 128 work-items multiply 64 rows straight from shared memory. The
// instruction is asynchronous, so they start the next copies while the tensor cores run.
//
// Macros: none of its own.

HELPER void await_sums(SUM_TYPE sum[BANDS][WARP_N / 2]) {
    AWAIT_WGMMA(0);
    PIN_SUMS(sum[0]);
}

HELPER void begin_step(SUM_TYPE sum[BANDS][WARP_N / 2], const Step at) {
    FENCE_ASYNC_PROXY();
    TILE_BARRIER();
    BEGIN_WGMMA();
    const int warpgroup = THREADS > 128 ? UNIFORM(THREAD / 128) : 0;
    const ulong left = tile_descriptor(at.left + (warpgroup * 64 + at.tap) * ROW_BYTES);
    const ulong right = tile_descriptor(at.right);
    // A descriptor counts in units of 16 bytes.
    UNROLL for (int part = 0; part < TILE_K / 16; part++)
        WGMMA(sum[0], left + part * (LEFT_TRANSPOSED ? 128 : 2), right + part * (RIGHT_TRANSPOSED ? 128 : 2));
    COMMIT_WGMMA();
}

HELPER void end_step(SUM_TYPE sum[BANDS][WARP_N / 2], const Step at) {
    AWAIT_WGMMA(LAG);
}
