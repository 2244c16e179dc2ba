// Chooses each box's class by descending a tree of classes, always to the likeliest child, and zeroes its other
// classes. See Descend in graph/ops/trees.py.
//
// `children` holds pairs of a first child and a count: one for the roots, and then one for each class.
//
// Macros: none of its own.

kernel void tree_descend(READS(x), global const int *restrict children, WRITES_Y, const float threshold,
                         const int compound, const int pixels, const int boxes, const int classes) {
    FOR_EACH(pixel, pixels, box, boxes, once, 1, 1) {
        const int from = AT(x, pixel, box * (5 + classes) + once), to = AT(y, pixel, box * (5 + classes));
        int node = -1, count = children[1];
        float probability = 1.0f, tested = 1.0f;
        while (count > 0) {
            const int first = children[2 * node + 2];
            int best = first;
            float largest = LOAD(x, from + 5 + first);
            for (int child = first + 1; child < first + count; child++) {
                const float value = LOAD(x, from + 5 + child);
                best = value > largest ? child : best;
                largest = MAX(largest, value);
            }
            tested = probability * largest * (compound ? tested : 1.0f);
            const int passes = tested > threshold, below = children[2 * best + 3];
            node = passes || (compound && node < 0) ? best : node;
            probability *= passes ? largest : 1.0f;
            count = passes ? below : 0;
        }
        for (int entry = 0; entry < 5; entry++) STORE(LOAD(x, from + entry), to + entry)
        const float score = compound ? 1.0f : probability;
        for (int class_id = 0; class_id < classes; class_id++) STORE(class_id == node ? score : 0.0f, to + 5 + class_id)
    }
}
