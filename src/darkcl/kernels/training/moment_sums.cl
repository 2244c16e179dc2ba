// Each share's sums of values and of squares. They are taken about the first pixel, so that a large mean does no harm.
#include "shares.h"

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
