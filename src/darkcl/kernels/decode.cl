// Decodes one detection head, and appends each (box, class) that scores over the threshold to the list `found`. Only
// this list is read back. A task is `classes_per_task` classes of one box, or the whole box unless SCORES is EVERY.
//
// Macros:
//   ATOMIC  1 if each work-item takes one task and appends atomically. With 0, a single work-item takes every task
//           from `first` to `end`.
#include "candidates.h"

kernel void decode(global const float *restrict limit, READS(x), global const int *restrict anchor_bits,
                   global int *found, const int capacity, const int h, const int w, const int anchors,
                   const int classes, const int extras, const int raw_centres, const int raw_scores,
                   const float centre_scale, const int size_power, const int gate_only, const int first_box,
                   const int classes_per_task, const int tasks_per_box, const int first, const int end) {
    const float threshold = *limit;
    const int scores = 4 + OBJECTNESS, first_extra = scores + (SCORES == LABELLED ? 2 : classes);
    const int begin = first + (ATOMIC ? ITEM : ITEM * (end - first));
    for (int task = begin; task < (ATOMIC ? MIN(begin + 1, end) : end); task++) {
        const int box = task / tasks_per_box, pixel = box / anchors, anchor = box - pixel * anchors;
        const int at = AT(x, pixel, anchor * (first_extra + extras));
        const float objectness = OBJECTNESS ? logistic_if(LOAD(x, at + 4), raw_scores) : 1.0f;
        int first_class = (task - box * tasks_per_box) * classes_per_task;
        int end_class = objectness > threshold ? MIN(first_class + classes_per_task, classes) : 0;
#if SCORES == BEST
        float best = LOAD(x, at + scores);
        for (int class_id = 1; class_id < end_class; class_id++) {
            const float next = LOAD(x, at + scores + class_id);
            first_class = next > best ? class_id : first_class;
            best = next > best ? next : best;
        }
        end_class = MIN(end_class, first_class + 1);
#elif SCORES == LABELLED
        const float label = LOAD(x, at + scores + 1);
        const int is_class = label >= 0.0f && label < (float)end_class;
        first_class = is_class ? (int)label : 0;
        end_class = first_class + is_class;
#endif
        for (int class_id = first_class; class_id < end_class; class_id++) {
            const float own = LOAD(x, at + scores + (SCORES == LABELLED ? 0 : class_id));
            const float score = logistic_if(own, raw_scores) * (gate_only ? 1.0f : objectness);
            if (score > threshold) {
#if ATOMIC
                const int slot = atomic_inc(found);
#else
                const int slot = found[0]++;
#endif
                if (slot < capacity) {
                    const int row = pixel / w, picture = row / h;
                    const float unit_x = as_float(anchor_bits[2 * anchor]);
                    const float unit_y = as_float(anchor_bits[2 * anchor + 1]);
                    // The columns are those of CANDIDATE in graph/ops/decode.py. Row 0 holds the count.
                    global int *record = found + (8 + extras) * (1 + slot);
                    float across = logistic_if(LOAD(x, at), raw_centres), wide = LOAD(x, at + 2);
                    float down = logistic_if(LOAD(x, at + 1), raw_centres), high = LOAD(x, at + 3);
#if BOXES == CELL
                    const float shift = 0.5f * (centre_scale - 1.0f);
                    across = across * centre_scale - shift;
                    down = down * centre_scale - shift;
                    record[0] = as_int(((float)(pixel - row * w) + across) / (float)w);
                    record[1] = as_int(((float)(row - picture * h) + down) / (float)h);
#else
                    if (BOXES == CORNERS) {
                        wide -= across;
                        high -= down;
                        across += 0.5f * wide;
                        down += 0.5f * high;
                    }
                    record[0] = as_int(across * centre_scale * unit_x);
                    record[1] = as_int(down * centre_scale * unit_y);
#endif
                    record[2] = as_int(box_size(wide, size_power) * unit_x);
                    record[3] = as_int(box_size(high, size_power) * unit_y);
                    record[4] = as_int(score);
                    record[5] = as_int((float)class_id);
                    record[6] = as_int((float)(first_box + box - picture * h * w * anchors));
                    record[7] = as_int((float)picture);
                    for (int i = 0; i < extras; i++) record[8 + i] = as_int(LOAD(x, at + first_extra + i));
                }
            }
        }
    }
}
