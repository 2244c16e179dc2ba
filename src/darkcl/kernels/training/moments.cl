// Each channel's mean and unbiased variance, from the partial sums of moment_sums.cl.
//
// Macros:
//   AT_ONCE  As in add_layers.cl.

kernel void moments(READS(x), READS(sums), WRITES_Y, const int layers, const int pixels, const int channels) {
    FOR_EACH(c, channels, once, 1, lane, 1, 1) {
        float sum = 0.0f, squares = 0.0f;
        for (int done = once + lane; done < layers; done += AT_ONCE) {
            UNROLL for (int i = 0; i < AT_ONCE; i++) {
                const int layer = MIN(done + i, layers - 1);
                const float plain = LOAD(sums, AT(sums, 2 * layer, c)), squared = LOAD(sums, AT(sums, 2 * layer + 1, c));
                sum += done + i < layers ? plain : 0.0f;
                squares += done + i < layers ? squared : 0.0f;
            }
        }
        const float mean = sum / (float)pixels, spread = squares - sum * mean;
        STORE(LOAD(x, AT(x, 0, c)) + mean, AT(y, 0, c))
        STORE(MAX(spread, 0.0f) / (float)MAX(pixels - 1, 1), AT(y, 1, c))
    }
}
