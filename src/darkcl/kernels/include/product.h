// What every matrix product takes. Its depth is cut into `splits` shares; if there is more than one, their sums go to
// layers of `partial`, and blend.cl finishes.
#include "result.h"

#define PRODUCT                                                                                                   \
    MATRIX(a), MATRIX(b), const int batches, const int m, const int n, const int depth, const int share,          \
    const int splits, global TERM *partial, RESULT

#define PARTIAL_INDEX(split, batch, row, column) ((((split) * batches + (batch)) * m + (row)) * n + (column))

#define DELIVER(v, split, batch, row, column)                                        \
    {                                                                                \
        if (splits > 1) put_float(v, partial, PARTIAL_INDEX(split, batch, row, column)); \
        else put_result(v, INDEX(c, batch, row, column), RESULT_ARGUMENTS);          \
    }

// The WIDTH sums from `column` on, of which those before n exist. `whole` says that c takes them as a vector.
#define DELIVER_VECTOR(v, split, batch, row, column, whole)                                             \
    if ((whole) && splits == 1 && (column) + WIDTH <= n) {                                              \
        put_results(v, INDEX(c, batch, row, column), RESULT_ARGUMENTS);                                 \
    } else {                                                                                            \
        TERM lanes[WIDTH];                                                                              \
        store_float(v, lanes);                                                                          \
        LANE_LOOP for (int lane = 0; lane < WIDTH; lane++)                                              \
            if ((column) + lane < n) DELIVER(lanes[lane], split, batch, row, (column) + lane)           \
    }
