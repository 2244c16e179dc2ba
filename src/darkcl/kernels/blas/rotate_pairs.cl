// Replaces each pair of numbers (x, y), for swap, rot and rotm. A work-item takes `run` columns of a row. The outputs
// are the inputs' own memory, except when the kernel is checked.
//
// Macros:
//   SWAP, ROT, ROTM  The values of `kind`. Only ROT uses the cosine and sine, and only ROTM reads h.
#include "stores.h"

kernel void rotate_pairs(MATRIX(x), MATRIX(y), MATRIX(h), WRITTEN(new_x), WRITTEN(new_y), const int kind,
                         const int batches, const int rows, const int columns, const int run, const number cosine,
                         const number sine) {
    const int runs = (columns - 1) / run + 1, line = ITEM / runs, batch = line / rows, row = line - batch * rows;
    if (batch >= batches) return;
    number h11 = cosine, h12 = sine, h21 = -CONJUGATED(sine, true), h22 = cosine;
    bool unchanged = false;
#if !COMPLEX
    if (kind == ROTM) {
        // The flag says which entries of the 2 x 2 matrix are implied.
        const TERM flag = GET(h, INDEX(h, 0, 0, 0));
        unchanged = flag == (TERM)-2;
        h11 = flag == ZERO ? REAL(1) : GET(h, INDEX(h, 0, 1, 0));
        h21 = flag > ZERO ? REAL(-1) : GET(h, INDEX(h, 0, 2, 0));
        h12 = flag > ZERO ? REAL(1) : GET(h, INDEX(h, 0, 3, 0));
        h22 = flag == ZERO ? REAL(1) : GET(h, INDEX(h, 0, 4, 0));
    }
#endif
    const int first = (ITEM - line * runs) * run;
    for (int column = first; column < first + MIN(run, columns - first); column++) {
        const number u = GET(x, INDEX(x, batch, row, column)), v = GET(y, INDEX(y, batch, row, column));
        PUT(new_x, INDEX(new_x, batch, row, column), kind == SWAP ? v : unchanged ? u : TIMES(h11, u) + TIMES(h12, v));
        PUT(new_y, INDEX(new_y, batch, row, column), kind == SWAP ? u : unchanged ? v : TIMES(h21, u) + TIMES(h22, v));
    }
}
