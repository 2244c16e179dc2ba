// The first pass of softmax: for each pixel and each run of channels, the largest value and the sum of exp((value -
// largest) * sharpness). One loop finds both, by rescaling the sum whenever the largest value grows.
//
// Macros: none of its own.

HELPER void add_value(const float value, const float sharpness, float *largest, float *total) {
    const float smaller = clamped_exp(-ABSOLUTE(value - *largest) * sharpness);
    *total = value > *largest ? *total * smaller + 1.0f : *total + smaller;
    *largest = MAX(*largest, value);
}

kernel void softmax_totals(READS(x), global const int *restrict bounds, global float *restrict totals,
                           const float sharpness, const int pixels, const int runs) {
    FOR_EACH(pixel, pixels, run, runs, once, 1, 1) {
        const int start = AT(x, pixel, bounds[2 * run + once]), length = bounds[2 * run + 1];
        float largest = LOAD(x, start), total = 1.0f;
#ifdef VIDEOCORE  // Its compiler may get a loop wrong that can be skipped, so the first value takes a turn too.
        total = 0.0f;
        int i = 0;
        ROLLED do add_value(LOAD(x, start + i), sharpness, &largest, &total);
        while (++i != length);
#else
        for (int i = 1; i < length; i++) add_value(LOAD(x, start + i), sharpness, &largest, &total);
#endif
        totals[2 * (pixel * runs + run)] = largest;
        totals[2 * (pixel * runs + run) + 1] = total;
    }
}
