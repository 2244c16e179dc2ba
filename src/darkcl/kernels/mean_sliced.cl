// The average under a large window with no padding, on a GPU. A work-group takes `across` neighbouring vectors of the
// output. It shares each one's taps among THREADS / across work-items, and adds their sums in a fixed order.
//
// Macros:
//   THREADS  The work-group's size, a power of two.
#include "pooling.h"

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void mean_sliced(READS(x), WRITES_Y, POOLING, const int across) {
    local floatv sums[THREADS];
    const int member = (int)get_local_id(0), slices = THREADS / across, vectors = channels / WIDTH;
    const int wanted = ITEM / THREADS * across + member % across, own = MIN(wanted, rows * out_w * vectors - 1);
    const int pixel = own / vectors, row = pixel / out_w, n = row / out_h, c = (own - pixel * vectors) * WIDTH;
    const int corner = (n * in_h + (row - n * out_h) * stride_y) * in_w + (pixel - row * out_w) * stride_x;

    floatv sum = SPLAT(0.0f);
    _Pragma("unroll 8") for (int tap = member / across; tap < size_y * size_x; tap += slices)
        sum += LOAD(x, AT(x, corner + tap + (int)((uint)tap / (uint)size_x) * (in_w - size_x), c));
    sums[member] = sum;
    for (int apart = THREADS / 2; apart >= across; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < apart) sums[member] += sums[member + apart];
    }
    if (member < across && own == wanted) STORE(sums[member] * (1.0f / (float)(size_y * size_x)), AT(y, pixel, c))
}
