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
        int own_keys[WIDTH], places[WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j++) {
            places[j] = own + j;
            own_keys[j] = as_int(x[start + MIN(own + j, count - 1)]);
        }
        const intv key = load_vector(int, own_keys), position = load_vector(int, places);
        intv rank = (intv)(0);
        for (int i = 0; i < count; i++) {
            const int rival = as_int(x[start + i]);
            rank += ((rival > key) | ((rival == key) & (i < position))) ? (intv)(1) : (intv)(0);
        }
        float ranks[WIDTH];
        store_float(as_floatv(rank), ranks);
        for (int j = 0; j < MIN(WIDTH, count - own); j++) {
            keys[pixel * length + first + as_int(ranks[j])] = own_keys[j];
            channels[pixel * length + first + as_int(ranks[j])] = first + own + j;
        }
    }
}
