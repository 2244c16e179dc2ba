// Lays weights out as a convolution wants them. The table counts from 1, and 0 gives a zero.

kernel void repack(READS(weights), global const int *restrict table, WRITES_Y, const int size, const int rows,
                   const int run) {
    FOR_EACH(row, rows, column, run, lane, 1, 1) {
        const int at = row * run + column + lane, from = table[MIN(at, size - 1)];
        const float weight = weights[weights_offset + MAX(from, 1) - 1];
        if (at < size) STORE(from > 0 ? weight : 0.0f, y_offset + at)
    }
}
