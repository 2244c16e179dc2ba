// How far boxes overlap, how Darknet moves one toward another, and what else the detection losses share.
// A box is centre x, centre y, width and height. graph/overlaps.py has the definitions.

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
HELPER float focus(const float p) {
    return -0.5f * (1.0f - p) * (2.0f * p * LOG(p + 1e-15f) + p - 1.0f);
}

HELPER int cell_of(const float place, const int cells) {
    return CLAMP((int)(place * (float)cells), 0, cells - 1);
}

// The arctangent of width over height, by a series about the nearest eighth of a turn.
HELPER float slant(const float4 box) {
    const bool wide = box.z > 2.41421356f * box.w, middling = box.z > 0.41421356f * box.w;
    const float above = wide ? -box.w : middling ? box.z - box.w : box.z;
    const float below = wide ? box.z : middling ? box.z + box.w : box.w;
    const float t = above / MAX(below, TINY), s = t * t;
    const float series = t + t * s * (((8.05374450e-2f * s - 1.38776856e-1f) * s + 1.99777106e-1f) * s - 3.33329492e-1f);
    return series + (wide ? QUARTER_TURN : middling ? 0.5f * QUARTER_TURN : 0.0f);
}

HELPER float2 inner_sides(const float4 a, const float4 b) {
    return MIN(HIGH(a), HIGH(b)) - MAX(LOW(a), LOW(b));
}

HELPER float2 hull_sides(const float4 a, const float4 b) {
    return MAX(HIGH(a), HIGH(b)) - MIN(LOW(a), LOW(b));
}

HELPER float squared_length(const float2 v) {
    return v.x * v.x + v.y * v.y;
}

HELPER float overlap(const float4 a, const float4 b, const int kind) {
    const float2 inner = inner_sides(a, b);
    const float shared = MAX(inner.x, 0.0f) * MAX(inner.y, 0.0f), both = a.z * a.w + b.z * b.w - shared;
    const float iou = shared / MAX(both, TINY);
    if (kind <= IOU) return iou;
    const float2 hull = hull_sides(a, b);
    if (kind == GIOU) return iou - 1.0f + both / MAX(hull.x * hull.y, TINY);
    const float apart = squared_length(a.xy - b.xy) / MAX(squared_length(hull), TINY);
    if (kind == DIOU) return iou - clamped_exp(0.6f * LOG(MAX(apart, TINY)));
    const float twist = (slant(b) - slant(a)) / QUARTER_TURN, misfit = twist * twist;
    return iou - apart - misfit * misfit / (1.0f - iou + misfit + 1e-6f);
}

HELPER float2 where_less(const float2 a, const float2 b) {
    return (float2)(a.x < b.x ? 1.0f : 0.0f, a.y < b.y ? 1.0f : 0.0f);
}

HELPER float4 pull(const float4 box, const float4 truth, const int kind) {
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
        const float2 way = truth.xy - box.xy;
        const float diagonal = squared_length(hull), share = squared_length(way) / (diagonal * diagonal);
        const float2 moving = 2.0f * way / diagonal - 2.0f * hull * (outside.zw - outside.xy) * share;
        result = (apart ? nothing : result) + (float4)(moving, hull * (outside.zw + outside.xy) * share);
    }
    if (kind == CIOU) {
        const float twist = (slant(truth) - slant(box)) / QUARTER_TURN, misfit = twist * twist;
        const float force = misfit / (1.0f - shared / both + misfit + 1e-6f) * 2.0f / QUARTER_TURN * twist;
        result += (float4)(0.0f, 0.0f, force * box.w, -force * box.z);
    }
    return result;
}

// One picture's truths.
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

HELPER void write_tallies(global float *tallies, global const float *delta, const int coordinates, const int entries,
                          const float lacking, const float matches) {
    float of_box = 0.0f, of_rest = 0.0f;
    for (int i = 0; i < coordinates; i++) of_box += delta[i] * delta[i];
    for (int i = coordinates; i < entries; i++) of_rest += delta[i] * delta[i];
    tallies[0] = of_box;
    tallies[1] = of_rest;
    tallies[2] = lacking;
    tallies[3] = matches;
}
