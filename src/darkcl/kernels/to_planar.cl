// y = formula(inputs), written in Darknet's planar order. Neighbouring work-items take neighbouring pixels, so that
// the writes are contiguous, and each reads a whole vector of channels.
#include "operands.h"

#define FETCH(i, t) LOAD_SOME(values[i], t, STRIDED_AT(t, n, 0, pixel, c), channels - c)

kernel void to_planar(OPERANDS, WRITES_Y, const int rows, const int vectors, const int area, const int channels) {
    FOR_EACH(row, rows, pixel, area, once, 1, 1) {
        const int n = row / vectors, c = (row - n * vectors) * WIDTH + once;
        floatv values[INPUTS];
        EACH_OPERAND(FETCH)
        const floatv result = formula(values);
        STORE_LANES(result, (n * channels + c) * area + pixel, channels - c, area)
    }
}
