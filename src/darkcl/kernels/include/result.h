// Stores a BLAS result as c = alpha * value + beta * old. `old` is c as it was, and is never read if beta is 0.
//
// Macros:
//   RESULT  Declares c, old, alpha and beta. RESULT_ARGUMENTS passes them on.
#include "blas.h"

#define RESULT global c_type *c, global const c_type *old, PLACE(c), const number alpha, const number beta
#define RESULT_ARGUMENTS c, old, c_offset, c_batch, c_row, c_column, alpha, beta
#define old_type c_type
#define old_access c_access

// A complex factor of 1 is skipped, since its imaginary 0 would turn an infinity into NaN.
HELPER number scaled(const number v, const number factor) {
    return COMPLEX && EQUALS(factor, 1) ? v : TIMES(v, factor);
}

HELPER void put_result(number v, const int at, RESULT) {
    v = scaled(v, alpha);
    if (!EQUALS(beta, 0)) v += scaled(GET(old, at), beta);
    PASTE(put_, c_type)(v, c, at);
}

#if !COMPLEX
HELPER void put_results(termv v, const int at, RESULT) {
    v *= alpha;
    if (!EQUALS(beta, 0)) v += LOAD(old, at) * beta;
    PASTE(store_, c_access)(v, c + at);
}
#endif
