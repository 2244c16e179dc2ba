// A step of the depth from Turing on: fragments go from shared memory through registers into mma.sync.

HELPER void settle_sums(float sum[BANDS][WARP_N / 2]) {}

HELPER void begin_step(float sum[BANDS][WARP_N / 2], const uint stage) {
    TEAM_BARRIER();
}

// Sixteen lines by sixteen depths, as four 8x8 matrices. Each eight lanes name the corner of one.
HELPER void load_square(uint fragments[4], const uint side, const bool across, const uint line, const uint k) {
    if (across) LOAD_FRAGMENTS(fragments, side + SWIZZLED_ACROSS(k + LANE % 8, line), ".trans");
    else LOAD_FRAGMENTS(fragments, side + SWIZZLED(line + LANE % 8, k / CHUNK), "");
}

HELPER void end_step(float sum[BANDS][WARP_N / 2], const uint stage) {
    UNROLL for (int part = 0; part < TILE_K / 16; part++) {
        uint a[BANDS][4], b[WARP_N / 16][4];
        UNROLL for (int i = 0; i < BANDS; i++)
            load_square(a[i], stage, LEFT_ACROSS, WARP_ROW + i * 16 + LANE / 8 % 2 * 8, part * 16 + LANE / 16 * 8);
        UNROLL for (int j = 0; j < WARP_N / 16; j++)
            load_square(b[j], stage + LEFT_BYTES, RIGHT_ACROSS, WARP_COLUMN + j * 16 + LANE / 16 * 8, part * 16 + LANE / 8 % 2 * 8);
        UNROLL for (int i = 0; i < BANDS; i++)
            UNROLL for (int j = 0; j < WARP_N / 8; j++)
                MULTIPLY_FRAGMENTS(sum[i] + 4 * j, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
}
