// Rearranges weights into the layout that a convolution kernel reads. The table holds each output's source index plus
// 1, or 0 for padding.

kernel void repack(READS(weights), global const int *restrict table, WRITES_Y, const int size, const int rows,
                   const int run) {
    FOR_EACH(row, rows, column, run, lane, 1, 1) {
        const int at = row * run + column + lane, from = table[MIN(at, size - 1)];
        const float weight = weights[weights_offset + MAX(from, 1) - 1];
        if (at < size) STORE(from > 0 ? weight : 0.0f, y_offset + at)
    }
}
