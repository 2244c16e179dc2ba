// Sorts each run of a pixel's int32 keys, largest first, by counting the keys that go before each.
// `channels` records where each sorted key came from.
//
// Macros:
//   RUN  The keys in a run.

kernel void sort_runs(READS(x), global int *restrict keys, global int *restrict channels, const int length,
                      const int runs, const int all_runs) {
    FOR_EACH(run, all_runs, once, 1, own, RUN, WIDTH) {
        const int pixel = run / runs, first = (run - pixel * runs) * RUN + once, count = MIN(RUN, length - first);
        const int start = AT(x, pixel, first);
        if (own >= count) return;
        // Arrays and not vectors, with which Oclgrind gives wrong ranks. A compiler can still vectorise the lanes.
        int own_keys[WIDTH], ranks[WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j++) own_keys[j] = as_int(x[start + MIN(own + j, count - 1)]), ranks[j] = 0;
        for (int i = 0; i < count; i++) {
            const int rival = as_int(x[start + i]);
            UNROLL for (int j = 0; j < WIDTH; j++)
                ranks[j] += (rival > own_keys[j]) | ((rival == own_keys[j]) & (i < own + j));
        }
        for (int j = 0; j < MIN(WIDTH, count - own); j++) {
            keys[pixel * length + first + ranks[j]] = own_keys[j];
            channels[pixel * length + first + ranks[j]] = first + own + j;
        }
    }
}
