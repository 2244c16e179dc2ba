// Winograd's transform of 3x3 filters, in the layout that its kernel reads. The table holds `size` source indices for
// each of the nine taps, as in repack.cl, and y gets `size` values for each of the transform's `points`.

kernel void repack_winograd(READS(weights), global const int *restrict table, global const float *restrict matrix,
                            WRITES_Y, const int points, const int size, const int rows, const int run) {
    FOR_EACH(row, rows, once, 1, c, run, WIDTH) {
        const int at = row * run + c + once;
        floatv taps[9];
        UNROLL for (int tap = 0; tap < 9; tap++) {
            float lanes[WIDTH];
            ROLLED for (int lane = 0; lane < WIDTH; lane++) {
                const int from = table[tap * size + at + lane];
                const float weight = weights[weights_offset + MAX(from, 1) - 1];
                lanes[lane] = from > 0 ? weight : 0.0f;
            }
            taps[tap] = load_float(lanes);
        }
        for (int point = 0; point < points; point++) {
            floatv sum = SPLAT(0.0f);
            UNROLL for (int tap = 0; tap < 9; tap++) sum = taps[tap] * matrix[point * 9 + tap] + sum;
            STORE(sum, y_offset + point * size + at)
        }
    }
}
