// Partial sums of values and of their squares, one pair for each share of the pixels. The first pixel's value is
// subtracted first, so that a large mean costs no precision. batch_norm.h lists the macros.
#include "batch_norm.h"

kernel void moment_sums(READS(x), WRITES_Y, SHARES) {
    FOR_EACH_SHARE {
        const floatv origin = LOAD(x, AT(x, 0, c));
        floatv sum = SPLAT(0.0f), squares = SPLAT(0.0f);
        FOR_ITS_PIXELS {
            const floatv value = LOAD(x, AT(x, pixel, c)) - origin;
            sum += value;
            squares = value * value + squares;
        }
        STORE(sum, AT(y, 2 * share, c))
        STORE(squares, AT(y, 2 * share + 1, c))
    }
}
