// The gradient of x, through the activation and batch norm at once. `sums` holds the gradients of the bias and scale.
// `part` is 1 / pixels, or 0 in a layer without batch norm. batch_norm.h lists the macros.
#include "batch_norm.h"

kernel void normalize_gradient(NORMALIZING, READS(gradient), READS(sums), const float part, const float least,
                               WRITES_Y, SHARES) {
    FOR_EACH_SHARE {
        LOAD_CHANNEL_CONSTANTS
        const floatv deviation = ROOT(variance) + epsilon, gain = DIVIDE(scale, MAX(deviation, SPLAT(least)));
        const floatv plain = LOAD(sums, AT(sums, 0, c)) * part * shrink * scale;
        const floatv weighted = LOAD(sums, AT(sums, 1, c)) * part * shrink * scale;
        FOR_ITS_PIXELS {
            const floatv unit = (LOAD(x, AT(x, pixel, c)) - mean) * shrink, value = unit * scale + bias;
            const floatv inner = LOAD(gradient, AT(gradient, pixel, c)) * SLOPE_AT(value);
            STORE(inner * gain - (unit * weighted + plain), AT(y, pixel, c))
        }
    }
}
