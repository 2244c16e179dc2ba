// One round of a reduction. x holds `layers` partial results of `depth` rows each, and each result in y is the sum of
// `fan` of them. They are added in a fixed order, so that every run gives the same bits.

kernel void add_layers(READS(x), WRITES_Y, const int layers, const int fan, const int depth, const int rows,
                       const int channels) {
    FOR_EACH(row, rows, once, 1, c, channels, WIDTH) {
        const int first = row / depth * fan, line = row % depth + once, count = MIN(fan, layers - first);
        floatv sum = SPLAT(0.0f);
        _Pragma("unroll 8") for (int i = 0; i < count; i++) sum += LOAD(x, AT(x, (first + i) * depth + line, c));
        STORE(sum, AT(y, row, c))
    }
}
