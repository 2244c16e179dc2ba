// Each output is the product of the inputs on the path from one node of a tree up to its root. `starts` holds that node
// for each output channel, or -1 where the output is zero.
//
// Macros: none of its own.

kernel void tree_paths(READS(x), global const int *restrict starts, global const int *restrict parents, WRITES_Y,
                       const int pixels, const int channels) {
    FOR_EACH(pixel, pixels, once, 1, c, channels, 1) {
        int node = starts[c];
        float product = node < 0 ? 0.0f : 1.0f;
        while (node >= 0) {
            product *= LOAD(x, AT(x, pixel + once, MAX(node, 0)));
            node = parents[MAX(node, 0)];
        }
        STORE(product, AT(y, pixel, c))
    }
}
