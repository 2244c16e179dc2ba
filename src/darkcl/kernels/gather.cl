// Copies each output value from the input pixel and channel that two tables give for it. A negative pixel gives zero.
//
// Macros: none of its own.

kernel void gather(READS(x), global const int *restrict from_pixel, global const int *restrict from_channel, WRITES_Y,
                   const int y_picture, const int y_pixel, const int y_channel, const int in_area, const int rows,
                   const int out_h, const int out_w, const int channels) {
    FOR_EACH(row, rows, column, out_w, c, channels, 1) {
        const int n = row / out_h, pixel = (row - n * out_h) * out_w + column;
        const int source = from_pixel[pixel * channels + c];
        const float value = LOAD(x, AT(x, n * in_area + MAX(source, 0), from_channel[pixel * channels + c]));
        STORE(source < 0 ? 0.0f : value, y_offset + n * y_picture + pixel * y_pixel + c * y_channel)
    }
}
