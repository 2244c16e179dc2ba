// The deltas of a [yolo] layer under `darkcl train`, as DenseLoss defines them. A work-item takes one predicted box, and
// loops over the ground truth.
//
// Macros:
//   REACH      How far a truth's centre may be from a cell's, in cells.
//   LEAST_FIT  The IoU with an anchor above which a truth suits it.
//   BOX_SLOPE, BOX_LIMIT
//              A coordinate's delta is its error times the slope, up to the limit.
#include "detection_loss.h"

// Whether the truth's shape is near enough to this anchor's, or nearer to it than to any other.
HELPER bool suits(global const float *anchors, const int count, const int own, const float4 shape) {
    int best = 0;
    float best_fit = 0.0f, own_fit = 0.0f;
    for (int n = 0; n < count; n++) {
        const float fit = overlap(CENTRED(VLOAD(float, 2, anchors + 2 * n)), shape, IOU);
        own_fit = n == own ? fit : own_fit;
        best = fit > best_fit ? n : best;
        best_fit = MAX(best_fit, fit);
    }
    return best == own || own_fit > LEAST_FIT;
}

HELPER float box_delta(const float error) {
    return CLAMP(BOX_SLOPE * error, -BOX_LIMIT, BOX_LIMIT);
}

kernel void dense_loss(READS(x), READS(rows), global const float *anchors, global const int *mask, WRITES_Y,
                       const int h, const int w, const int pixels, const int boxes, const int classes, const int most,
                       const int anchor_count) {
    const int pixel = ITEM / boxes, index = ITEM - pixel * boxes, entries = 5 + classes;
    if (pixel >= pixels) return;
    Truths truths;
    truths.rows = rows + AT(rows, pixel / (w * h) * most, 0);
    truths.pitch = rows_pitch, truths.most = most, truths.classes = classes;

    global const float *raw = x + AT(x, pixel, index * entries);
    const float2 grid = (float2)((float)w, (float)h), anchor = VLOAD(float, 2, anchors + 2 * mask[index]);
    const float2 middle = (float2)((float)(pixel % w), (float)(pixel / w % h)) + 0.5f;
    const float2 centre = middle + 2.0f * (float2)(logistic(raw[0]), logistic(raw[1])) - 1.0f;  // In cells.
    const float4 box = (float4)(centre / grid, (float2)(clamped_exp(raw[2]), clamped_exp(raw[3])) * anchor);

    int taken = -1;
    float best = 0.0f;
    FOR_EACH_TRUTH(truths, t) {
        const float4 truth = TRUTH_BOX(truths, t);
        const float2 way = truth.xy * grid - middle;
        if (MAX(ABSOLUTE(way.x), ABSOLUTE(way.y)) >= REACH) continue;
        if (!suits(anchors, anchor_count, mask[index], CENTRED(truth.zw))) continue;
        const float iou = overlap(box, truth, IOU);
        taken = taken < 0 || iou > best ? t : taken;
        best = MAX(best, iou);
    }

    global float *delta = y + AT(y, pixel, index * entries);
    for (int i = 0; i < entries; i++) delta[i] = i == 4 ? best - logistic(raw[4]) : 0.0f;
    if (taken >= 0) {
        const float4 truth = TRUTH_BOX(truths, taken);
        delta[0] = box_delta(truth.x * grid.x - centre.x);
        delta[1] = box_delta(truth.y * grid.y - centre.y);
        delta[2] = box_delta(LOG(truth.z / anchor.x) - raw[2]);
        delta[3] = box_delta(LOG(truth.w / anchor.y) - raw[3]);
        const int wanted = TRUTH_CLASS(truths, taken);
        for (int c = 0; c < classes; c++) delta[5 + c] = (c == wanted ? 1.0f : 0.0f) - logistic(raw[5 + c]);
    }
    const float matches = taken >= 0 ? 1.0f : 0.0f;
    write_tallies(y + AT(y, pixel, boxes * entries + index * TALLIES), delta, 4, entries, matches - best, matches);
}
