// What the detection losses share: IoU and its variants, their gradients, and the ground truth. A box is centre x,
// centre y, width and height. The NumPy definitions are in graph/autodiff/.
//
// Macros:
//   MSE, IOU, GIOU, DIOU, CIOU
//                        The kinds of box loss.
//   TALLIES              How many statistics write_tallies() stores for each anchor.
//   LOW(box), HIGH(box)  The top left and bottom right corners.
//   CENTRED(size)        A box of that size about the origin.
//   FOR_EACH_TRUTH       Loops over a picture's ground-truth boxes, whose TRUTH_BOX and TRUTH_CLASS can be read.

#define MSE 0
#define IOU 1
#define GIOU 2
#define DIOU 3
#define CIOU 4

#define TALLIES 4
#define TINY 1e-30f
#define QUARTER_TURN 1.57079633f
#define LOW(box) ((box).xy - (box).zw * 0.5f)
#define HIGH(box) ((box).xy + (box).zw * 0.5f)
#define CENTRED(size) ((float4)((float2)(0.0f), (size)))

HELPER float logistic(const float v) {
    return 1.0f / (1.0f + clamped_exp(-v));
}

// What focal loss multiplies the classes' deltas by.
HELPER float focal_factor(const float p) {
    return -0.5f * (1.0f - p) * (2.0f * p * LOG(p + 1e-15f) + p - 1.0f);
}

HELPER int cell_of(const float place, const int cells) {
    return CLAMP((int)(place * (float)cells), 0, cells - 1);
}

// The arctangent of width over height, by a series about the nearest eighth of a turn.
HELPER float aspect_angle(const float4 box) {
    const bool wide = box.z > 2.41421356f * box.w, near_square = box.z > 0.41421356f * box.w;
    const float above = wide ? -box.w : near_square ? box.z - box.w : box.z;
    const float below = wide ? box.z : near_square ? box.z + box.w : box.w;
    const float t = above / MAX(below, TINY), s = t * t;
    const float series =
        t + t * s * (((8.05374450e-2f * s - 1.38776856e-1f) * s + 1.99777106e-1f) * s - 3.33329492e-1f);
    return series + (wide ? QUARTER_TURN : near_square ? 0.5f * QUARTER_TURN : 0.0f);
}

// The width and height of the intersection, which are negative if the boxes are apart.
HELPER float2 inner_sides(const float4 a, const float4 b) {
    return MIN(HIGH(a), HIGH(b)) - MAX(LOW(a), LOW(b));
}

// The width and height of the smallest box that encloses both.
HELPER float2 hull_sides(const float4 a, const float4 b) {
    return MAX(HIGH(a), HIGH(b)) - MIN(LOW(a), LOW(b));
}

HELPER float squared_length(const float2 v) {
    return v.x * v.x + v.y * v.y;
}

// IoU, or the variant that `kind` names.
HELPER float overlap(const float4 a, const float4 b, const int kind) {
    const float2 inner = inner_sides(a, b);
    const float shared = MAX(inner.x, 0.0f) * MAX(inner.y, 0.0f), both = a.z * a.w + b.z * b.w - shared;
    const float iou = shared / MAX(both, TINY);
    if (kind <= IOU) return iou;
    const float2 hull = hull_sides(a, b);
    if (kind == GIOU) return iou - 1.0f + both / MAX(hull.x * hull.y, TINY);
    const float apart = squared_length(a.xy - b.xy) / MAX(squared_length(hull), TINY);
    if (kind == DIOU) return iou - clamped_exp(0.6f * LOG(MAX(apart, TINY)));
    const float angle_gap = (aspect_angle(b) - aspect_angle(a)) / QUARTER_TURN, aspect_error = angle_gap * angle_gap;
    return iou - apart - aspect_error * aspect_error / (1.0f - iou + aspect_error + 1e-6f);
}

HELPER float2 where_less(const float2 a, const float2 b) {
    return (float2)(a.x < b.x ? 1.0f : 0.0f, a.y < b.y ? 1.0f : 0.0f);
}

