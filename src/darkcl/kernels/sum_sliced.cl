// The sum under a large window with no padding, times `factor`, on a GPU. A work-group takes `across` neighbouring
// vectors of the output. It shares each one's taps among THREADS / across work-items, and adds their sums in a fixed
// order.
//
// Macros:
//   THREADS  The work-group's size, a power of two.
//   AT_ONCE  The taps that are loaded before any is added, so that their waits overlap.
#include "pooling.h"

#define AT_ONCE 8

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void sum_sliced(READS(x), WRITES_Y, POOLING, const int across, const float factor) {
    local floatv sums[THREADS];
    const int member = (int)get_local_id(0), slices = THREADS / across, vectors = channels / WIDTH;
    const int wanted = ITEM / THREADS * across + member % across, own = MIN(wanted, rows * out_w * vectors - 1);
    const int pixel = own / vectors, row = pixel / out_w, n = row / out_h, c = (own - pixel * vectors) * WIDTH;
    const int corner = (n * in_h + (row - n * out_h) * stride_y) * in_w + (pixel - row * out_w) * stride_x;

    const int taps = size_y * size_x;
    floatv sum = SPLAT(0.0f);
    for (int first = member / across; first < taps; first += AT_ONCE * slices) {
        floatv values[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const int tap = MIN(first + i * slices, taps - 1);
            values[i] = LOAD(x, AT(x, corner + tap + (int)((uint)tap / (uint)size_x) * (in_w - size_x), c));
        }
        UNROLL for (int i = 0; i < AT_ONCE; i++) sum += first + i * slices < taps ? values[i] : SPLAT(0.0f);
    }
    sums[member] = sum;
    for (int apart = THREADS / 2; apart >= across; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < apart) sums[member] += sums[member + apart];
    }
    if (member < across && own == wanted) STORE(sums[member] * factor, AT(y, pixel, c))
}
