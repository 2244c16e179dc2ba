// exp, log and sqrt. Kernels use the driver's, or those below where the driver's are wrong or slow.
//
// Macros:
//   OWN_EXP, OWN_LOG, OWN_SQRT
//                           1 to use the function below in place of the driver's. Set by Python.
//   ROUGH_MATHS             1 to use rough_maths.h, for results that are stored as halves. Set by Python.
//   EXP, LOG, SQRT, DIVIDE  Whichever function was chosen.
//   LESSER, GREATER         MIN and MAX of two floatv.
//   SPLAT(x)                A floatv with x in every lane.

#define SPLAT(x) ((floatv)(x))
#define as_floatv VECTOR_OF(as_float)
#define as_intv VECTOR_OF(as_int)

#ifndef LESSER
#define LESSER MIN
#define GREATER MAX
#endif

// e^x = 2^n * e^r with |r| <= ln(2) / 2. The conversion truncates, so no rounding mode is assumed.
HELPER floatv own_exp(const floatv x) {
    const intv biased = CONVERT(int, x * 1.44269504f + 127.5f);
    const floatv n = CONVERT(float, biased - 127);
    const floatv r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const floatv high = 0.041666795f + r * (0.008369148f + r * 0.001388889f);
    const floatv series = 1.0f + r * (1.0f + r * (0.5f + r * (0.16666505f + r * high)));
    return series * as_floatv(biased << 23);
}

// For positive x = 2^n * m with m near 1: log(m) = 2 * atanh((m - 1) / (m + 1)).
HELPER floatv own_log(const floatv x) {
    const intv n = (as_intv(x) - 0x3f3504f3) >> 23;
    const floatv m = as_floatv(as_intv(x) - n * 0x800000);
    const floatv s = (m - 1.0f) / (m + 1.0f), s2 = s * s;
    const floatv series = 2.0f + s2 * (0.66666667f + s2 * (0.4f + s2 * (0.28571429f + s2 * 0.22222222f)));
    return s * series + CONVERT(float, n) * 0.69314718f;
}

// Newton's method on 1 / sqrt(x), from a first guess made by halving the exponent.
HELPER floatv own_sqrt(const floatv x) {
    floatv r = as_floatv(0x5f375a86 - (as_intv(x) >> 1));
    UNROLL for (int step = 0; step < 3; step++) r = r * (1.5f - 0.5f * x * r * r);
    return x * r;
}

// From 2^23 up, every float is already an integer.
HELPER floatv own_floor(const floatv x) {
    const floatv near = CLAMP(x, SPLAT(-8388608.0f), SPLAT(8388608.0f));
    const floatv cut = CONVERT(float, CONVERT(int, near));
    return near != x ? x : cut > x ? cut - 1.0f : cut;
}

#if OWN_EXP
#define EXP own_exp
#elif ROUGH_MATHS
#define EXP rough_exp
#else
#define EXP exp
#endif

#if OWN_LOG
#define LOG own_log
#else
#define LOG log
#endif

#if OWN_SQRT
#define SQRT own_sqrt
#else
#define SQRT sqrt
#endif

#if ROUGH_MATHS
#define DIVIDE rough_divide
#else
#define DIVIDE(a, b) ((a) / (b))
#endif

// Some devices have no infinity, so nothing may overflow.
HELPER floatv clamped_exp(const floatv x) {
#if ROUGH_MATHS && !OWN_EXP
    const floatv above = x;  // rough_exp needs no lower limit, since it gives zero there.
#else
    const floatv above = MAX(x, SPLAT(-87.0f));
#endif
    const floatv within = LESSER(above, SPLAT(87.0f));
#if defined(POCL_DEVICE_ADDRESS_BITS) && defined(__AVX512DQ__) && WIDTH == 16
    // An activation is bound by the latency of its steps. AVX-512 splits off the fraction of a power of two in one
    // instruction, and scales by the whole part in another. The error grows with x, to 1e-6 at 20. These are built-ins
    // because some versions of PoCL crash on inline assembly. Their last two arguments mean every lane and usual rounding.
    const floatv power = within * 1.44269504f;
    const floatv f = __builtin_ia32_reduceps512_mask(power, 9, power, 0xffff, 4);
    const floatv square = f * f, high = (0.240164444f + f * 0.0557999127f) + square * (0.00901702978f + f * 0.00186713017f);
    return __builtin_ia32_scalefps512_mask(square * high + (1.0f + f * 0.693151295f), power, power, 0xffff, 4);
#else
    return EXP(within);
#endif
}
