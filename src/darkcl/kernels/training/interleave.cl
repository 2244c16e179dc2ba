// Depth to space: each input pixel's channels become a block of stride_y x stride_x output pixels. This completes the
// data gradient of a strided convolution.

kernel void interleave(READS(x), WRITES_Y, const int in_h, const int in_w, const int stride_y, const int stride_x,
                       const int out_h, const int out_w, const int rows, const int channels) {
    FOR_EACH(row, rows, column, out_w, c, channels, WIDTH) {
        const int n = row / out_h, line = row - n * out_h, in_y = line / stride_y, in_x = column / stride_x;
        const int phase = (line - in_y * stride_y) * stride_x + column - in_x * stride_x;
        STORE(LOAD(x, AT(x, (n * in_h + in_y) * in_w + in_x, phase * channels + c)), AT(y, row * out_w + column, c))
    }
}
