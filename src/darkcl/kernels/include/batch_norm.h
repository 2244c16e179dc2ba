// What the batch norm kernels have in common. A work-item takes one vector of channels over a share of the pixels, so
// it loads the channels' constants once. On a CPU a share is `run` consecutive pixels. On a GPU it is every `shares`-th
// pixel, so that neighbouring work-items read neighbouring memory.
//
// Macros:
//   RECTIFIER               1 if the activation is max(v, slope * v). Otherwise it is formula(). Set by Python.
//   PIXEL_LOOP              The unrolling pragma for a GPU's loop over its pixels. Set by Python.
//   SHARES                  Declares the parameters that divide the work.
//   NORMALIZING             Declares the input, its mean and variance (`moments`), and the bias and scale (`affine`).
//   FOR_EACH_SHARE          Declares `share` and `c`.
//   FOR_ITS_PIXELS          Loops `pixel` over that share.
//   LOAD_CHANNEL_CONSTANTS  Declares mean, variance, bias, scale, and `shrink`, which is 1 / the standard deviation.
//   ROOT                    The square root.
//   ACTIVATED(v), SLOPE_AT(v)
//                           The activation, and its derivative.

#define SHARES const int pixels, const int channels, const int shares, const int run

#define FOR_EACH_SHARE FOR_EACH(share, shares, once, 1, c, channels, WIDTH)
#if ROW_PER_ITEM
#define FOR_ITS_PIXELS for (int pixel = share * run + once; pixel < MIN(pixels, share * run + run); pixel++)
#else
#define FOR_ITS_PIXELS                                  \
    const int turns = (pixels - share - 1) / shares + 1; \
    PIXEL_LOOP for (int turn = 0, pixel = share + once; turn < turns; turn++, pixel += shares)
#endif

// A work-item has so few pixels that exact roots and quotients of its constants would take much of its time.
#if ROUGH_MATHS
#define ROOT native_sqrt
#else
#define ROOT SQRT
#endif

#define NORMALIZING READS(x), READS(moments), READS(affine), const float epsilon, const float slope

#define LOAD_CHANNEL_CONSTANTS                                                              \
    const floatv mean = LOAD(moments, AT(moments, 0, c)), variance = LOAD(moments, AT(moments, 1, c)); \
    const floatv bias = LOAD(affine, AT(affine, 0, c)), scale = LOAD(affine, AT(affine, 1, c));        \
    const floatv shrink = DIVIDE(SPLAT(1.0f), ROOT(variance + epsilon));

// In the backward kernels, Python generates the activation's derivative as formula().
#if RECTIFIER
#define ACTIVATED(v) MAX(v, v * slope)
#define SLOPE_AT(v) (v > SPLAT(0.0f) ? SPLAT(1.0f) : SPLAT(slope))
#else
#define ACTIVATED(v) formula(&v)
#define SLOPE_AT(v) formula(&v)
#endif
