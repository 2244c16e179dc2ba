// One round of a reduction. x holds `layers` partial results of `depth` rows each, and each result in y is the sum of
// `fan` of them. They are added in a fixed order, so that every run gives the same bits.
//
// Macros:
//   AT_ONCE  The layers that are loaded before any is added. A GPU otherwise waits for each in turn.

kernel void add_layers(READS(x), WRITES_Y, const int layers, const int fan, const int depth, const int rows,
                       const int channels) {
    FOR_EACH(row, rows, once, 1, c, channels, WIDTH) {
        const int first = row / depth * fan, line = row % depth + once, count = MIN(fan, layers - first);
        floatv sum = SPLAT(0.0f);
        for (int done = 0; done < count; done += AT_ONCE) {
            UNROLL for (int i = 0; i < AT_ONCE; i++) {
                const floatv value = LOAD(x, AT(x, (first + MIN(done + i, count - 1)) * depth + line, c));
                sum += done + i < count ? value : SPLAT(0.0f);
            }
        }
        STORE(sum, AT(y, row, c))
    }
}
