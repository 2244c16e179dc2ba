// Runs a table of small layers in one launch, on an NVIDIA GPU in FP16. There is one work-group for each compute unit,
// and each waits until all have finished the layer that it is about to read.
//
// A work-group has TILES_PER_GROUP warpgroups of 128 work-items. Each computes its own tile of a convolution. Where
// tiles are few and deep, `splits` warpgroups divide one tile's depth instead. A layer may also set `columns` to half
// of TILE_N, so that more compute units share the loading of the weights.
//
// Macros:
//   LAYER_FIELDS           The names of the ints in a row of the table. See Chained.launches in kernel.py.
//   PRODUCT, DEPTHWISE, MAXIMUM, MEAN, SCALE
//                          Values of a layer's `kind`. See layers.py.
//   MISH, SWISH, LOGISTIC  Values of its `activation`. Any other is a rectifier.

// Integer division would take much of a small layer's time. This is exact for a < 2^21, which layers.py ensures.
#define QUOTIENT(a, b) ((uint)rough_quotient((float)(int)(a) + 0.5f, (float)(int)(b)))

HELPER float rough_quotient(const float a, const float b) {
    return rough_divide(SPLAT(a), SPLAT(b)).x;
}

#include "fragments.h"
#include "taps.h"
#include "tensor_patches.h"

#define RING_BYTES (STAGES * STAGE_BYTES)
#define PIECES 4
#define GROUP ((int)get_group_id(0))
#define GROUPS ((int)get_num_groups(0))
// Consecutive warps are in different work-groups, so that a small layer still uses every compute unit.
#define WARP ((int)get_local_id(0) / 32 * GROUPS + GROUP)
#define WARPS (GROUPS * TILES_PER_GROUP * THREADS / 32)
#define MOST_POLLS (1 << 22)  // Takes seconds. It is reached only if the work-groups cannot all run at once.

typedef struct __attribute__((aligned(16))) {
    int LAYER_FIELDS;
} Layer;

#define WINDOW_OF(l)                                                                                         \
    (l)->in_h, (l)->in_w, (l)->channels, (l)->size_y, (l)->size_x, (l)->stride_y, (l)->stride_x, (l)->pad_y, \
    (l)->pad_x, (l)->dilation, (l)->out_h, (l)->pixels, (l)->group_filters

// The current layer's buffers, and what is needed to wait for its inputs.
typedef struct {
    global const half *x, *residual;
    global uchar *y;
    global const uchar *weights;
    global const float *bias;
    global int *finished, *overflowed;
    int known_finished, polls;
} Buffers;

HELPER void await_inputs(const Layer *layer, Buffers *buffers) {
    if (layer->after <= buffers->known_finished) return;
    if (get_local_id(0) == 32) {  // The first warp gets here last, since it reports the layer before.
        while (load_acquiring(buffers->finished + layer->after) < GROUPS && ++buffers->polls < MOST_POLLS) {}
        // A time-out sets both of the plan's flags. See runtime/flags.py.
        if (buffers->polls >= MOST_POLLS) buffers->overflowed[0] = buffers->overflowed[1] = 1;
    }
    buffers->known_finished = layer->after;
    barrier(CLK_LOCAL_MEM_FENCE);
}

HELPER float8 rectify(const float8 v, const int slope_bits) {
    return fmax(v, v * as_float(slope_bits));
}

HELPER uint4 load_residual(const Layer *layer, const Buffers *buffers, const int pixel, const int c) {
    const bool wanted = layer->residual_pitch && pixel >= 0 && c < layer->filters;
    return wanted ? *(global const uint4 *)(buffers->residual + pixel * layer->residual_pitch + c) : (uint4)(0);
}

HELPER void finish(float8 v, const uint4 residual, const Layer *layer, const Buffers *buffers, const int pixel,
                   const int c) {
    if (layer->activation == MISH) v = mish(&v);
    else if (layer->activation == SWISH) v = swish(&v);
    else if (layer->activation == LOGISTIC) v = logistic(&v);
    else v = rectify(v, layer->slope);
    if (layer->residual_pitch) v = rectify(v + unpack_eight_halves(residual), layer->after_slope);

    if (layer->y_is_float) {
        global float *to = (global float *)buffers->y + pixel * layer->y_pitch + c;
        float lanes[8];
        vstore8(v, 0, lanes);
        if (c + 8 <= layer->filters) ((global float4 *)to)[0] = v.lo, ((global float4 *)to)[1] = v.hi;
        else UNROLL for (int lane = 0; lane < 7; lane++) if (c + lane < layer->filters) to[lane] = lanes[lane];
        return;
    }
    global int *overflowed = buffers->overflowed;
    guard_half(v);
    global half *to = (global half *)buffers->y + c;
    if (layer->upsample == 1) {
        store_aligned_half(v, to + pixel * layer->y_pitch);
    } else {
        const int corner = 2 * (pixel + QUOTIENT(pixel, layer->out_w) * layer->out_w);
        UNROLL for (int copy = 0; copy < 4; copy++)
            store_aligned_half(v, to + (corner + copy / 2 * 2 * layer->out_w + copy % 2) * layer->y_pitch);
    }
}

