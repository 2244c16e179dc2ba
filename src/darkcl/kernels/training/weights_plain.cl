// The baseline weight gradient. A work-item sums one tap and input channel, for a vector of filters, over `run` rows of
// the output.
//
// Macros:
//   DEPTHWISE  1 if each filter has one input channel of its own, so that the input is read as vectors too.
#include "window.h"

kernel void weights_plain(READS(x), READS(gradient), WRITES_Y, WINDOW, const int out_w, const int filters,
                          const int rows, const int run) {
    FOR_EACH(row, rows, once, 1, filter, filters, WIDTH) {
        const int c = row % channels + once, tap = row / channels % (size_y * size_x);
        const int first = row / (channels * size_y * size_x) * run, end = MIN(first + run, pixels / out_w);
        const int down = tap / size_x * dilation - pad_y, across = tap % size_x * dilation - pad_x;
        const int from = across < 0 ? (stride_x - 1 - across) / stride_x : 0;
        const int to = MIN(out_w, (MAX(in_w - across, 0) + stride_x - 1) / stride_x);
        floatv total = SPLAT(0.0f);
        for (int line = first; line < end; line++) {
            const int in_y = line % out_h * stride_y + down, start = (line / out_h * in_h + in_y) * in_w + across;
            floatv sum = SPLAT(0.0f);
            for (int column = from; column < (WITHIN(in_y, in_h) ? to : 0); column++) {
                const int at = AT(x, start + column * stride_x, filter / group_filters * channels + c);
                const floatv seen = DEPTHWISE ? LOAD(x, at) : SPLAT(LOAD_ONE(x, at));
                sum = seen * LOAD(gradient, AT(gradient, line * out_w + column, filter)) + sum;
            }
            total += sum;
        }
        STORE(total, AT(y, row, filter))
    }
}
