// Copies x into a larger picture with a border of zeros, and pads each pixel's channels with zeros too. It prepares
// tensors for videocore.cl. A work-item writes one row, so it needs no division.
//
// `row_starts` holds where each row of y begins in x, or -1 for a row of the border.
//
// Macros:
//   GATHER  1 to load a vector's four channels one by one, since they may not be neighbours or not all be there.

#define CHANNEL(i) LOAD_ONE(x, pixel + MIN(c + (i), channels - 1) * x_channel)

kernel void pad(READS(x), const int x_pixel, const int x_channel, global const int *restrict row_starts, WRITES_Y,
                const int in_w, const int channels, const int pad_x, const int row_length, const int rows) {
    if (ITEM >= rows) return;
    const int start = row_starts[ITEM], end = y_offset + (ITEM + 1) * row_length;
    int to = end - row_length, column = -pad_x, c = 0;
    ROLLED do {
        const int in_x = CLAMP(column, 0, in_w - 1), pixel = x_offset + MAX(start, 0) + in_x * x_pixel;
        const int present = ((start >= 0) & (in_x == column)) ? channels - c : 0;
#if GATHER
        const floatv value = (float4)(CHANNEL(0), CHANNEL(1), CHANNEL(2), CHANNEL(3));
        STORE((int4)(0, 1, 2, 3) < present ? value : SPLAT(0.0f), to)
#else
        const floatv value = LOAD(x, pixel + MIN(c, channels - WIDTH));
        STORE(present > 0 ? value : SPLAT(0.0f), to)
#endif
        const int pixel_done = c + WIDTH == y_pitch;
        c = pixel_done ? 0 : c + WIDTH;
        column += pixel_done;
        to += WIDTH;
    } while (to != end);
}
