// Does what substitute.cl does, for GPUs and at most ROWS rows. A work-group takes COLUMNS columns, and a work-item one
// number. At each step one row is finished, and all later rows subtract their share of it at once.
//
// Macros:
//   ROWS, COLUMNS  The work-group's shape.
//   ROW_AT(step)   The row that is finished at that step. Counted in steps, any triangle is a lower one.
#include "structure.h"

#define THREADS (ROWS * COLUMNS)
#define ROW_AT(step) (a_above > 0 ? n - 1 - (step) : (step))
#define PACKED(i, j) ((i) * ((i) + 1) / 2 + (j))

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void substitute_group(const int a_by_rows, MATRIX(a), STRUCTURE(a), const int n, const int columns, RESULT) {
    local number triangle[PACKED(ROWS, 0)], solved[ROWS][COLUMNS];
    const int thread = (int)get_local_id(0), own_step = thread / COLUMNS, lane = thread % COLUMNS;
    const int column = ITEM / THREADS * COLUMNS + lane;
    const bool exists = own_step < n && column < columns;

    number value = ZERO;
    if (exists) value = GET(old, INDEX(c, 0, ROW_AT(own_step), column));
    _Pragma("unroll 4") for (int index = thread; index < n * ROWS; index += THREADS) {
        const int i = a_by_rows ? index / ROWS : index % ROWS, j = a_by_rows ? index % ROWS : index / ROWS;
        if (j <= i && i < n) triangle[PACKED(i, j)] = entry(ROW_AT(i), ROW_AT(j), STRUCTURED(a));
    }
    value = scaled(value, alpha);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int step = 0; step < n; step++) {
        if (own_step == step) {
            if (a_kind != UNIT) value = DIVIDED(value, triangle[PACKED(step, step)]);
            solved[step][lane] = value;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own_step > step && exists) value -= TIMES(triangle[PACKED(own_step, step)], solved[step][lane]);
    }
    if (exists) PUT(c, INDEX(c, 0, ROW_AT(own_step), column), value);
}
