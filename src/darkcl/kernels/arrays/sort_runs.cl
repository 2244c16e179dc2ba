// Sorts each RUN of a pixel's int32 keys, largest first, by counting the keys that go before each.
// `channels` records where each sorted key came from.

kernel void sort_runs(READS(x), global int *restrict keys, global int *restrict channels, const int length,
                      const int runs, const int all_runs) {
    FOR_EACH(run, all_runs, own, RUN, once, 1, 1) {
        const int pixel = run / runs, first = (run - pixel * runs) * RUN + once, count = MIN(RUN, length - first);
        const int start = AT(x, pixel, first), key = as_int(x[start + MIN(own, count - 1)]);
        int rank = 0;
        for (int i = 0; i < count; i++) rank += (as_int(x[start + i]) > key) | ((as_int(x[start + i]) == key) & (i < own));
        if (own < count) {
            keys[pixel * length + first + rank] = key;
            channels[pixel * length + first + rank] = first + own;
        }
    }
}
