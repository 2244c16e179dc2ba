// The functions that graph/primitives.py offers to formulas, beyond those in maths.h. They are built from multiplies
// and adds, since drivers' built-ins may be wrong or slow.

typedef VECTOR_OF(uint) uintv;
#define as_uintv VECTOR_OF(as_uint)
#define FROM_BITS(bits) as_floatv((uintv)(bits))
#define ENDLESS FROM_BITS(0x7f800000u)
#define UNDEFINED FROM_BITS(0x7fc00000u)
#define TRUTH(test) ((test) ? SPLAT(1.0f) : SPLAT(0.0f))

HELPER floatv own_greater(const floatv a, const floatv b) { return TRUTH(a > b); }
HELPER floatv own_equal(const floatv a, const floatv b) { return TRUTH(a == b); }

// A GPU's division may be an ulp or two off, which would make the floor of 6 / 3 one. The remainder corrects it.
HELPER floatv own_full_divide(const floatv a, const floatv b) {
    const floatv rough = a / b;
#if ROW_PER_ITEM || ROUGH_MATHS
    return rough;
#else
    const floatv better = rough + fma(-rough, b, a) / b;
    return ABSOLUTE(better) <= FLT_MAX ? better : rough;
#endif
}

HELPER floatv own_full_exp(const floatv x) {
    const floatv root = clamped_exp(x * 0.5f);
    return root * root;
}

HELPER floatv own_full_log(const floatv x) {
    const floatv ordinary = LOG(MAX(x, SPLAT(FLT_MIN)));
    return x > FLT_MAX ? x : x > 0.0f ? ordinary : x == 0.0f ? -ENDLESS : UNDEFINED;
}

HELPER floatv own_full_sqrt(const floatv x) {
    const floatv rough = SQRT(x), better = rough + (x - rough * rough) * 0.5f / rough;
    return x > FLT_MAX ? x : x > 0.0f ? better : x == 0.0f ? x : UNDEFINED;
}

// Halves go to the even neighbour.
HELPER floatv own_round(const floatv x) {
    const floatv below = own_floor(x), odd = below - 2.0f * own_floor(below * 0.5f);
    return x - below > 0.5f ? below + 1.0f : x - below == 0.5f ? below + odd : below;
}

// Near zero these two take their Taylor series, which keeps the relative error small.
HELPER floatv own_tanh(const floatv x) {
    const floatv s = x * x, near = x + x * s * (-0.33333333f + s * (0.13333333f + s * (-0.05396825f + s * 0.02186949f)));
    return s < 0.09f ? near : 1.0f - DIVIDE(SPLAT(2.0f), clamped_exp(2.0f * x) + 1.0f);
}

// Elsewhere, formula 7.1.26 of Abramowitz and Stegun.
HELPER floatv own_erf(const floatv x) {
    const floatv s = x * x, t = DIVIDE(SPLAT(1.0f), 1.0f + 0.3275911f * ABSOLUTE(x));
    const floatv near = x * (1.12837917f + s * (-0.37612639f + s * (0.11283792f + s * (-0.02686617f + s * 0.00522398f))));
    const floatv tail = t * (0.25482959f + t * (-0.28449674f + t * (1.42141374f + t * (-1.45315203f + t * 1.06140543f))));
    const floatv far = 1.0f - tail * clamped_exp(-s);
    return s < 0.16f ? near : x < 0.0f ? -far : far;
}

// The sine of x - turns * pi, where that lies within pi / 2 of zero. Pi is in three parts, whose products are exact.
HELPER floatv reduced_sine(const floatv x, const floatv turns) {
    const floatv r = x - turns * 3.140625f - turns * 9.67502593994140625e-4f - turns * 1.509957991e-7f, s = r * r;
    const floatv high = 2.75573192e-6f + s * (-2.50521084e-8f + s * 1.60590438e-10f);
    return r + r * s * (-0.16666667f + s * (8.33333333e-3f + s * (-1.98412698e-4f + s * high)));
}

HELPER floatv alternating(const floatv n) { return 1.0f - 2.0f * (n - 2.0f * own_floor(n * 0.5f)); }

