// Partial sums for the gradients of batch norm's bias and scale, one pair for each share of the pixels. The
// activation's input is recomputed from x rather than stored. batch_norm.h lists the macros.
#include "batch_norm.h"

kernel void affine_sums(NORMALIZING, READS(gradient), WRITES_Y, SHARES) {
    FOR_EACH_SHARE {
        LOAD_CHANNEL_CONSTANTS
        floatv plain = SPLAT(0.0f), weighted = SPLAT(0.0f);
        FOR_ITS_PIXELS {
            const floatv unit = (LOAD(x, AT(x, pixel, c)) - mean) * shrink, value = unit * scale + bias;
            const floatv inner = LOAD(gradient, AT(gradient, pixel, c)) * SLOPE_AT(value);
            plain += inner;
            weighted = inner * unit + weighted;
        }
        STORE(plain, AT(y, 2 * share, c))
        STORE(epsilon > 0.0f ? weighted : SPLAT(0.0f), AT(y, 2 * share + 1, c))
    }
}
