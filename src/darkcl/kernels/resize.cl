// Bilinear resizing, from bytes to planar floats in 0..1. For each output row and column, the host has worked out two
// source offsets and two weights in Darknet's arithmetic. So one kernel stretches, letterboxes and crops.
//
// `taps` holds that table, and then the pictures' bytes. A negative offset gives the letterbox's grey.
//
// Macros:
//   CHANNELS  The pictures' channels.

kernel void resize(global const int *restrict taps, WRITES_Y, const int rows, const int h, const int w) {
    global const uchar *bytes = (global const uchar *)taps;
    FOR_EACH(row, rows, column, w, once, 1, 1) {
        const int n = row / h, in_row = row - n * h;
        const int4 down = VLOAD(int, 4, taps + 4 * (n * (h + w) + in_row));
        const int4 across = VLOAD(int, 4, taps + 4 * (n * (h + w) + h + column));
        const int upper = MAX(down.x, 0), left = MAX(across.x, 0);
        UNROLL for (int c = 0; c < CHANNELS; c++) {
            const float above = as_float(across.z) * (float)bytes[upper + left + c] +
                                as_float(across.w) * (float)bytes[upper + across.y + c];
            const float below = as_float(across.z) * (float)bytes[down.y + left + c] +
                                as_float(across.w) * (float)bytes[down.y + across.y + c];
            const float value = (as_float(down.z) * above + as_float(down.w) * below) * (1.0f / 255.0f);
            STORE((down.x | across.x) < 0 ? 0.5f : value, ((n * CHANNELS + c) * h + in_row) * w + column + once)
        }
    }
}
