// rotmg: the matrix H that turns (sqrt(d1) x1, sqrt(d2) y1) into one with no second part, and the new d1, d2 and x1.
// `h` holds a flag and then H by columns. Entries that the flag implies keep their old values. A work-item takes one
// column, and reads it before it writes.
//
// Macros:
//   OWN(t, row)  The index of this work-item's number in that row of t.
//   GAMMA        d1 and d2 are kept between 1 / GAMMA^2 and GAMMA^2.
#include "stores.h"

#define OWN(t, row) INDEX(t, 0, row, ITEM)
#define GAMMA ((TERM)4096)

// The power of GAMMA by whose square d must be divided to lie in range. The turns are limited, since d may be infinite.
HELPER TERM rescaling(TERM d) {
    TERM factor = REAL(1);
    d = ABSOLUTE(d);
    for (int turn = 0; turn < 48 && d != ZERO && (d >= GAMMA * GAMMA || d * (GAMMA * GAMMA) <= REAL(1)); turn++) {
        const TERM step = d > REAL(1) ? GAMMA : REAL(1) / GAMMA;
        d /= step * step;
        factor *= step;
    }
    return factor;
}

kernel void modified_givens(MATRIX(d1), MATRIX(d2), MATRIX(x1), MATRIX(y1), MATRIX(h), WRITTEN(new_d1), WRITTEN(new_d2),
                            WRITTEN(new_x1), WRITTEN(new_h), const int count) {
    if (ITEM >= count) return;
    TERM first = GET(d1, OWN(d1, 0)), second = GET(d2, OWN(d2, 0)), x = GET(x1, OWN(x1, 0));
    const TERM y = GET(y1, OWN(y1, 0)), p1 = first * x, p2 = second * y, q1 = p1 * x, q2 = p2 * y;
    TERM flag = REAL(-1), h11 = ZERO, h21 = ZERO, h12 = ZERO, h22 = ZERO;
    const bool x_larger = ABSOLUTE(q1) > ABSOLUTE(q2);
    if (first >= ZERO && p2 == ZERO) {
        flag = REAL(-2);
    } else if (first >= ZERO && x_larger && (p2 / p1) * (y / x) > REAL(-1)) {
        flag = ZERO, h11 = h22 = REAL(1), h21 = -y / x, h12 = p2 / p1;
        const TERM u = REAL(1) - h12 * h21;
        first /= u, second /= u, x *= u;
    } else if (first >= ZERO && !x_larger && q2 >= ZERO) {
        flag = h12 = REAL(1), h21 = REAL(-1), h11 = p1 / p2, h22 = x / y;
        const TERM u = REAL(1) + h11 * h22, swapped = second / u;
        second = first / u, first = swapped, x = y * u;
    } else {
        first = second = x = ZERO;
    }
    const TERM upper = flag == REAL(-2) ? REAL(1) : rescaling(first);
    const TERM lower = flag == REAL(-2) ? REAL(1) : rescaling(second);
    if (upper != REAL(1) || lower != REAL(1)) flag = REAL(-1);

    const bool has_diagonal = ABSOLUTE(flag) == REAL(1), has_others = flag == REAL(-1) || flag == ZERO;
    PUT(new_d1, OWN(new_d1, 0), first / upper / upper);
    PUT(new_d2, OWN(new_d2, 0), second / lower / lower);
    PUT(new_x1, OWN(new_x1, 0), x * upper);
    PUT(new_h, OWN(new_h, 0), flag);
    PUT(new_h, OWN(new_h, 1), has_diagonal ? h11 * upper : GET(h, OWN(h, 1)));
    PUT(new_h, OWN(new_h, 2), has_others ? h21 * lower : GET(h, OWN(h, 2)));
    PUT(new_h, OWN(new_h, 3), has_others ? h12 * upper : GET(h, OWN(h, 3)));
    PUT(new_h, OWN(new_h, 4), has_diagonal ? h22 * lower : GET(h, OWN(h, 4)));
}
