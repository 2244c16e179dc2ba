// What only the programs of the Raspberry Pi's VideoCore IV get.
//
// Its compiler, VC4C, may give one register to two values that are used on different sides of a branch, and it does so
// at random. It also makes mistakes when it is short of registers. So its kernels choose with selects, or with macros,
// and their loops are do/while with no branch inside.
//
// Macros:
//   VIDEOCORE  Defined, so that a kernel can give this compiler another form of a loop.
//   FOR_EACH   As in tensors.h, with quicker divisions.
#define VIDEOCORE

// VC4C cannot build a test for each lane, and its tanh and mul24 are wrong. These fail under the profile too.
#if defined(RAGGED) && RAGGED
#error "the Raspberry Pi's kernels must store whole vectors"
#endif
#undef tanh
#undef mul24
#define tanh wrong_on_the_raspberry_pi
#define mul24 wrong_on_the_raspberry_pi

// a / b, for a >= 0 and b > 0. The compiler's own division takes about 450 cycles. This reciprocal is a little too
// small, so each of the two steps leaves a remainder that is not negative, and the second leaves one under 2 * b.
HELPER int quotient(const int a, const int b) {
    const float rough = native_recip((float)b), reciprocal = rough * (2.0f - (float)b * rough) * 0.999998f;
    const int first = (int)((float)a * reciprocal), rest = a - first * b, second = (int)((float)rest * reciprocal);
    return first + second + (rest - second * b >= b);
}

#undef FOR_EACH
#define FOR_EACH(row, rows, column, columns, c, channels, step)                                      \
    const int place = QUOTIENT_OF(ITEM, (channels) / (step)), c = ITEM * (step) - place * (channels); \
    const int row = QUOTIENT_OF(place, columns), column = place - row * (columns);                   \
    if (row < (rows))

// An axis of length 1 costs nothing.
#define QUOTIENT_OF(a, b) (__builtin_constant_p(b) && (b) == 1 ? (a) : quotient(a, b))
