// Batch norm's forward pass, with the bias and the activation. batch_norm.h lists the macros. The kernel cannot be
// called `normalize`, which is an OpenCL built-in.
#include "batch_norm.h"

kernel void normalize_batch(NORMALIZING, WRITES_Y, SHARES) {
    FOR_EACH_SHARE {
        LOAD_CHANNEL_CONSTANTS
        FOR_ITS_PIXELS {
            const floatv unit = (LOAD(x, AT(x, pixel, c)) - mean) * shrink, value = unit * scale + bias;
            STORE(ACTIVATED(value), AT(y, pixel, c))
        }
    }
}
