// One pass of nrm2, asum or iamax. Each of `items` work-items folds `share` values into a tally; the first pass reads
// the vector, the others the tallies of the pass before, and the one with a single item writes the answer.
#include "blas.h"

// For NORM, the sum of squares is size * size * squares, which neither overflows nor underflows.
typedef struct {
    TERM size, squares;
    int index;
} Tally;

HELPER TERM squared_ratio(const TERM part, const TERM whole) {
    const TERM ratio = part == whole ? (TERM)1 : part / whole;
    return ratio * ratio;
}

HELPER void join(Tally *tally, const TERM size, const TERM squares, const int index) {
#if KIND == NORM
    const TERM larger = MAX(tally->size, size);
    tally->squares = tally->squares * squared_ratio(tally->size, larger) + squares * squared_ratio(size, larger);
    tally->size = larger;
#elif KIND == SUM
    // Kahan's summation, with `squares` holding what rounding has lost.
    const TERM wanted = size - tally->squares, total = tally->size + wanted;
    tally->squares = total - total == (TERM)0 ? (total - tally->size) - wanted : (TERM)0;
    tally->size = total;
#else
    const bool wins = size > tally->size || (size == tally->size && index < tally->index);
    tally->size = wins ? size : tally->size;
    tally->index = wins ? index : tally->index;
#endif
}

kernel void fold(MATRIX(x), const int first_pass, const int count, const int items, const int share,
                 const int item_step, const int value_step, global TERM *tallies, global int *indices, const int from,
                 const int to, global c_type *c) {
    if (ITEM >= items) return;
    Tally tally;
    tally.size = tally.squares = (TERM)0, tally.index = 0;
    for (int turn = 0, i = ITEM * item_step; turn < share && i < count; turn++, i += value_step) {
        if (first_pass) {
            const number value = ABSOLUTE(GET(x, INDEX(x, 0, 0, i)));
#if COMPLEX && KIND == NORM
            join(&tally, value.x, (TERM)1, i);
            join(&tally, value.y, (TERM)1, i);
#elif COMPLEX
            join(&tally, value.x + value.y, (TERM)1, i);
#else
            join(&tally, value, (TERM)1, i);
#endif
        } else {
            join(&tally, tallies[2 * (from + i)], tallies[2 * (from + i) + 1], indices[from + i]);
        }
    }
    if (items > 1) {
        tallies[2 * (to + ITEM)] = tally.size;
        tallies[2 * (to + ITEM) + 1] = tally.squares;
        indices[to + ITEM] = tally.index;
        return;
    }
#if KIND == NORM
    PASTE(store_one_, c_type)(tally.size * SQRT(tally.squares), c);
#elif KIND == SUM
    PASTE(store_one_, c_type)(tally.size, c);
#else
    *c = tally.index;
#endif
}
