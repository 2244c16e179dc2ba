// The inputs of a pointwise formula, x0 to x3. Each has a stride for every axis, and a stride of 0 broadcasts.
//
// Macros:
//   INPUTS            How many inputs there are, from 1 to 4. Set by Python.
//   OPERANDS          Declares their parameters.
//   EACH_OPERAND(DO)  Expands DO(index, tensor) for each.
//   STRIDED_AT        The index of a value.

#define STRIDED(t) READS(t), const int t##_picture, const int t##_row, const int t##_column, const int t##_channel
#define STRIDED_AT(t, n, row, column, c) \
    (t##_offset + (n) * t##_picture + (row) * t##_row + (column) * t##_column + (c) * t##_channel)

#if INPUTS == 1
#define OPERANDS STRIDED(x0)
#define EACH_OPERAND(DO) DO(0, x0)
#elif INPUTS == 2
#define OPERANDS STRIDED(x0), STRIDED(x1)
#define EACH_OPERAND(DO) DO(0, x0) DO(1, x1)
#elif INPUTS == 3
#define OPERANDS STRIDED(x0), STRIDED(x1), STRIDED(x2)
#define EACH_OPERAND(DO) DO(0, x0) DO(1, x1) DO(2, x2)
#else
#define OPERANDS STRIDED(x0), STRIDED(x1), STRIDED(x2), STRIDED(x3)
#define EACH_OPERAND(DO) DO(0, x0) DO(1, x1) DO(2, x2) DO(3, x3)
#endif
