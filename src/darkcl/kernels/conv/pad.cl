// Copies x into a larger picture with a border of zeros, and pads each pixel's channels with zeros too. It prepares the
// input of videocore.cl.
//
// Macros: none of its own.

kernel void pad(READS(x), const int x_pixel, const int x_channel, const int x_picture, WRITES_Y, const int in_h,
                const int in_w, const int channels, const int pad_y, const int pad_x, const int padded_h,
                const int padded_w, const int rows) {
    FOR_EACH(row, rows, column, padded_w, c, y_pitch, WIDTH) {
        const int n = row / padded_h, wanted_y = row - n * padded_h - pad_y, wanted_x = column - pad_x;
        const int in_y = CLAMP(wanted_y, 0, in_h - 1), in_x = CLAMP(wanted_x, 0, in_w - 1);
        const int at = x_offset + n * x_picture + (in_y * in_w + in_x) * x_pixel + MIN(c, channels - 1) * x_channel;
        const floatv value = LOAD(x, at);
        STORE(in_y == wanted_y && in_x == wanted_x && c < channels ? value : SPLAT(0.0f), AT(y, row * padded_w + column, c))
    }
}
