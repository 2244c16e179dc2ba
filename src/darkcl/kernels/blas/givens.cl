// rotg: the rotation (c, s) that turns (a, b) into (r, 0). a becomes r. A real b becomes z, the one number from which
// c and s can be recovered. A work-item takes one column, and reads it before it writes.
//
// Macros:
//   OWN(t)  The index of this work-item's number in t.
#include "stores.h"

#define OWN(t) INDEX(t, 0, 0, ITEM)

// sqrt(x * x + y * y) for x, y >= 0, where neither square can overflow or underflow.
HELPER TERM hypotenuse(const TERM x, const TERM y) {
    const TERM larger = MAX(x, y), ratio = larger > (TERM)0 ? MIN(x, y) / larger : (TERM)0;
    return ratio == (TERM)0 ? larger : larger * SQRT((TERM)1 + ratio * ratio);
}

kernel void givens(MATRIX(a), MATRIX(b), WRITTEN(r), WRITTEN(z), WRITTEN(c), WRITTEN(s), const int count) {
    if (ITEM >= count) return;
    const number u = GET(a, OWN(a)), v = GET(b, OWN(b)), u_parts = ABSOLUTE(u), v_parts = ABSOLUTE(v);
#if COMPLEX
    const TERM u_size = hypotenuse(u_parts.x, u_parts.y), norm = hypotenuse(u_size, hypotenuse(v_parts.x, v_parts.y));
    const number phase = u_size > (TERM)0 ? u / u_size : REAL(1);
    const number sine = norm > (TERM)0 ? TIMES(phase, CONJUGATED(v, true) / norm) : ZERO;
    c[OWN(c)] = norm > (TERM)0 ? u_size / norm : (TERM)1;
    // With a = 0 any s of size 1 would do. The original BLAS takes 1, so that r is b.
    const bool swaps = u_size == (TERM)0 && norm > (TERM)0;
    PUT(s, OWN(s), swaps ? REAL(1) : sine);
    PUT(r, OWN(r), swaps ? v : phase * norm);
    PUT(z, OWN(z), v);
#else
    const TERM norm = hypotenuse(u_parts, v_parts), radius = (u_parts > v_parts ? u : v) < ZERO ? -norm : norm;
    const TERM cosine = norm == ZERO ? REAL(1) : u / radius, sine = norm == ZERO ? ZERO : v / radius;
    PUT(c, OWN(c), cosine);
    PUT(s, OWN(s), sine);
    PUT(r, OWN(r), radius);
    PUT(z, OWN(z), u_parts > v_parts || norm == ZERO ? sine : cosine == ZERO ? REAL(1) : REAL(1) / cosine);
#endif
}
