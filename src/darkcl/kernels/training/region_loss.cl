// The deltas of [region], as RegionLoss defines them. A work-item takes one predicted box, and loops over its picture's
// ground truth.
#include "detection_loss.h"

typedef struct {
    float softmax, bias_match, rescore, focal_loss, classfix, thresh;
    float coord_scale, object_scale, noobject_scale, class_scale;
} Options;

HELPER float2 size_of(global const float *raw, const float2 anchor) {
    return (float2)(clamped_exp(raw[2]), clamped_exp(raw[3])) * anchor;
}

HELPER void box_deltas(global const float *raw, global float *delta, const float2 point, const float2 growth,
                     const float scale) {
    const float2 centre = (float2)(logistic(raw[0]), logistic(raw[1]));
    const float2 errors = (float2)(LOG(growth.x) - raw[2], LOG(growth.y) - raw[3]);
    VSTORE(4, scale * (float4)((point - centre) * centre * (1.0f - centre), errors), delta);
}

HELPER void class_deltas(global const Options *o, global const float *raw, global float *delta, const int classes,
                          const int wanted, const float scale) {
    float largest = raw[0], total = 0.0f;
    for (int c = 0; c < classes; c++) largest = MAX(largest, raw[c]);
    for (int c = 0; c < classes; c++) total += clamped_exp(raw[c] - largest);
    for (int c = 0; c < classes; c++) delta[c] = o->softmax != 0.0f ? clamped_exp(raw[c] - largest) / total : raw[c];
    const float gain = o->focal_loss != 0.0f ? scale * focal_factor(delta[wanted]) : scale;
    for (int c = 0; c < classes; c++) delta[c] = gain * ((c == wanted ? 1.0f : 0.0f) - delta[c]);
}

kernel void region_loss(READS(x), READS(rows), READS(early), global const Options *o, global const float *anchors,
                        WRITES_Y, const int h, const int w, const int pixels, const int boxes, const int classes,
                        const int most) {
    const int pixel = ITEM / boxes, index = ITEM - pixel * boxes, entries = 5 + classes;
    if (pixel >= pixels) return;
    const int column = pixel % w, row = pixel / w % h, classfix = (int)o->classfix;
    Truths truths;
    truths.rows = rows + AT(rows, pixel / (w * h) * most, 0);
    truths.pitch = rows_pitch, truths.most = most, truths.classes = classes;

    global const float *raw = x + AT(x, pixel, index * entries);
    global float *delta = y + AT(y, pixel, index * entries);
    const float2 anchor = VLOAD(float, 2, anchors + 2 * index), cell = (float2)((float)column, (float)row);
    const float2 grid = (float2)((float)w, (float)h);
    const float4 box = (float4)((cell + (float2)(logistic(raw[0]), logistic(raw[1]))) / grid, size_of(raw, anchor));
    const float objectness = logistic(raw[4]), slope = objectness * (1.0f - objectness);

    float best, shortfall = 0.0f, matches = 0.0f;
    const int which = best_truth(&truths, box, &best);
    const bool ignored = classfix != -1 && which >= 0 && best > o->thresh;
    const float no_object = o->noobject_scale * ((classfix == -1 ? best : 0.0f) - objectness) * slope;
    for (int i = 0; i < entries; i++) delta[i] = i == 4 && !ignored ? no_object : 0.0f;
    if (ignored && classfix > 0) {
        const float scale = o->class_scale * (classfix == 2 ? objectness : 1.0f);
        class_deltas(o, raw + 5, delta + 5, classes, TRUTH_CLASS(truths, which), scale);
    }
    if (early[early_offset] > 0.0f) box_deltas(raw, delta, (float2)(0.5f), (float2)(1.0f), 0.01f);

    FOR_EACH_TRUTH(truths, t) {
        const float4 truth = TRUTH_BOX(truths, t);
        if (cell_of(truth.x, w) != column || cell_of(truth.y, h) != row) continue;
        int chosen = 0;
        float best_fit = 0.0f;
        for (int n = 0; n < boxes; n++) {
            const float2 other = VLOAD(float, 2, anchors + 2 * n);
            const float2 size = o->bias_match != 0.0f ? other : size_of(x + AT(x, pixel, n * entries), other);
            const float fit = overlap(CENTRED(size), CENTRED(truth.zw), IOU);
            chosen = fit > best_fit ? n : chosen;
            best_fit = MAX(best_fit, fit);
        }
        if (chosen != index) continue;
        const float fit = overlap(box, truth, IOU);
        box_deltas(raw, delta, truth.xy * grid - cell, truth.zw / anchor, o->coord_scale);
        delta[4] = o->object_scale * ((o->rescore != 0.0f ? fit : 1.0f) - objectness) * slope;
        class_deltas(o, raw + 5, delta + 5, classes, TRUTH_CLASS(truths, t), o->class_scale);
        shortfall += 1.0f - fit;
        matches += 1.0f;
    }
    write_tallies(y + AT(y, pixel, boxes * entries + index * TALLIES), delta, 4, entries, shortfall, matches);
}
