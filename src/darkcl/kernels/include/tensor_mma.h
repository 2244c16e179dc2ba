// One step of tensor_loop.h with mma.sync, for Turing and later. Fragments are loaded from shared memory into
// registers, and multiplied there.
//
// Macros: none of its own.

HELPER void await_sums(SUM_TYPE sum[BANDS][WARP_N / 2]) {}

HELPER void begin_step(SUM_TYPE sum[BANDS][WARP_N / 2], const Step at) {
    TILE_BARRIER();
}

// Loads 16 lines by 16 depths, as four 8x8 matrices. Each eight lanes give the corner of one as `line` and `k`.
HELPER void load_square(uint fragments[4], const uint side, const bool transposed, const uint line, const uint k) {
    if (transposed) LOAD_FRAGMENTS(fragments, side + SWIZZLED_TRANSPOSED(k + LANE % 8, line), ".trans");
    else LOAD_FRAGMENTS(fragments, side + SWIZZLED(line + LANE % 8, k / CHUNK), "");
}

HELPER void end_step(SUM_TYPE sum[BANDS][WARP_N / 2], const Step at) {
    UNROLL for (int part = 0; part < TILE_K / 16; part++) {
        uint a[BANDS][4], b[WARP_N / 16][4];
        UNROLL for (int i = 0; i < BANDS; i++)
            load_square(a[i], at.left, LEFT_TRANSPOSED, WARP_ROW + i * 16 + LANE / 8 % 2 * 8,
                        part * 16 + LANE / 16 * 8);
        UNROLL for (int j = 0; j < WARP_N / 16; j++)
            load_square(b[j], at.right, RIGHT_TRANSPOSED, WARP_COLUMN + j * 16 + LANE / 16 * 8,
                        part * 16 + LANE / 8 % 2 * 8);
        UNROLL for (int i = 0; i < BANDS; i++)
            UNROLL for (int j = 0; j < WARP_N / 8; j++)
                MULTIPLY_FRAGMENTS(sum[i] + 4 * j, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
}
