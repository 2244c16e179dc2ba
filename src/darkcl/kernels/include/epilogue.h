// The epilogue of every convolution: add the bias, apply the activation, add the residual, and store. Python sets the
// macros from BARE to RAGGED.
//
// Macros:
//   BARE       1 to store the sums with no bias or activation.
//   RECTIFIER  1 if the activation is max(v, slope * v). Otherwise it is formula(), which source.py generates.
//   RESIDUAL   1 to add the tensor `residual`, and then apply a rectifier with `after_slope`.
//   UPSAMPLE   Each output is stored in a square of this many pixels a side.
//   POOL       2 if a 2x2 max-pool is merged in, else 1. The kernel takes the maximum before it calls FINISH.
//   RAGGED     1 if the last vector may reach past the last filter, so that only some lanes are stored.
//   INTEGER    Defined for a convolution of bytes, which takes integer_epilogue.h instead.
//   ZERO_POINT, ZERO_WORD
//              The number in x that stands for 0, as a float, and as 32 bits that are filled with it.
//   EPILOGUE   Declares the kernel's last parameters, which include the output y. EPILOGUE_ARGUMENTS passes them on.
//   FINISH     Applies the epilogue to one vector of sums. FINISH_SUMS is the same, except for bytes.
#ifdef INTEGER
#include "integer_epilogue.h"
#else

#define ZERO_POINT 0.0f
#define ZERO_WORD 0
#define FINISH_SUMS FINISH

#if RESIDUAL
#define RESIDUAL_PARAMETERS READS(residual), const float after_slope,
#define RESIDUAL_ARGUMENTS READ_ARGUMENTS(residual), after_slope,
#else
#define RESIDUAL_PARAMETERS
#define RESIDUAL_ARGUMENTS
#endif

#define EPILOGUE READS(bias), const float slope, RESIDUAL_PARAMETERS WRITES_Y, const int out_w, const int filters
#define EPILOGUE_ARGUMENTS READ_ARGUMENTS(bias), slope, RESIDUAL_ARGUMENTS Y_ARGUMENTS, out_w, filters

// `pixel` counts through the whole batch, and `c` is the first of the sum's WIDTH filters.
#define FINISH(sum, pixel, c) finish(sum, pixel, c, EPILOGUE_ARGUMENTS)

HELPER floatv rectify(const floatv v, const float slope) {
    const floatv scaled = v * slope;
#if PTX
    return fmax(v, scaled);  // It gives the same, in one instruction fewer.
#else
    return MAX(v, scaled);
#endif
}

HELPER floatv activate(floatv v, const int c, EPILOGUE) {
#if !BARE
    v += LOAD(bias, c);
#if RECTIFIER
    v = rectify(v, slope);
#else
    v = formula(&v);
#endif
#endif
    return v;
}

HELPER void store_output(const floatv v, const int pixel, const int c, EPILOGUE) {
    const int count = RAGGED ? filters - c : WIDTH;
#ifdef VIDEOCORE
    const int row = UPSAMPLE == 1 ? 0 : quotient(pixel, out_w);
#else
    const int row = UPSAMPLE == 1 ? 0 : pixel / out_w;
#endif
    const int corner = (pixel + row * out_w * (UPSAMPLE - 1)) * UPSAMPLE;
    UNROLL for (int copy = 0; copy < UPSAMPLE * UPSAMPLE; copy++) {
        const int at = AT(y, corner + copy / UPSAMPLE * out_w * UPSAMPLE + copy % UPSAMPLE, c);
        if (count >= WIDTH) STORE(v, at) else STORE_LANES(v, at, count, 1)
    }
}

HELPER void finish(floatv v, const int pixel, const int c, EPILOGUE) {
    v = activate(v, c, EPILOGUE_ARGUMENTS);
#if RESIDUAL
    const int count = RAGGED ? filters - c : WIDTH;
    floatv added;
    LOAD_SOME(added, residual, AT(residual, pixel, c), count)
    v = rectify(v + added, after_slope);
#endif
    store_output(v, pixel, c, EPILOGUE_ARGUMENTS);
}
#endif