// Adds up the splits of a tile's depth. Each warpgroup leaves its sums in its ring, and then totals some of the pieces,
// in a fixed order.
HELPER void add_splits(float8 pieces[PIECES], const uint ring, const int split, const int splits) {
    const uint own = ring + THREAD * 16, apart = THREADS * 16;
    UNROLL for (int i = 0; i < PIECES; i++) {
        if ((i & (splits - 1)) == split) continue;
        store_shared(pieces[i].lo, own + 2 * i * apart);
        store_shared(pieces[i].hi, own + (2 * i + 1) * apart);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < PIECES; i++) {
        if ((i & (splits - 1)) == split) {
            UNROLL for (int other = 1; other < TILES_PER_GROUP; other++) {
                const uint from = own + ((split ^ other) - split) * RING_BYTES + 2 * i * apart;
                if (other < splits) pieces[i] += (float8)(load_shared(from), load_shared(from + apart));
            }
        }
    }
}

HELPER void run_product(const Layer *layer, Buffers *buffers, const uint shared) {
    const int warpgroup = UNIFORM((int)get_local_id(0) / THREADS), splits = 1 << layer->split_bits;
    const int split = warpgroup & (splits - 1);
    const uint ring = shared + warpgroup * RING_BYTES;
    for (int task = GROUP; task < layer->tasks; task += GROUPS) {
        if (splits > 1 && task != GROUP) barrier(CLK_LOCAL_MEM_FENCE);  // Others may still be reading this ring's sums.
        const uint tile = (task * TILES_PER_GROUP + warpgroup) >> layer->split_bits;
        const int row_tile = QUOTIENT(tile, layer->panels), panel = tile - row_tile * layer->panels;
        const int first_position = row_tile * TILE_POSITIONS(layer->taps);
        const int c = panel * layer->columns + PIECE_COLUMN(LANE, 0);
        const int end = MIN((panel + 1) * layer->columns, layer->filters);
        // The first split's sums start from the bias, permuted as in fragments.h. It loads during the wait below.
        float sum[BANDS][WARP_N / 2];
        UNROLL for (int j = 0; j < WARP_N / 2; j += 2)
            load_pair_if(split == 0 && j / 16 * 32 < layer->columns, buffers->bias + (c + j / 16 * 32 + j % 16 / 4 * 2),
                         &sum[0][j], &sum[0][j + 1]);
        Patches patches;
        start_patches(&patches, first_position, split * layer->copies * TILE_K, 0, layer->x_pitch, layer->wide,
                      WINDOW_OF(layer));
        int own[2];
        UNROLL for (int lower = 0; lower < 2; lower++)
            own[lower] = pixel_of(first_position, WARP_ROW + PIECE_ROW(LANE, lower), layer->taps, layer->wide,
                                  layer->out_w, layer->out_pixels);
        await_inputs(layer, buffers);

        uint4 residuals[PIECES];
        UNROLL for (int i = 0; i < PIECES; i++)
            if ((i & (splits - 1)) == split) residuals[i] = load_residual(layer, buffers, own[i / 2], c + i % 2 * 32);
        const int steps = layer->copies * layer->taps, chunks = layer->columns * ROW_CHUNKS;
        global const uint4 *weights =
            (global const uint4 *)buffers->weights + (panel * splits + split) * steps * chunks;
        multiply_tile(sum, ring, steps, layer->taps, &patches, buffers->x, 0, layer->x_pitch, 0, weights, chunks,
                      WINDOW_OF(layer));

        TILE_BARRIER();  // The ring is about to be written again.
        float8 pieces[PIECES];
        UNROLL for (int i = 0; i < PIECES; i++) pieces[i] = piece(sum[0], i % 2, i / 2);
        if (splits > 1) add_splits(pieces, ring, split, splits);
        UNROLL for (int i = 0; i < PIECES; i++)
            if ((i & (splits - 1)) == split && own[i / 2] >= 0 && c + i % 2 * 32 < end)
                finish(pieces[i], residuals[i], layer, buffers, own[i / 2], c + i % 2 * 32);
    }
}

// In the other kinds of layer, a task is eight channels of a pixel. This declares where they are, and their window.
#define FIND_TASK(task)                                                                            \
    const int pixel = QUOTIENT(task, layer->filters / 8), c = (task) * 8 - pixel * layer->filters; \
    const int row = QUOTIENT(pixel, layer->out_w), n = QUOTIENT(row, layer->out_h);                \
    const int top = (row - n * layer->out_h) * layer->stride_y - layer->pad_y;                     \
    const int left = (pixel - row * layer->out_w) * layer->stride_x - layer->pad_x;

