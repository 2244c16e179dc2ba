// Max or average pooling. Taps outside the picture are left out of the result.
//
// Macros:
//   MEAN            1 for the average, 0 for the maximum.
//   SIZE_Y, SIZE_X  The window's size: constants for small square windows, and otherwise the arguments.
//   WINDOW_LOOP     UNROLL where they are constants, and otherwise empty.

kernel void pool(READS(x), WRITES_Y, const int in_h, const int in_w, const int channels, const int size_y,
                 const int size_x, const int stride_y, const int stride_x, const int pad_y, const int pad_x,
                 const int out_h, const int out_w, const int rows) {
    FOR_EACH(row, rows, column, out_w, c, channels, WIDTH) {
        const int n = row / out_h;
        const int top = (row - n * out_h) * stride_y - pad_y, left = column * stride_x - pad_x;
        const int high = MIN(top + SIZE_Y, in_h) - MAX(top, 0), wide = MIN(left + SIZE_X, in_w) - MAX(left, 0);
        const floatv nothing = SPLAT(MEAN ? 0.0f : -FLT_MAX);
        floatv result = nothing;
        WINDOW_LOOP for (int ky = 0; ky < SIZE_Y; ky++) {
            WINDOW_LOOP for (int kx = 0; kx < SIZE_X; kx++) {
                const int in_y = CLAMP(top + ky, 0, in_h - 1), in_x = CLAMP(left + kx, 0, in_w - 1);
                const floatv value = LOAD(x, AT(x, (n * in_h + in_y) * in_w + in_x, c));
#if MEAN
                result += in_y == top + ky && in_x == left + kx ? value : nothing;
#else
                result = MAX(result, value);  // A clamped tap reads a pixel that is in the window anyway.
#endif
            }
        }
        if (MEAN) result *= 1.0f / (float)MAX(high * wide, 1);
        STORE(high > 0 && wide > 0 ? result : nothing, AT(y, row * out_w + column, c))
    }
}
