// The first half of decode.cl, for the Raspberry Pi, whose compiler runs out of registers on the whole. One work-item
// takes the boxes from `first` to `end`, a class at each turn of a loop with no branch. It appends each (box, class)
// that scores over the threshold to `chosen`, which has one spare entry, and counts them in found[0]. The count as it
// was before goes in found[1], for decode_boxes.cl.
//
// Macros:
//   RAW_SCORES  1 if objectness and the classes still need the logistic.
#include "candidates.h"

kernel void decode_scores(global const float *restrict limit, READS(x), global int *found, global int *restrict chosen,
                          const int capacity, const int anchors, const int classes, const int box_channels,
                          const int gate_only, const int first, const int end) {
    const float threshold = *limit;
    const int scores = 4 + OBJECTNESS, count_before = found[0], first_pixel = quotient(first, anchors);
    int count = count_before, box = first, anchor = first - first_pixel * anchors, channel = 0, class_id = 0;
    int at = AT(x, first_pixel, anchor * box_channels);
    float own = 0.0f;
    ROLLED do {
        const float next = x[at + scores + channel];
        const int replaces = (SCORES != BEST) | (channel == 0) | (next > own);
        own = replaces ? next : own;
        class_id = replaces ? channel : class_id;
        const float2 both = logistic_if((float2)(x[at + 4], own), RAW_SCORES);
        const float objectness = OBJECTNESS ? both.x : 1.0f, score = both.y * (gate_only ? 1.0f : objectness);
        const int box_done = (SCORES == LABELLED) | (channel + 1 == classes) | (objectness <= threshold);
        int passes = (objectness > threshold) & (score > threshold) & ((SCORES == EVERY) | box_done);
#if SCORES == LABELLED
        const float label = x[at + scores + 1];
        passes &= (label >= 0.0f) & (label < (float)classes);
        class_id = (int)(passes ? label : 0.0f);
#endif
        vstore4((int4)(box, at, class_id, as_int(score)), MIN(count, capacity), chosen);
        count += passes;
        const int pixel_done = box_done & (anchor + 1 == anchors);
        at += pixel_done ? x_pitch - (anchors - 1) * box_channels : box_done ? box_channels : 0;
        anchor = pixel_done ? 0 : anchor + box_done;
        channel = box_done ? 0 : channel + 1;
        box += box_done;
    } while (box != end);
    vstore2((int2)(count, count_before), 0, found);
}
