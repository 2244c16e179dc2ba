// A value is dropped by a hash of its place and the seed, so the backward pass finds the same ones with no mask.

HELPER uint mixed(uint bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}

kernel void dropout(READS(x), READS(seed), WRITES_Y, const int salt, const int threshold, const float gain,
                    const int rows, const int columns, const int channels) {
    const uint key = mixed((uint)LOAD(seed, seed_offset) + ((uint)salt << 24));
    FOR_EACH(row, rows, column, columns, c, channels, 1) {
        const int pixel = row * columns + column;
        const uint bits = mixed(mixed((uint)(pixel * channels + c)) ^ key);
        const float value = LOAD(x, AT(x, pixel, c));
        STORE((int)(bits >> 8) < threshold ? 0.0f : value * gain, AT(y, pixel, c))
    }
}
