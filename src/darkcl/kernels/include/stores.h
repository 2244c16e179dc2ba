// For BLAS kernels that store numbers as they are, with no alpha and beta.
//
// Macros:
//   WRITTEN(t)     Declares an output's parameters, as MATRIX(t) does an input's.
//   PUT(t, at, v)  Stores a number.
//   REAL(real)     The number with this real part and no other.
#include "blas.h"

#define WRITTEN(t) global t##_type *t, PLACE(t)
#define PUT(t, at, v) PASTE(put_, t##_type)(v, t, at)

#if COMPLEX
#define REAL(real) ((number)((TERM)(real), (TERM)0))
#else
#define REAL(real) ((TERM)(real))
#endif
