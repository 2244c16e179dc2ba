// The deltas of [yolo] and [Gaussian_yolo], as YoloLoss defines them. Darknet loops over the ground truth and writes to
// the box that each falls on. Here a work-item takes one predicted box and loops over the ground truth in the same
// order, so no two write to one place.
//
// Macros:
//   GAUSSIAN  1 for [Gaussian_yolo], in which each coordinate is followed by its uncertainty.
#include "detection_loss.h"

#define COORDINATES (GAUSSIAN ? 8 : 4)
#define APART (COORDINATES / 4)

typedef struct {
    float iou_loss, iou_thresh_kind, weighted, to_centre, scale_x_y, new_coords, objectness_smooth, focal_loss;
    float ignore_thresh, truth_thresh, iou_thresh, iou_normalizer, obj_normalizer, cls_normalizer, uc_normalizer;
    float label_smooth_eps, max_delta;
} Options;

typedef struct {
    global const float *raw, *class_weights;
    global float *delta;
    float4 codes, box;
    float2 anchor, cell, grid;
    int classes;
} Prediction;

HELPER float output(global const Options *o, const Prediction *pred, const int entry) {
    return o->new_coords != 0.0f ? pred->raw[entry] : logistic(pred->raw[entry]);
}

HELPER float score(global const Options *o, const Prediction *pred, const int c) {
    return output(o, pred, COORDINATES + 1 + c);
}

HELPER void class_deltas(global const Options *o, const Prediction *pred, const int wanted) {
    global float *delta = pred->delta + COORDINATES + 1;
    const float smooth = o->label_smooth_eps, weight = pred->class_weights[wanted];
    if (delta[GAUSSIAN ? 0 : wanted] != 0.0f) {
        delta[wanted] = (1.0f - 0.5f * smooth - score(o, pred, wanted)) * weight;
        return;
    }
    const bool focal = o->focal_loss != 0.0f;
    const float gain = focal ? focal_factor(score(o, pred, wanted)) : 1.0f, least = focal ? 0.0f : 0.5f * smooth;
    for (int c = 0; c < pred->classes; c++)
        delta[c] = gain * ((c == wanted ? 1.0f - least : least) - score(o, pred, c));
    if (!focal && o->weighted != 0.0f) delta[wanted] *= weight * o->cls_normalizer;
}

// As in Darknet, a step that is NaN or infinite counts as 0.
HELPER float limited(const float v, const float limit) {
    return ABSOLUTE(v) <= FLT_MAX ? CLAMP(v, -limit, limit) : 0.0f;
}

HELPER void box_deltas(global const Options *o, const Prediction *pred, const float4 truth, const int wanted) {
    const bool squared = o->new_coords != 0.0f, by_overlap = (int)o->iou_loss != MSE;
    const float2 growth = truth.zw / pred->anchor;
    const float2 point = (truth.xy - o->to_centre * truth.zw) * pred->grid - pred->cell;
    const float2 size =
        squared ? (float2)(SQRT(growth.x), SQRT(growth.y)) * 0.5f : (float2)(LOG(growth.x), LOG(growth.y));
    const float scale = 2.0f - truth.z * truth.w, gain = o->iou_normalizer * pred->class_weights[wanted];
    float errors[4], iou_steps[4];
    VSTORE(4, (float4)(point, size) - pred->codes, errors);
    const float4 way = by_overlap ? iou_step(pred->box, truth, (int)o->iou_loss) : (float4)(0.0f);
    const float2 stretch = squared ? (float2)(1.0f) : pred->box.zw / pred->anchor;
    VSTORE(4, (float4)(way.xy - o->to_centre * way.zw, way.zw * stretch), iou_steps);
    for (int i = 0; i < 4; i++) {
        float change = scale * errors[i];
#if GAUSSIAN
        const float sigma = logistic(pred->raw[2 * i + 1]), off = errors[i] / sigma;
        const float density = clamped_exp(-0.5f * off * off) / (2.50662827f * (sigma + 0.3f));
        const float force = density / (density + 1e-9f) * scale * 0.5f;
        const float sigma_step = force * (off * off / sigma - 1.0f / (sigma + 0.3f));
        pred->delta[2 * i + 1] += limited(sigma_step * o->uc_normalizer, o->max_delta);
        change = force * off / sigma;
#endif
        change = (by_overlap ? iou_steps[i] : change) * gain;
        pred->delta[i * APART] += GAUSSIAN || by_overlap ? limited(change, o->max_delta) : change;
    }
}

// True if the box overlaps a truth by more than truth_thresh, and so counts as a match.
HELPER bool unmatched_deltas(global const Options *o, const Prediction *pred, const float best, const int wanted) {
    global float *delta = pred->delta + COORDINATES;
    const float objectness = output(o, pred, COORDINATES);
    const bool smooth = o->objectness_smooth != 0.0f;
    bool named = false;
    for (int c = 0; best > o->ignore_thresh && !named && c < pred->classes; c++) named = score(o, pred, c) > 0.25f;
    if (named) {
        delta[0] = smooth ? o->obj_normalizer * ((GAUSSIAN ? best * best : best) - objectness) : 0.0f;
        if (GAUSSIAN && smooth) class_deltas(o, pred, wanted);
    }
    if (!(best > o->truth_thresh)) return false;
    delta[0] = o->obj_normalizer * ((smooth ? best * best : 1.0f) - objectness);
    class_deltas(o, pred, wanted);
    if (smooth) delta[1 + wanted] = pred->class_weights[wanted] * (best * best - score(o, pred, wanted));
    return true;
}

