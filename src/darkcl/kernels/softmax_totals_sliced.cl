// What softmax_totals.cl computes, for long runs on a GPU. A work-group shares one pixel's run among its work-items.
//
// Macros:
//   THREADS  The work-group's size, a power of two.

// Combines every work-item's `value` in a fixed order, and gives all of them the result.
HELPER float combined(const float value, local float *values, const bool maximum) {
    const int member = (int)get_local_id(0);
    values[member] = value;
    for (int apart = THREADS / 2; apart > 0; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < apart) {
            const float own = values[member], other = values[member + apart];
            values[member] = maximum ? MAX(own, other) : own + other;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return values[0];
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void softmax_totals_sliced(READS(x), global const int *restrict bounds, global float *restrict totals,
                           const float sharpness, const int pixels, const int runs) {
    local float largest_of[THREADS], total_of[THREADS];
    const int group = ITEM / THREADS, member = (int)get_local_id(0), pixel = group / runs, run = group - pixel * runs;
    const int start = AT(x, pixel, bounds[2 * run]), length = bounds[2 * run + 1];
    float largest = LOAD(x, start), total = 0.0f;
    for (int i = member; i < length; i += THREADS) largest = fmax(largest, LOAD(x, start + i));
    largest = combined(largest, largest_of, true);
    for (int i = member; i < length; i += THREADS) total += clamped_exp((LOAD(x, start + i) - largest) * sharpness);
    total = combined(total, total_of, false);
    if (member == 0) totals[2 * group] = largest, totals[2 * group + 1] = total;
}
