// Batch norm, bias and activation. The name `normalize` belongs to a built-in.
#include "shares.h"

kernel void normalize_batch(NORMALIZING, WRITES_Y, SHARES) {
    FOR_EACH_SHARE {
        LOAD_CHANNEL_CONSTANTS
        FOR_ITS_PIXELS {
            const floatv unit = (LOAD(x, AT(x, pixel, c)) - mean) * shrink, value = unit * scale + bias;
            STORE(ACTIVATED(value), AT(y, pixel, c))
        }
    }
}
