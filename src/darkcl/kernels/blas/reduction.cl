// One pass of nrm2, asum or iamax. Each of `items` work-items reduces `per_item` values to a partial result. The first
// pass reads the vector, later ones read the pass before, and the last has one work-item, which writes the answer.
//
// Macros:
//   KIND                Which reduction this is.
//   NORM, SUM, LARGEST  The values of KIND, for nrm2, asum and iamax.
//   FIRST_PASS, MORE_PASSES
//                       Which pass this is. Python makes them constants for the Raspberry Pi: see videocore.h.
#include "blas.h"

#ifndef FIRST_PASS
#define FIRST_PASS first_pass
#define MORE_PASSES items > 1
#endif

// `size` is the sum so far for SUM, and otherwise the largest magnitude. For NORM, the sum of squares is size * size *
// squares, a form that neither overflows nor underflows.
typedef struct {
    TERM size, squares;
    int index;
} Partial;

HELPER TERM squared_ratio(const TERM part, const TERM whole) {
    const TERM ratio = part == whole ? (TERM)1 : part / whole;
    return ratio * ratio;
}

HELPER void combine(Partial *partial, const TERM size, const TERM squares, const int index) {
#if KIND == NORM
    const TERM larger = MAX(partial->size, size);
    partial->squares = partial->squares * squared_ratio(partial->size, larger) + squares * squared_ratio(size, larger);
    partial->size = larger;
#elif KIND == SUM
    // Kahan's summation, with `squares` holding what rounding has lost.
    const TERM wanted = size - partial->squares, total = partial->size + wanted;
    partial->squares = total - total == (TERM)0 ? (total - partial->size) - wanted : (TERM)0;
    partial->size = total;
#else
    const bool wins = size > partial->size || (size == partial->size && index < partial->index);
    partial->size = wins ? size : partial->size;
    partial->index = wins ? index : partial->index;
#endif
}

kernel void reduction(MATRIX(x), const int first_pass, const int count, const int items, const int per_item,
                 const int item_step, const int value_step, global TERM *partials, global int *indices, const int from,
                 const int to, global c_type *c) {
    if (ITEM >= items) return;
    Partial partial;
    partial.size = partial.squares = (TERM)0, partial.index = 0;
    for (int turn = 0, i = ITEM * item_step; turn < per_item && i < count; turn++, i += value_step) {
        if (FIRST_PASS) {
            const number value = ABSOLUTE(GET(x, INDEX(x, 0, 0, i)));
#if COMPLEX && KIND == NORM
            combine(&partial, value.x, (TERM)1, i);
            combine(&partial, value.y, (TERM)1, i);
#elif COMPLEX
            combine(&partial, value.x + value.y, (TERM)1, i);
#else
            combine(&partial, value, (TERM)1, i);
#endif
        } else {
            combine(&partial, partials[2 * (from + i)], partials[2 * (from + i) + 1], indices[from + i]);
        }
    }
    if (MORE_PASSES) {
        partials[2 * (to + ITEM)] = partial.size;
        partials[2 * (to + ITEM) + 1] = partial.squares;
        indices[to + ITEM] = partial.index;
        return;
    }
#if KIND == NORM
    PASTE(store_one_, c_type)(partial.size * SQRT(partial.squares), c);
#elif KIND == SUM
    PASTE(store_one_, c_type)(partial.size, c);
#else
    *c = partial.index;
#endif
}
