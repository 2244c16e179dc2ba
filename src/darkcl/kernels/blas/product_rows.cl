// A matrix times a vector, where the matrix's rows and the vector are contiguous. With one row it is a dot product. A
// work-group takes one split of one row, and each work-item keeps four sums so that four loads overlap.
//
// Macros:
//   THREADS  The work-group's size, a power of two.
#include "product.h"

#define STEP (THREADS * WIDTH)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void product_rows(PRODUCT) {
    const int thread = (int)get_local_id(0), task = ITEM / THREADS;
    const int split = task % splits, row = task / splits % m, batch = task / splits / m;
    const int count = MIN(per_split, depth - split * per_split);
    a += INDEX(a, batch, row, 0) + split * per_split;
    b += INDEX(b, batch, 0, 0) + split * per_split;

    termv sums[4];
    UNROLL for (int i = 0; i < 4; i++) sums[i] = (termv)(ZERO);
    int k = thread * WIDTH;
    for (; k <= count - 3 * STEP - WIDTH; k += 4 * STEP)
        UNROLL for (int i = 0; i < 4; i++) sums[i] = LOAD(a, k + i * STEP) * LOAD(b, k + i * STEP) + sums[i];
    for (; k <= count - WIDTH; k += STEP) sums[0] = LOAD(a, k) * LOAD(b, k) + sums[0];
    TERM lanes[WIDTH], sum = ZERO;
    store_float((sums[0] + sums[1]) + (sums[2] + sums[3]), lanes);
    UNROLL for (int lane = 0; lane < WIDTH; lane++) sum += lanes[lane];
    for (; k < count; k++) sum += GET(a, k) * GET(b, k);

#if THREADS > 1
    local TERM shared[THREADS];
    UNROLL for (int apart = THREADS / 2; apart > 0; apart /= 2) {
        if (thread >= apart && thread < 2 * apart) shared[thread] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (thread < apart) sum += shared[thread + apart];
    }
#endif
    if (thread == 0) STORE_SUM(sum, split, batch, row, 0)
}
