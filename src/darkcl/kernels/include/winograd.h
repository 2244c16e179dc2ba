// The transforms of Winograd's F(TILE, 3) along one axis, done in place on values that are `step` apart.
//
// Macros:
//   TILE  The outputs along one side of a tile, 2 or 4. Set by Python.
//   SPAN  The inputs along that side.
//   A, B  F(4, 3) interpolates at 0, +-A, +-B and infinity. These points give about a quarter of the rounding error of
//         the usual +-1 and +-2.

#define SPAN (TILE + 2)
#define A 0.625f
#define B 1.5f

HELPER void transform_input(floatv *d, const int step) {
#if TILE == 2
    const floatv d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    d[0] = d2 - d0;
    d[step] = d2 + d1;
    d[2 * step] = d2 - d1;
    d[3 * step] = d3 - d1;
#else
    const floatv d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    const floatv even_a = d4 - B * B * d2, odd_a = d3 - B * B * d1;
    const floatv even_b = d4 - A * A * d2, odd_b = d3 - A * A * d1;
    d[0] = A * A * B * B * d0 + (d4 - (A * A + B * B) * d2);
    d[step] = even_a + A * odd_a;
    d[2 * step] = even_a - A * odd_a;
    d[3 * step] = even_b + B * odd_b;
    d[4 * step] = even_b - B * odd_b;
    d[5 * step] = A * A * B * B * d1 + (d5 - (A * A + B * B) * d3);
#endif
}

// Leaves the TILE results in the first places.
HELPER void transform_output(floatv *m, const int step) {
    const floatv sum_a = m[step] + m[2 * step], difference_a = m[step] - m[2 * step];
#if TILE == 2
    m[0] += sum_a;
    m[step] = difference_a + m[3 * step];
#else
    const floatv sum_b = m[3 * step] + m[4 * step], difference_b = m[3 * step] - m[4 * step];
    m[0] += sum_a + sum_b;
    m[step] = A * difference_a + B * difference_b;
    m[2 * step] = A * A * sum_a + B * B * sum_b;
    m[3 * step] = A * A * A * difference_a + (B * B * B * difference_b + m[5 * step]);
#endif
}
