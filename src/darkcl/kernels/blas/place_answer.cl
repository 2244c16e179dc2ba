// Moves the answer of reduction.cl, which lies at the start of a buffer, to any offset. An index gets `first_index`
// added to it.
//
// Macros: none of its own.
#include "stores.h"

kernel void place_answer(global const c_type *answer, const int first_index, WRITTEN(c)) {
    if (ITEM == 0) c[c_offset] = *answer + (c_type)first_index;
}
