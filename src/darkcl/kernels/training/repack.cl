// Rearranges weights into the layout that a convolution kernel reads. The table holds each output's source index plus
// 1, or 0 for padding.

kernel void repack(READS(weights), global const int *restrict table, WRITES_Y, const int size, const int rows,
                   const int run) {
    FOR_EACH(row, rows, column, run / WIDTH, once, 1, 1) {
        const int at = row * run + column * WIDTH + once;
        float lanes[WIDTH];
        UNROLL for (int lane = 0; lane < WIDTH; lane++) {
            const int from = table[MIN(at, size - WIDTH) + lane];
            const float weight = weights[weights_offset + MAX(from, 1) - 1];
            lanes[lane] = from > 0 ? weight : 0.0f;
        }
        if (at < size) STORE(load_float(lanes), y_offset + at)
    }
}
