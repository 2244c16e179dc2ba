// Finishes a convolution whose depth (the terms of each output's sum) was split among work-items. It adds the `splits`
// partial sums of each output in a fixed order, and applies the epilogue.
//
// Macros: none of its own.
#include "epilogue.h"

kernel void add_splits(READS(x), const int splits, const int pixels, EPILOGUE) {
    FOR_EACH(pixel, pixels, once, 1, c, filters, WIDTH) {
        floatv sum = SPLAT(0.0f);
        for (int split = 0; split < splits; split++) sum += LOAD(x, AT(x, split * pixels + pixel + once, c));
        FINISH(sum, pixel, c);
    }
}
