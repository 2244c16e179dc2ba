// x is `layers` layers of `depth` rows. Each layer of y is the sum of `fan` of them, added in a fixed order.

kernel void add_layers(READS(x), WRITES_Y, const int layers, const int fan, const int depth, const int rows,
                       const int channels) {
    FOR_EACH(row, rows, once, 1, c, channels, WIDTH) {
        const int first = row / depth * fan, line = row % depth + once, count = MIN(fan, layers - first);
        floatv sum = SPLAT(0.0f);
        _Pragma("unroll 8") for (int i = 0; i < count; i++) sum += LOAD(x, AT(x, (first + i) * depth + line, c));
        STORE(sum, AT(y, row, c))
    }
}
