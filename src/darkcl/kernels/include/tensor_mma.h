// A step of the depth from Turing on: fragments go from shared memory through registers into mma.sync.

HELPER void settle_sums(float sum[BANDS][WARP_N / 2]) {}

HELPER void begin_step(float sum[BANDS][WARP_N / 2], const uint stage) {
    TEAM_BARRIER();
}

HELPER void end_step(float sum[BANDS][WARP_N / 2], const uint stage) {
    UNROLL for (int part = 0; part < TILE_K / 16; part++) {
        const uint left = stage + SWIZZLED(WARP_ROW + LANE % 16, part * 2 + LANE / 16);
        const uint right = stage + PATCH_BYTES + SWIZZLED(WARP_COLUMN + LANE % 8 + LANE / 16 * 8, part * 2 + LANE / 8 % 2);
        uint a[BANDS][4], b[WARP_N / 16][4];
        UNROLL for (int i = 0; i < BANDS; i++) LOAD_FRAGMENTS(a[i], left + i * 16 * ROW_BYTES);
        UNROLL for (int j = 0; j < WARP_N / 16; j++) LOAD_FRAGMENTS(b[j], right + j * 16 * ROW_BYTES);
        UNROLL for (int i = 0; i < BANDS; i++)
            UNROLL for (int j = 0; j < WARP_N / 8; j++)
                MULTIPLY_FRAGMENTS(sum[i] + 4 * j, a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
}
