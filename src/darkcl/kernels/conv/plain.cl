// The baseline convolution: one sum for each output value, with no vectors, barriers or local memory. Where a driver
// limits a loop's length, the channels are cut into `splits` parts, and add_splits.cl adds those up.
//
// Macros: none of its own.
#include "epilogue.h"
#include "window.h"

kernel void plain(READS(x), const int x_pixel, const int x_channel, const int x_picture,
                  global const float *restrict weights, WINDOW, const int splits, const int per_split, EPILOGUE) {
    FOR_EACH(row, splits * (pixels / out_w), column, out_w, filter, filters, 1) {
        const int split = row / (pixels / out_w), out_row = row - split * (pixels / out_w), n = out_row / out_h;
        const int top = (out_row - n * out_h) * stride_y - pad_y, left = column * stride_x - pad_x;
        const int first = split * per_split, count = MIN(per_split, channels - first);
        const int origin = x_offset + n * x_picture + (filter / group_filters * channels + first) * x_channel;
        float sum = 0.0f;
#ifdef VIDEOCORE  // Its compiler gets the nested loops wrong. See videocore.h.
        int in_y = top, kx = 0, c = 0, weight = first * filters + filter, remaining = size_y * size_x * count;
        ROLLED do {
            const int in_x = left + kx * dilation, pixel = CLAMP(in_y, 0, in_h - 1) * in_w + CLAMP(in_x, 0, in_w - 1);
            const float product = LOAD(x, origin + pixel * x_pixel + c * x_channel) * weights[weight];
            sum += (WITHIN(in_y, in_h) & WITHIN(in_x, in_w)) ? product : 0.0f;
            const int tap_done = c + 1 == count, row_done = tap_done & (kx + 1 == size_x);
            weight += tap_done ? (channels - count + 1) * filters : filters;
            c = tap_done ? 0 : c + 1;
            kx = row_done ? 0 : kx + tap_done;
            in_y += row_done ? dilation : 0;
        } while (--remaining != 0);
#else
        for (int tap = 0; tap < size_y * size_x; tap++) {
            const int in_y = top + tap / size_x * dilation, in_x = left + tap % size_x * dilation;
            const int from = origin + (CLAMP(in_y, 0, in_h - 1) * in_w + CLAMP(in_x, 0, in_w - 1)) * x_pixel;
            const int weight = (tap * channels + first) * filters + filter;
            float part = 0.0f;
            for (int c = 0; c < count; c++) part += LOAD(x, from + c * x_channel) * weights[weight + c * filters];
            sum += WITHIN(in_y, in_h) && WITHIN(in_x, in_w) ? part : 0.0f;
        }
#endif
        FINISH(sum, row * out_w + column, filter);
    }
}
