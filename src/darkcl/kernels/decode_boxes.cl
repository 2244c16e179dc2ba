// The second half of decode.cl, for the Raspberry Pi. A work-item writes the row of `found` for one entry that
// decode_scores.cl has just appended to `chosen`.
//
// Macros:
//   EXTRAS  1 if a box has extra channels, which are copied.
#include "candidates.h"

kernel void decode_boxes(READS(x), global const int *restrict anchor_bits, global int *found,
                         global const int *restrict chosen, const int capacity, const int h, const int w,
                         const int anchors, const int first_extra, const int extras, const int raw_centres,
                         const float centre_scale, const int size_power, const int first_box) {
    const int slot = found[1] + ITEM;
    if (slot >= MIN(found[0], capacity)) return;
    const int4 entry = vload4(slot, chosen);
    const int box = entry.x, at = entry.y;
    const int pixel = quotient(box, anchors), row = quotient(pixel, w), picture = quotient(row, h);
    const float2 unit = as_float2(vload2(box - pixel * anchors, anchor_bits));
    float2 centre = logistic_if(vload2(0, x + at), raw_centres), size = vload2(1, x + at);
    if (BOXES == CORNERS) {
        size -= centre;
        centre += 0.5f * size;
    }
    centre *= centre_scale;
    const float2 cell = (float2)((float)(pixel - row * w), (float)(row - picture * h));
    const float2 cells = (float2)((float)w, (float)h);
    centre = BOXES == CELL ? (cell + centre - 0.5f * (centre_scale - 1.0f)) / cells : centre * unit;
    const float index = (float)(first_box + box - picture * h * w * anchors);
    // The columns are those of CANDIDATE in graph/ops/decode.py. Row 0 holds the counts.
    global int *record = found + (8 + extras) * (1 + slot);
    vstore4(as_int4((float4)(centre, box_size(size, size_power) * unit)), 0, record);
    vstore4(as_int4((float4)(as_float(entry.w), (float)entry.z, index, (float)picture)), 1, record);
#if EXTRAS
    int i = 0;
    ROLLED do record[8 + i] = as_int(x[at + first_extra + i]);
    while (++i != extras);
#endif
}
