// What gather.cl computes, on a GPU. The tables are larger than a picture, so a work-item reads its part of them once,
// and then stores a whole vector in each of `run` pictures.
//
// Macros: none of its own.

kernel void gather_vectors(READS(x), global const int *restrict from_pixel, global const int *restrict from_channel,
                           WRITES_Y, const int in_area, const int area, const int channels, const int pictures,
                           const int run, const int runs) {
    FOR_EACH(part, runs, pixel, area, c, channels, WIDTH) {
        int sources[WIDTH];
        UNROLL for (int lane = 0; lane < WIDTH; lane++) {
            const int at = pixel * channels + c + lane;
            sources[lane] = from_pixel[at] < 0 ? -1 : AT(x, from_pixel[at], from_channel[at]);
        }
        for (int n = part * run; n < MIN(part * run + run, pictures); n++) {
            float lanes[WIDTH];
            UNROLL for (int lane = 0; lane < WIDTH; lane++)
                lanes[lane] = sources[lane] < 0 ? 0.0f : LOAD_ONE(x, sources[lane] + n * in_area * x_pitch);
            STORE(load_float(lanes), AT(y, n * area + pixel, c))
        }
    }
}