// The gradient of the overlap with respect to `box`, as Darknet computes it.
HELPER float4 iou_step(const float4 box, const float4 truth, const int kind) {
    const float2 inner = inner_sides(box, truth), hull = hull_sides(box, truth);
    const float shared = inner.x * inner.y, both = box.z * box.w + truth.z * truth.w - shared;
    const bool apart = inner.x <= 0.0f || inner.y <= 0.0f;
    // By edge: left, top, right and bottom.
    const float4 outward = (float4)(-1.0f, -1.0f, 1.0f, 1.0f), nothing = (float4)(0.0f);
    const float4 outside = (float4)(where_less(LOW(box), LOW(truth)), where_less(HIGH(truth), HIGH(box)));
    const float4 inside = (float4)(where_less(LOW(truth), LOW(box)), where_less(HIGH(box), HIGH(truth)));
    const float4 of_shared = outward * inner.yxyx * inside, of_both = outward * box.wzwz - of_shared;
    float4 edges = both > 0.0f ? (both * of_shared - shared * of_both) / (both * both) : nothing;
    if (kind == GIOU) {
        const float area = hull.x * hull.y;
        edges = (apart ? nothing : edges) + (area * of_both - both * outward * hull.yxyx * outside) / (area * area);
    }
    float4 result = (float4)(edges.xy + edges.zw, edges.zw - edges.xy);
    if (kind >= DIOU) {
        const float2 to_truth = truth.xy - box.xy;
        const float diagonal = squared_length(hull), penalty_slope = squared_length(to_truth) / (diagonal * diagonal);
        const float2 centre_gradient =
            2.0f * to_truth / diagonal - 2.0f * hull * (outside.zw - outside.xy) * penalty_slope;
        result = (apart ? nothing : result) +
                 (float4)(centre_gradient, hull * (outside.zw + outside.xy) * penalty_slope);
    }
    if (kind == CIOU) {
        const float angle_gap = (aspect_angle(truth) - aspect_angle(box)) / QUARTER_TURN;
        const float aspect_error = angle_gap * angle_gap;
        const float aspect_gradient =
            aspect_error / (1.0f - shared / both + aspect_error + 1e-6f) * 2.0f / QUARTER_TURN * angle_gap;
        result += (float4)(0.0f, 0.0f, aspect_gradient * box.w, -aspect_gradient * box.z);
    }
    return result;
}

// One picture's ground truth: at most `most` rows of a box and a class. A row whose x is 0 ends the list.
typedef struct {
    global const float *rows;
    int pitch, most, classes;
} Truths;

#define TRUTH_BOX(truths, t) VLOAD(float, 4, (truths).rows + (t) * (truths).pitch)
#define TRUTH_CLASS(truths, t) ((int)(truths).rows[(t) * (truths).pitch + 4])
#define FOR_EACH_TRUTH(truths, t)                                                        \
    for (int t = 0; t < (truths).most && (truths).rows[t * (truths).pitch] != 0.0f; t++) \
        if ((uint)TRUTH_CLASS(truths, t) < (uint)(truths).classes)

// The truth that overlaps the box most, or -1.
HELPER int best_truth(const Truths *truths, const float4 box, float *best) {
    int which = -1;
    *best = 0.0f;
    FOR_EACH_TRUTH(*truths, t) {
        const float iou = overlap(box, TRUTH_BOX(*truths, t), IOU);
        which = iou > *best ? t : which;
        *best = MAX(*best, iou);
    }
    return which;
}

// One anchor's statistics: the squared deltas of the box and of the rest, the IoU loss, and the truths matched.
HELPER void write_tallies(global float *tallies, global const float *delta, const int coordinates, const int entries,
                          const float iou_loss, const float matches) {
    float of_box = 0.0f, of_rest = 0.0f;
    for (int i = 0; i < coordinates; i++) of_box += delta[i] * delta[i];
    for (int i = coordinates; i < entries; i++) of_rest += delta[i] * delta[i];
    tallies[0] = of_box;
    tallies[1] = of_rest;
    tallies[2] = iou_loss;
    tallies[3] = matches;
}
