// strided.cl for the Raspberry Pi. A work-item computes one value, in loops with no branch inside.
//
// Macros: none of its own.
#include "strided.h"

#define ADD_OFFSET(i, t) at[i] += t##_offset;
#define FETCH(i, t) values[i] = t[at[i] + ((i) == 0 ? shift : 0)];
#define SHIFT(i, t) + TABLE(INDEX_STEP, i) * in_range(as_int(t[at[i]]), TABLE(INDEX_LIMIT, i), &wrong)

kernel void strided_single(EACH_INPUT(PARAMETER) WRITES_Y, global int *out_of_range, global const int *restrict table,
                           const int loops, const int items, const int depth, const int run, const int neutral) {
    if (ITEM >= items) return;
    int at[LENGTH], rest = ITEM, loop = FIRST_LOOP, wrong = 0;
    UNROLL for (int i = 0; i < LENGTH; i++) at[i] = TABLE(START, i);
    EACH_INPUT(ADD_OFFSET)
    at[Y] += y_offset;
    ROLLED do {
        const int outer = quotient(rest, TABLE(loop, LENGTH)), index = rest - outer * TABLE(loop, LENGTH);
        UNROLL for (int i = 0; i < LENGTH; i++) at[i] += index * TABLE(loop, i);
        rest = outer;
    } while (++loop != FIRST_LOOP + loops);

    float values[INPUTS + 1];
    values[Y] = as_float(neutral);
    int remaining = REDUCES ? MIN(run, depth - at[FIRST_DEPTH]) : 1;
    ROLLED do {
        const int shift = 0 EACH_INDEX(SHIFT);
        EACH_INPUT(FETCH)
        values[Y] = formula(values);
        UNROLL for (int i = 0; i < INPUTS; i++) at[i] += TABLE(DEPTH_STEP, i);
    } while (--remaining != 0);
    y[at[Y]] = values[Y];
    if (wrong | (CHECKED & (as_int(values[Y]) == INT_MAX))) *out_of_range = 1;
}
