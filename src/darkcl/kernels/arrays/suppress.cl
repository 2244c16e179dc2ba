// Greedy non-maximum suppression. A work-item takes one picture's candidates of one class, best first, and keeps each
// that overlaps none of those kept before it. The candidates and y are int32.

#define SIDE(box, i) LOAD_ONE(boxes, AT(boxes, first_box + (box), i))
#define AREA(box) ((SIDE(box, 2) - SIDE(box, 0)) * (SIDE(box, 3) - SIDE(box, 1)))
#define OVERLAP(a, b, i) (MIN(SIDE(a, (i) + 2), SIDE(b, (i) + 2)) - MAX(SIDE(a, i), SIDE(b, i)))

kernel void suppress(READS(boxes), READS(candidates), READS(limit), WRITES_Y, const int most, const int box_count,
                     const int classes, const int lists) {
    if (ITEM >= lists) return;
    const int first_box = ITEM / classes * box_count;
    const float largest_iou = LOAD_ONE(limit, limit_offset);
    int kept = 0;
    for (int i = 0; i < box_count && kept < most; i++) {
        const int box = as_int(candidates[AT(candidates, ITEM, i)]);
        if (box < 0) break;
        bool clear = true;
        for (int j = 0; j < kept && clear; j++) {
            const int other = as_int(y[AT(y, ITEM, j)]);
            const float high = OVERLAP(box, other, 0), wide = OVERLAP(box, other, 1);
            const float both = MAX(high, 0.0f) * MAX(wide, 0.0f);
            clear = !(both > largest_iou * (AREA(box) + AREA(other) - both));
        }
        if (clear) y[AT(y, ITEM, kept++)] = as_float(box);
    }
    for (; kept < most; kept++) y[AT(y, ITEM, kept)] = as_float(-1);
}
