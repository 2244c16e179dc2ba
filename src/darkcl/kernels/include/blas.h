// How BLAS kernels address matrices. A batch of matrices `t` is a buffer, an offset and three strides. These count
// values of the type `number`, which is real or complex.
//
// Macros:
//   COMPLEX     1 if a number is a pair of TERMs. Set by Python.
//   MATRIX(t)   Declares a matrix's parameters. PLACE(t) declares only its offset and strides.
//   INDEX       The index of a number.
//   GET(t, at)  Loads that number.
//   ZERO, TIMES, CONJUGATED, EQUALS
//               Arithmetic on numbers, real or complex.
#include "terms.h"

#define PLACE(t) const int t##_offset, const int t##_batch, const int t##_row, const int t##_column
#define MATRIX(t) global const t##_type *t, PLACE(t)
#define INDEX(t, batch, row, column) (t##_offset + (batch) * t##_batch + (row) * t##_row + (column) * t##_column)
#define GET(t, at) PASTE(get_, t##_type)(t, at)
#define ZERO ((number)((TERM)0))

#if COMPLEX
typedef PASTE(TERM, 2) number;
#define get_float(p, at) VLOAD(TERM, 2, (p) + 2 * (at))
#define put_float(v, p, at) VSTORE(2, v, (p) + 2 * (at))
#define EQUALS(v, real) ((v).x == (TERM)(real) && (v).y == (TERM)0)
#define CONJUGATED(v, wanted) ((wanted) ? (number)((v).x, -(v).y) : (v))
#define TIMES(a, b) ((number)((a).x * (b).x - (a).y * (b).y, (a).x * (b).y + (a).y * (b).x))
#else
typedef TERM number;
#define get_float(p, at) (p)[at]
#define put_float(v, p, at) (p)[at] = (v)
#define EQUALS(v, real) ((v) == (TERM)(real))
#define CONJUGATED(v, wanted) (v)
#define TIMES(a, b) ((a) * (b))
#endif

#define get_half(p, at) vload_half(0, (p) + (at))
#define put_half(v, p, at) vstore_half(v, 0, (p) + (at))
