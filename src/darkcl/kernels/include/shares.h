// Batch norm's kernels. A work-item keeps one vector of channels and takes a share of the pixels, so it prepares the
// channels' constants once. On a CPU its pixels are neighbours; on a GPU, its neighbours' pixels are.

#define SHARES const int pixels, const int channels, const int shares, const int run

#define FOR_EACH_SHARE FOR_EACH(share, shares, once, 1, c, channels, WIDTH)
#if ROW_PER_ITEM
#define FOR_ITS_PIXELS for (int pixel = share * run + once; pixel < MIN(pixels, share * run + run); pixel++)
#else
#define FOR_ITS_PIXELS                                  \
    const int turns = (pixels - share - 1) / shares + 1; \
    PIXEL_LOOP for (int turn = 0, pixel = share + once; turn < turns; turn++, pixel += shares)
#endif

#define NORMALIZING READS(x), READS(moments), READS(affine), const float epsilon, const float slope

#define LOAD_CHANNEL_CONSTANTS                                                              \
    const floatv mean = LOAD(moments, AT(moments, 0, c)), variance = LOAD(moments, AT(moments, 1, c)); \
    const floatv bias = LOAD(affine, AT(affine, 0, c)), scale = LOAD(affine, AT(affine, 1, c));        \
    const floatv shrink = 1.0f / SQRT(variance + epsilon);

// Backward, `formula` is the activation's derivative.
#if RECTIFIER
#define ACTIVATED(v) MAX(v, v * slope)
#define SLOPE_AT(v) (v > SPLAT(0.0f) ? SPLAT(1.0f) : SPLAT(slope))
#else
#define ACTIVATED(v) formula(&v)
#define SLOPE_AT(v) formula(&v)
#endif
