// Decodes one detection head, and appends each (box, class) that scores over the threshold to the list `found`. Only
// this list is read back. A task is `classes_per_task` classes of one box.
//
// Macros:
//   ATOMIC  1 if each work-item takes one task and appends atomically. With 0, a single work-item takes every task from
//           `first` to `end`.

HELPER float logistic_if(const float x, const int raw) {
    return raw ? 1.0f / (1.0f + clamped_exp(-x)) : x;
}

HELPER float box_size(const float x, const int power) {
    return power == 0 ? clamped_exp(x) : power == 2 ? x * x : x;
}

kernel void decode(global const float *restrict limit, READS(x), global const int *restrict anchor_bits,
                   global int *found, const int capacity, const int h, const int w, const int anchors,
                   const int classes, const int raw_centres, const int raw_scores, const float centre_scale,
                   const int size_power, const int gate_only, const int first_box, const int classes_per_task,
                   const int tasks_per_box, const int first, const int end) {
    const float threshold = *limit;
    const int begin = first + (ATOMIC ? ITEM : ITEM * (end - first));
    for (int task = begin; task < (ATOMIC ? MIN(begin + 1, end) : end); task++) {
        const int box = task / tasks_per_box, pixel = box / anchors, anchor = box - pixel * anchors;
        const int at = AT(x, pixel, anchor * (5 + classes));
        const float objectness = logistic_if(LOAD(x, at + 4), raw_scores);
        const int first_class = (task - box * tasks_per_box) * classes_per_task;
        const int end_class = objectness > threshold ? MIN(first_class + classes_per_task, classes) : 0;
        for (int class_id = first_class; class_id < end_class; class_id++) {
            const float score = logistic_if(LOAD(x, at + 5 + class_id), raw_scores) * (gate_only ? 1.0f : objectness);
            if (score > threshold) {
#if ATOMIC
                const int slot = atomic_inc(found);
#else
                const int slot = found[0]++;
#endif
                if (slot < capacity) {
                    const int row = pixel / w, picture = row / h;
                    const float shift = 0.5f * (centre_scale - 1.0f);
                    // The columns are those of CANDIDATE in graph/ops/decode.py. Row 0 holds the count.
                    global int *record = found + 8 * (1 + slot);
                    const float across = logistic_if(LOAD(x, at), raw_centres) * centre_scale - shift;
                    const float down = logistic_if(LOAD(x, at + 1), raw_centres) * centre_scale - shift;
                    record[0] = as_int(((float)(pixel - row * w) + across) / (float)w);
                    record[1] = as_int(((float)(row - picture * h) + down) / (float)h);
                    record[2] = as_int(box_size(LOAD(x, at + 2), size_power) * as_float(anchor_bits[2 * anchor]));
                    record[3] = as_int(box_size(LOAD(x, at + 3), size_power) * as_float(anchor_bits[2 * anchor + 1]));
                    record[4] = as_int(score);
                    record[5] = as_int((float)class_id);
                    record[6] = as_int((float)(first_box + box - picture * h * w * anchors));
                    record[7] = as_int((float)picture);
                }
            }
        }
    }
}
