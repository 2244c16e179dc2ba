// Greedy non-maximum suppression. A work-item takes one picture's candidates of one class, best first, and keeps each
// that overlaps none of those kept before it. The candidates and y are int32.

#define SIDE(box, i) LOAD_ONE(boxes, AT(boxes, first_box + (box), i))
#define AREA(box) ((SIDE(box, 2) - SIDE(box, 0)) * (SIDE(box, 3) - SIDE(box, 1)))
#define OVERLAP(a, b, i) (MIN(SIDE(a, (i) + 2), SIDE(b, (i) + 2)) - MAX(SIDE(a, i), SIDE(b, i)))

kernel void suppress(READS(boxes), READS(candidates), READS(limit), WRITES_Y, const int most, const int box_count,
                     const int classes, const int lists) {
    if (ITEM >= lists) return;
#ifdef VIDEOCORE  // One loop: each turn compares candidate i with kept box j. After the last candidate, -1s are kept.
    const int first_box = quotient(ITEM, classes) * box_count;
    const float largest_iou = LOAD_ONE(limit, limit_offset);
    int kept = 0, i = 0, j = 0;
    ROLLED do {
        const int listed = as_int(candidates[AT(candidates, ITEM, MIN(i, box_count - 1))]);
        const int ended = (i == box_count) | (listed < 0), box = ended ? 0 : listed;
        y[AT(y, ITEM, kept)] = as_float(ended ? -1 : box);  // The next candidate overwrites it, unless it is kept.
        const int stored = as_int(y[AT(y, ITEM, j)]), other = MAX(stored, 0);
        const float4 a = vload4(0, boxes + AT(boxes, first_box + box, 0));
        const float4 b = vload4(0, boxes + AT(boxes, first_box + other, 0));
        const float2 sides = MAX(MIN(a.hi, b.hi) - MAX(a.lo, b.lo), (float2)(0.0f));
        const float both = sides.x * sides.y, areas = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y);
        const int keeps = ended | (j == kept);
        const int decided = keeps | (both > largest_iou * (areas - both));
        kept += keeps;
        i += ended ? 0 : decided;
        j = decided ? 0 : j + 1;
    } while (kept != most);
#else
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
#endif
}