HELPER floatv own_sin(const floatv x) {
    const floatv n = own_floor(x * 0.31830989f + 0.5f);
    return alternating(n) * reduced_sine(x, n);
}

HELPER floatv own_cos(const floatv x) {
    const floatv n = own_floor(x * 0.31830989f);
    return -alternating(n) * reduced_sine(x, n + 0.5f);
}

// The angle is brought within pi / 8 of 0, pi / 4 or pi / 2, where the series converges quickly.
HELPER floatv own_atan(const floatv x) {
    const floatv a = ABSOLUTE(x), t = a > 2.41421356f ? -1.0f / a : a > 0.41421356f ? (a - 1.0f) / (a + 1.0f) : a;
    floatv series = SPLAT(0.0f);
    UNROLL for (int n = 15; n > 0; n -= 2) series = 1.0f / (float)n - t * t * series;
    const floatv angle = t * series + 0.78539816f * (TRUTH(a > 2.41421356f) + TRUTH(a > 0.41421356f));
    return x < 0.0f ? -angle : angle;
}

// From here on, a floatv may carry the bits of an intv.
HELPER floatv own_to_int(const floatv x) {
    const floatv inside = x == x ? CLAMP(x, SPLAT(-2147483648.0f), SPLAT(2147483520.0f)) : SPLAT(0.0f);
    return as_floatv(x > inside ? (intv)(INT_MAX) : CONVERT(int, inside));
}

HELPER floatv own_to_float(const floatv a) { return CONVERT(float, as_intv(a)); }

HELPER floatv own_sort_key(const floatv x) {
    const intv bits = as_intv(x == 0.0f ? SPLAT(0.0f) : x == x ? x : ENDLESS);
    return as_floatv(bits < 0 ? bits ^ INT_MAX : bits);
}

HELPER floatv own_int_add(const floatv a, const floatv b) { return as_floatv(as_uintv(a) + as_uintv(b)); }
HELPER floatv own_int_subtract(const floatv a, const floatv b) { return as_floatv(as_uintv(a) - as_uintv(b)); }
HELPER floatv own_int_multiply(const floatv a, const floatv b) { return as_floatv(as_uintv(a) * as_uintv(b)); }
HELPER floatv own_int_and(const floatv a, const floatv b) { return as_floatv(as_intv(a) & as_intv(b)); }
HELPER floatv own_int_or(const floatv a, const floatv b) { return as_floatv(as_intv(a) | as_intv(b)); }
HELPER floatv own_int_xor(const floatv a, const floatv b) { return as_floatv(as_intv(a) ^ as_intv(b)); }
HELPER floatv own_int_maximum(const floatv a, const floatv b) { return as_floatv(MAX(as_intv(a), as_intv(b))); }
HELPER floatv own_int_minimum(const floatv a, const floatv b) { return as_floatv(MIN(as_intv(a), as_intv(b))); }
HELPER floatv own_int_greater(const floatv a, const floatv b) { return TRUTH(as_intv(a) > as_intv(b)); }
HELPER floatv own_int_equal(const floatv a, const floatv b) { return TRUTH(as_intv(a) == as_intv(b)); }

// A processor traps on a division by 0, and on INT_MIN / -1, so neither is ever a divisor.
HELPER floatv own_int_divide(const floatv a, const floatv b) {
    const intv divisor = as_intv(b), quotient = as_intv(a) / (as_uintv(b) + 1u < 2u ? (intv)(1) : divisor);
    return as_uintv(b) + 1u < 2u ? own_int_multiply(a, b) : as_floatv(quotient);
}

HELPER floatv own_int_power(const floatv a, const floatv b) {
    uintv square = as_uintv(a), result = (uintv)(1u);
    ROLLED for (int bit = 0; bit < 31; bit++, square *= square)
        result *= (as_intv(b) >> bit & 1) != 0 ? square : (uintv)(1u);
    const intv negative = as_intv(a) == 1 || as_intv(a) == -1 ? as_intv(result) : (intv)(0);
    return as_floatv(as_intv(b) < 0 ? negative : as_intv(result));
}
