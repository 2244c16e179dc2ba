// y = formula(inputs) at every position. source.py generates formula() from the op's expression.
//
// Macros:
//   t_shared_by_channels  1 if input t (x0, x1, ...) has one channel, which is broadcast to every lane.
#include "operands.h"

#define FETCH(i, t)                                                                    \
    values[i] = t##_shared_by_channels ? SPLAT(LOAD_ONE(t, STRIDED_AT(t, n, in_row, column, 0))) \
                                       : LOAD(t, STRIDED_AT(t, n, in_row, column, c));

kernel void pointwise(OPERANDS, WRITES_Y, const int y_picture, const int y_row, const int y_column,
                      const int y_channel, const int rows, const int h, const int w, const int channels) {
    FOR_EACH(row, rows, column, w, c, channels, WIDTH) {
        const int n = row / h, in_row = row - n * h;
        floatv values[INPUTS];
        EACH_OPERAND(FETCH)
        STORE(formula(values), STRIDED_AT(y, n, in_row, column, c))
    }
}
