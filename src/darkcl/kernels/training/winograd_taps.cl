// The last step of Winograd's weight gradient: from a matrix of sums for each point, to one for each of the nine taps.
// `matrix` is the weights' own transform, with a row of nine for each point.
//
// Macros:
//   POINTS  How many points there are.

kernel void winograd_taps(READS(x), global const float *restrict matrix, WRITES_Y, const int channels,
                          const int filters) {
    FOR_EACH(c, channels, once, 1, filter, filters, 1) {
        float taps[9];
        UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] = 0.0f;
        UNROLL for (int point = 0; point < POINTS; point++) {
            const float sum = LOAD(x, AT(x, point * channels + c + once, filter));
            UNROLL for (int tap = 0; tap < 9; tap++) taps[tap] = sum * matrix[point * 9 + tap] + taps[tap];
        }
        UNROLL for (int tap = 0; tap < 9; tap++) STORE(taps[tap], AT(y, tap * channels + c, filter))
    }
}
