// Nearest-neighbour upsampling: repeats each pixel `factor` times down and across. The kernel cannot be called
// `upsample`, which is an OpenCL built-in.
//
// Macros: none of its own.

kernel void enlarge(READS(x), WRITES_Y, const int factor, const int rows, const int out_w, const int channels) {
    FOR_EACH(row, rows, column, out_w, c, channels, WIDTH) {
        const int pixel = row / factor * (out_w / factor) + column / factor;
        STORE(LOAD(x, AT(x, pixel, c)), AT(y, row * out_w + column, c))
    }
}