// A MEAN layer. A warp shares each task's taps among its lanes.
HELPER void run_mean(const Layer *layer, Buffers *buffers) {
    await_inputs(layer, buffers);
    const int taps = layer->size_y * layer->size_x;
    for (int task = WARP; task < layer->tasks; task += WARPS) {
        FIND_TASK(task)
        global const half *corner = buffers->x + ((n * layer->in_h + top) * layer->in_w + left) * layer->x_pitch + c;
        float8 sum = SPLAT(0.0f);
        _Pragma("unroll 4") for (int tap = LANE; tap < taps; tap += 32) {
            const int ky = QUOTIENT(tap, layer->size_x);
            sum += load_aligned_half(corner + (tap + ky * (layer->in_w - layer->size_x)) * layer->x_pitch);
        }
        float lanes[8];
        vstore8(sum, 0, lanes);
        UNROLL for (int mask = 16; mask > 0; mask /= 2)
            UNROLL for (int i = 0; i < 8; i++) lanes[i] += as_float(shuffle_xor(as_uint(lanes[i]), mask));
        if (LANE == 0) finish(vload8(0, lanes) * (1.0f / taps), (uint4)(0), layer, buffers, pixel, c);
    }
}

// A DEPTHWISE, MAXIMUM or SCALE layer. A work-item takes a whole task.
HELPER void run_window(const Layer *layer, Buffers *buffers, const bool depthwise) {
    await_inputs(layer, buffers);
    for (int task = WARP * 32 + LANE; task < layer->tasks; task += WARPS * 32) {
        FIND_TASK(task)
        const bool scales = !depthwise && layer->kind == SCALE;
        const uint4 other = load_residual(layer, buffers, scales ? n : pixel, c);
        float8 result = depthwise ? *(global const float8 *)(buffers->bias + c) : SPLAT(-FLT_MAX);
        int ky = 0, kx = 0;
        _Pragma("unroll 5") for (int tap = 0; tap < layer->size_y * layer->size_x; tap++) {
            const int in_y = CLAMP(top + ky, 0, layer->in_h - 1), in_x = CLAMP(left + kx, 0, layer->in_w - 1);
            const float8 value =
                load_aligned_half(buffers->x + ((n * layer->in_h + in_y) * layer->in_w + in_x) * layer->x_pitch + c);
            if (depthwise) {
                const float8 weight = ((global const float8 *)buffers->weights)[(tap * layer->filters + c) / 8];
                result += in_y == top + ky && in_x == left + kx ? value * weight : SPLAT(0.0f);
            } else {
                result = fmax(result, value);  // A clamped tap reads a pixel that is in the window anyway.
            }
            kx = kx + 1 == layer->size_x ? 0 : kx + 1;
            ky += kx == 0;
        }
        if (scales) result *= unpack_eight_halves(other);
        finish(result, scales ? (uint4)(0) : other, layer, buffers, pixel, c);
    }
}

// The address of buffer i, which is lane i's `held`.
HELPER global uchar *buffer_at(const ulong held, const int i) {
    return (global uchar *)upsample((uint)from_lane(held >> 32, i, 32), (uint)from_lane(held, i, 32));
}

// finished[i] counts the work-groups that have finished layer i. The last to finish resets all the counts to zero.
kernel __attribute__((reqd_work_group_size(TILES_PER_GROUP * THREADS, 1, 1)))
void chain(global const Layer *restrict layers, const int count, global int *finished, global int *overflowed,
           global const uchar *restrict parameters, global uchar *b0, global uchar *b1, global uchar *b2,
           global uchar *b3, global uchar *b4, global uchar *b5, global uchar *b6, global uchar *b7) {
    uint shared;
    DECLARE_SHARED(shared, SHARED_BYTES);
    const ulong held = (ulong)(LANE < 4 ? (LANE < 2 ? (LANE == 0 ? b0 : b1) : (LANE == 2 ? b2 : b3))
                                        : (LANE < 6 ? (LANE == 4 ? b4 : b5) : (LANE == 6 ? b6 : b7)));
    Buffers buffers;
    buffers.finished = finished, buffers.overflowed = overflowed, buffers.known_finished = -1, buffers.polls = 0;
    for (int index = 0; index < count; index++) {
        const Layer layer = layers[index];
        buffers.x = (global const half *)(buffer_at(held, layer.x_buffer) + layer.x_start);
        buffers.residual = (global const half *)(buffer_at(held, layer.residual_buffer) + layer.residual_start);
        buffers.y = buffer_at(held, layer.y_buffer) + layer.y_start;
        buffers.weights = parameters + layer.weights_start;
        buffers.bias = (global const float *)(parameters + layer.bias_start);

        if (layer.kind == PRODUCT) run_product(&layer, &buffers, shared);
        else if (layer.kind == DEPTHWISE) run_window(&layer, &buffers, true);
        else if (layer.kind == MEAN) run_mean(&layer, &buffers);
        else run_window(&layer, &buffers, false);

        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0 && index + 1 < count) INCREMENT_RELEASING(finished + index);
    }
    if (get_local_id(0) == 0 && fetch_and_increment(finished + count - 1) == GROUPS - 1)
        for (int index = 0; index < count; index++) finished[index] = 0;
}
