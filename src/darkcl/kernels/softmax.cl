// The second pass of softmax: divides each value's exponential by the total from softmax_totals.cl. A run is a range of
// channels that is normalised together, and a channel whose run is -1 is copied unchanged.
//
// Macros: none of its own.

kernel void softmax(READS(x), global const int *restrict run_of, global const float *restrict totals, WRITES_Y,
                    const float sharpness, const int pixels, const int runs, const int channels) {
    FOR_EACH(pixel, pixels, once, 1, c, channels, 1) {
        const int run = run_of[c], at = 2 * (pixel * runs + MAX(run, 0));
        const float value = LOAD(x, AT(x, pixel + once, c));
        const float probability = clamped_exp((value - totals[at]) * sharpness) / totals[at + 1];
        STORE(run < 0 ? value : probability, AT(y, pixel, c))
    }
}
