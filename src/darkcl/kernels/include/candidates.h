// What the kernels that decode detection heads share. BoxCoding, in graph/ops/decode.py, describes a box's channels.
//
// Macros:
//   BOXES       CELL, CENTRE or CORNERS.
//   SCORES      EVERY, BEST or LABELLED.
//   OBJECTNESS  1 if a box has that channel.
#define CELL 0
#define CENTRE 1
#define CORNERS 2
#define EVERY 0
#define BEST 1
#define LABELLED 2

HELPER floatv logistic_if(const floatv x, const int raw) {
    return raw ? 1.0f / (1.0f + clamped_exp(-x)) : x;
}

HELPER floatv box_size(const floatv x, const int power) {
    return power == 0 ? clamped_exp(x) : power == 2 ? x * x : x;
}
