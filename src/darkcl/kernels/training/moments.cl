// Each channel's mean and unbiased variance, from the partial sums of moment_sums.cl.

kernel void moments(READS(x), READS(sums), WRITES_Y, const int layers, const int pixels, const int channels) {
    FOR_EACH(c, channels, once, 1, lane, 1, 1) {
        float sum = 0.0f, squares = 0.0f;
        _Pragma("unroll 8") for (int layer = once + lane; layer < layers; layer++) {
            sum += LOAD(sums, AT(sums, 2 * layer, c));
            squares += LOAD(sums, AT(sums, 2 * layer + 1, c));
        }
        const float mean = sum / (float)pixels, spread = squares - sum * mean;
        STORE(LOAD(x, AT(x, 0, c)) + mean, AT(y, 0, c))
        STORE(MAX(spread, 0.0f) / (float)MAX(pixels - 1, 1), AT(y, 1, c))
    }
}
