// Appends each (box, class) of one head that scores over the threshold to a list, so that only these are read back.
// With ATOMIC, a work-item takes a few of one box's classes. Without, a single one walks through a range of them.

HELPER float squash(const float x, const int raw) {
    return raw ? 1.0f / (1.0f + clamped_exp(-x)) : x;
}

HELPER float extent(const float x, const int power) {
    return power == 0 ? clamped_exp(x) : power == 2 ? x * x : x;
}

kernel void decode(global const float *restrict limit, READS(x), global const int *restrict anchor_bits,
                   global int *found, const int capacity, const int h, const int w, const int anchors,
                   const int classes, const int raw_centres, const int raw_scores, const float centre_scale,
                   const int size_power, const int gate_only, const int first_box, const int share, const int shares,
                   const int first, const int end) {
    const float threshold = *limit;
    const int begin = first + (ATOMIC ? ITEM : ITEM * (end - first));
    for (int task = begin; task < (ATOMIC ? MIN(begin + 1, end) : end); task++) {
        const int box = task / shares, pixel = box / anchors, anchor = box - pixel * anchors;
        const int at = AT(x, pixel, anchor * (5 + classes));
        const float objectness = squash(LOAD(x, at + 4), raw_scores);
        const int first_class = (task - box * shares) * share;
        const int end_class = objectness > threshold ? MIN(first_class + share, classes) : 0;
        for (int class_id = first_class; class_id < end_class; class_id++) {
            const float score = squash(LOAD(x, at + 5 + class_id), raw_scores) * (gate_only ? 1.0f : objectness);
            if (score > threshold) {
#if ATOMIC
                const int slot = atomic_inc(found);
#else
                const int slot = found[0]++;
#endif
                if (slot < capacity) {
                    const int row = pixel / w, picture = row / h;
                    const float shift = 0.5f * (centre_scale - 1.0f);
                    global int *record = found + 8 * (1 + slot);
                    const float across = squash(LOAD(x, at), raw_centres) * centre_scale - shift;
                    const float down = squash(LOAD(x, at + 1), raw_centres) * centre_scale - shift;
                    record[0] = as_int(((float)(pixel - row * w) + across) / (float)w);
                    record[1] = as_int(((float)(row - picture * h) + down) / (float)h);
                    record[2] = as_int(extent(LOAD(x, at + 2), size_power) * as_float(anchor_bits[2 * anchor]));
                    record[3] = as_int(extent(LOAD(x, at + 3), size_power) * as_float(anchor_bits[2 * anchor + 1]));
                    record[4] = as_int(score);
                    record[5] = as_int((float)class_id);
                    record[6] = as_int((float)(first_box + box - picture * h * w * anchors));
                    record[7] = as_int((float)picture);
                }
            }
        }
    }
}
