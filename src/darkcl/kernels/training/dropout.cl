// Dropout. A hash of each value's position and its picture's seed decides whether it is dropped, so the backward pass
// needs no stored mask, and the result does not depend on which rank has the picture.

HELPER uint mixed(uint bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}

kernel void dropout(READS(x), READS(seed), WRITES_Y, const int salt, const int threshold, const float gain,
                    const int rows, const int height, const int columns, const int channels) {
    FOR_EACH(row, rows, column, columns, c, channels, 1) {
        const int picture = row / height, pixel = row * columns + column;
        const uint key = mixed((uint)LOAD(seed, AT(seed, picture, 0)) + ((uint)salt << 24));
        const uint bits = mixed(mixed((uint)((pixel - picture * height * columns) * channels + c)) ^ key);
        const float value = LOAD(x, AT(x, pixel, c));
        STORE((int)(bits >> 8) < threshold ? 0.0f : value * gain, AT(y, pixel, c))
    }
}