HELPER bool anchor_matches(global const Options *o, global const float *anchors, const int count, const int own,
                  const float4 shape) {
    int best = 0;
    float best_fit = 0.0f;
    for (int n = 0; n < count; n++) {
        const float fit = overlap(CENTRED(VLOAD(float, 2, anchors + 2 * n)), shape, IOU);
        best = fit > best_fit ? n : best;
        best_fit = MAX(best_fit, fit);
    }
    const float fit = overlap(CENTRED(VLOAD(float, 2, anchors + 2 * own)), shape, (int)o->iou_thresh_kind);
    return best == own || o->iou_thresh < MIN(fit, 1.0f);
}

kernel void yolo_loss(READS(x), READS(rows), global const Options *o, global const float *anchors,
                      global const float *class_weights, global const int *mask, WRITES_Y, const int h, const int w,
                      const int pixels, const int boxes, const int classes, const int most, const int anchor_count) {
    const int pixel = ITEM / boxes, index = ITEM - pixel * boxes, entries = COORDINATES + 1 + classes;
    if (pixel >= pixels) return;
    const int column = pixel % w, row = pixel / w % h;
    Truths truths;
    truths.rows = rows + AT(rows, pixel / (w * h) * most, 0);
    truths.pitch = rows_pitch, truths.most = most, truths.classes = classes;

    Prediction pred;
    pred.raw = x + AT(x, pixel, index * entries), pred.delta = y + AT(y, pixel, index * entries);
    pred.class_weights = class_weights, pred.classes = classes;
    pred.anchor = VLOAD(float, 2, anchors + 2 * mask[index]);
    pred.cell = (float2)((float)column, (float)row), pred.grid = (float2)((float)w, (float)h);
    const float2 squashed = (float2)(output(o, &pred, 0), output(o, &pred, APART));
    const float2 point = squashed * o->scale_x_y - 0.5f * (o->scale_x_y - 1.0f);
    const float2 code = (float2)(pred.raw[2 * APART], pred.raw[3 * APART]);
    const float2 growth =
        o->new_coords != 0.0f ? 4.0f * code * code : (float2)(clamped_exp(code.x), clamped_exp(code.y));
    const float2 size = growth * pred.anchor;
    pred.codes = (float4)(point, code);
    pred.box = (float4)((pred.cell + point) / pred.grid + o->to_centre * size, size);

    const float objectness = output(o, &pred, COORDINATES);
    for (int i = 0; i < entries; i++) pred.delta[i] = i == COORDINATES ? -o->obj_normalizer * objectness : 0.0f;
    float best, shortfall = 0.0f, matches = 0.0f;
    const int which = best_truth(&truths, pred.box, &best);
    if (which >= 0 && unmatched_deltas(o, &pred, best, TRUTH_CLASS(truths, which)))
        box_deltas(o, &pred, TRUTH_BOX(truths, which), TRUTH_CLASS(truths, which));

    FOR_EACH_TRUTH(truths, t) {
        const float4 truth = TRUTH_BOX(truths, t);
        const float2 place = truth.xy - o->to_centre * truth.zw;
        if (cell_of(place.x, w) != column || cell_of(place.y, h) != row) continue;
        if (!anchor_matches(o, anchors, anchor_count, mask[index], CENTRED(truth.zw))) continue;
        const int wanted = TRUTH_CLASS(truths, t);
        box_deltas(o, &pred, truth, wanted);
        if (GAUSSIAN || o->objectness_smooth == 0.0f || pred.delta[COORDINATES] == 0.0f)
            pred.delta[COORDINATES] = class_weights[wanted] * o->obj_normalizer * (1.0f - objectness);
        class_deltas(o, &pred, wanted);
        shortfall += 1.0f - overlap(pred.box, truth, (int)o->iou_loss == GIOU ? GIOU : IOU);
        matches += 1.0f;
    }

    if (matches > 0.0f || best > MIN(o->ignore_thresh, o->truth_thresh)) {
        const bool shared = GAUSSIAN || (o->iou_thresh < 1.0f && pred.delta[COORDINATES] != 0.0f);
        int named = 0;
        for (int c = 0; c < classes; c++) named += pred.delta[COORDINATES + 1 + c] > 0.0f;
        for (int i = 0; i < COORDINATES; i++) pred.delta[i] /= shared ? (float)MAX(named, 1) : 1.0f;
    }
    write_tallies(y + AT(y, pixel, boxes * entries + index * TALLIES), pred.delta, COORDINATES, entries, shortfall,
                  matches);
}
