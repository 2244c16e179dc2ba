// Runs a table of small layers, its links, in one launch. There is one work-group for each compute unit, and before a
// link they wait until all have finished the link that it reads. A work-group is TEAMS teams, and each team
// takes a tile of its own or, where tiles are few and deep, one of `splits` shares of a tile's depth.
#include "fragments.h"
#include "tensor_patches.h"

#define RING_BYTES (STAGES * STAGE_BYTES)
#define PIECES 4
#define GROUP ((int)get_group_id(0))
#define GROUPS ((int)get_num_groups(0))
#define MOST_POLLS (1 << 22)  // Seconds' worth. Only work-groups that cannot all run at once wait so long.

typedef struct {
    int LINK_FIELDS;
} Link;

#define WINDOW_OF(l)                                                                                              \
    (l)->in_h, (l)->in_w, (l)->channels, (l)->size_y, (l)->size_x, (l)->stride_y, (l)->stride_x, (l)->pad_y,      \
    (l)->pad_x, (l)->dilation, (l)->out_h, (l)->pixels, (l)->group_filters

// The tensors that a link names, and what is needed to wait for them.
typedef struct {
    global const half *x, *residual;
    global uchar *y;
    global const uchar *weights;
    global const float *bias;
    global int *finished, *overflowed;
    int known_finished, polls;
} Place;

HELPER void await_inputs(const Link *link, Place *place) {
    if (link->after <= place->known_finished) return;
    if (get_local_id(0) == 0) {
        while (load_acquiring(place->finished + link->after) < GROUPS && ++place->polls < MOST_POLLS) {}
        if (place->polls >= MOST_POLLS) *place->overflowed = 1;
    }
    place->known_finished = link->after;
    barrier(CLK_LOCAL_MEM_FENCE);
}

HELPER float8 rectify(const float8 v, const int slope_bits) {
    return fmax(v, v * as_float(slope_bits));
}

HELPER uint4 load_residual(const Link *link, const Place *place, const int pixel, const int c) {
    const bool wanted = link->residual_pitch && pixel < link->pixels && c < link->filters;
    return wanted ? *(global const uint4 *)(place->residual + pixel * link->residual_pitch + c) : (uint4)(0);
}

HELPER void finish(float8 v, const uint4 residual, const Link *link, const Place *place, const int pixel, const int c) {
    if (link->activation == MISH) v = mish(&v);
    else if (link->activation == SWISH) v = swish(&v);
    else if (link->activation == LOGISTIC) v = logistic(&v);
    else v = rectify(v, link->slope);
    if (link->residual_pitch) v = rectify(v + unpack_eight_halves(residual), link->after_slope);

    if (link->y_is_float) {
        global float *to = (global float *)place->y + pixel * link->y_pitch + c;
        float lanes[8];
        vstore8(v, 0, lanes);
        if (c + 8 <= link->filters) ((global float4 *)to)[0] = v.lo, ((global float4 *)to)[1] = v.hi;
        else UNROLL for (int lane = 0; lane < 7; lane++) if (c + lane < link->filters) to[lane] = lanes[lane];
        return;
    }
    global int *overflowed = place->overflowed;
    guard_half(v);
    global half *to = (global half *)place->y + c;
    if (link->upsample == 1) {
        store_aligned_half(v, to + pixel * link->y_pitch);
    } else {
        const int corner = 2 * (pixel + pixel / link->out_w * link->out_w);
        UNROLL for (int copy = 0; copy < 4; copy++)
            store_aligned_half(v, to + (corner + copy / 2 * 2 * link->out_w + copy % 2) * link->y_pitch);
    }
}

// The teams that share a tile leave their sums in their rings, and each adds up some of the pieces, in a fixed order.
HELPER void add_shares(float8 pieces[PIECES], const uint ring, const int share, const int splits) {
    const uint own = ring + MEMBER * 16, apart = THREADS * 16;
    UNROLL for (int i = 0; i < PIECES; i++) {
        store_shared(pieces[i].lo, own + 2 * i * apart);
        store_shared(pieces[i].hi, own + (2 * i + 1) * apart);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < PIECES; i++) {
        if ((i & (splits - 1)) == share) {
            UNROLL for (int other = 1; other < TEAMS; other++) {
                const uint from = own + ((share ^ other) - share) * RING_BYTES + 2 * i * apart;
                if (other < splits) pieces[i] += (float8)(load_shared(from), load_shared(from + apart));
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

HELPER void run_product(const Link *link, Place *place, const uint shared) {
    const int team = (int)get_local_id(0) / THREADS, splits = 1 << link->split_bits, share = team & (splits - 1);
    const uint ring = shared + team * RING_BYTES;
    for (int task = GROUP; task < link->tasks; task += GROUPS) {
        const uint tile = (task * TEAMS + team) >> link->split_bits;
        const int panel = tile % link->panels, first_pixel = tile / link->panels * TILE_M;
        Patches patches;
        start_patches(&patches, first_pixel + MEMBER / ROW_CHUNKS, PATCH_ROW_STEP,
                      share * link->steps * TILE_K + MEMBER % ROW_CHUNKS * CHUNK, 0, link->x_pitch, link->out_w,
                      WINDOW_OF(link));
        // The sums start from the bias, which is laid out as they are.
        float sum[BANDS][WARP_N / 2];
        UNROLL for (int j = 0; j < WARP_N / 2; j++) {
            const float bias = place->bias[panel * TILE_N + PIECE_COLUMN(LANE, j / 16) + j % 16 / 4 * 2 + j % 2];
            sum[0][j] = share == 0 ? bias : 0.0f;
        }
        await_inputs(link, place);

        const int pixel = first_pixel + WARP_ROW + PIECE_ROW(LANE, 0), c = panel * TILE_N + PIECE_COLUMN(LANE, 0);
        uint4 residuals[PIECES];
        UNROLL for (int i = 0; i < PIECES; i++)
            if ((i & (splits - 1)) == share) residuals[i] = load_residual(link, place, pixel + i / 2 * 8, c + i % 2 * 32);
        global const uint4 *weights = (global const uint4 *)place->weights;
        multiply_tile(sum, ring, link->steps, &patches, place->x, 0, link->x_pitch,
                      weights + (panel * splits + share) * link->steps * WEIGHT_CHUNKS, WINDOW_OF(link));

        TEAM_BARRIER();  // The ring is about to be written again.
        float8 pieces[PIECES];
        UNROLL for (int i = 0; i < PIECES; i++) pieces[i] = piece(sum[0], i % 2, i / 2);
        if (splits > 1) add_shares(pieces, ring, share, splits);
        UNROLL for (int i = 0; i < PIECES; i++)
            if ((i & (splits - 1)) == share && pixel + i / 2 * 8 < link->pixels && c + i % 2 * 32 < link->filters)
                finish(pieces[i], residuals[i], link, place, pixel + i / 2 * 8, c + i % 2 * 32);
    }
}

// A maximum or a depthwise convolution. A work-item takes eight channels of a pixel, and warps are dealt out in turn.
HELPER void run_window(const Link *link, Place *place, const bool depthwise) {
    await_inputs(link, place);
    const int first = ((int)get_local_id(0) / 32 * GROUPS + GROUP) * 32 + LANE;
    for (int task = first; task < link->tasks; task += GROUPS * TEAMS * THREADS) {
        const uint pixel = (uint)task / (uint)(link->filters / 8), row = pixel / link->out_w, n = row / link->out_h;
        const int c = task * 8 - pixel * link->filters;
        const int top = (row - n * link->out_h) * link->stride_y - link->pad_y;
        const int left = (pixel - row * link->out_w) * link->stride_x - link->pad_x;
        float8 result = depthwise ? *(global const float8 *)(place->bias + c) : SPLAT(-FLT_MAX);
        int ky = 0, kx = 0;
        _Pragma("unroll 5") for (int tap = 0; tap < link->size_y * link->size_x; tap++) {
            const int in_y = CLAMP(top + ky, 0, link->in_h - 1), in_x = CLAMP(left + kx, 0, link->in_w - 1);
            const float8 value = load_aligned_half(place->x + ((n * link->in_h + in_y) * link->in_w + in_x) * link->x_pitch + c);
            if (depthwise) {
                const float8 weight = ((global const float8 *)place->weights)[(tap * link->filters + c) / 8];
                result += in_y == top + ky && in_x == left + kx ? value * weight : SPLAT(0.0f);
            } else {
                result = fmax(result, value);  // The nearest pixel is under the window too.
            }
            kx = kx + 1 == link->size_x ? 0 : kx + 1;
            ky += kx == 0;
        }
        finish(result, load_residual(link, place, pixel, c), link, place, pixel, c);
    }
}

#define BUFFER(i) \
    ((i) < 4 ? ((i) < 2 ? ((i) == 0 ? b0 : b1) : ((i) == 2 ? b2 : b3)) : ((i) < 6 ? ((i) == 4 ? b4 : b5) : ((i) == 6 ? b6 : b7)))

// `finished` counts, for each link, the work-groups that are past it. It is all zeros before and after.
kernel __attribute__((reqd_work_group_size(TEAMS * THREADS, 1, 1)))
void chain(global const Link *restrict links, const int count, global int *finished, global int *overflowed,
           global const uchar *restrict parameters, global uchar *b0, global uchar *b1, global uchar *b2,
           global uchar *b3, global uchar *b4, global uchar *b5, global uchar *b6, global uchar *b7) {
    uint shared;
    DECLARE_SHARED(shared, SHARED_BYTES);
    Place place;
    place.finished = finished, place.overflowed = overflowed, place.known_finished = -1, place.polls = 0;
    for (int index = 0; index < count; index++) {
        const Link link = links[index];
        place.x = (global const half *)(BUFFER(link.x_buffer) + link.x_start);
        place.residual = (global const half *)(BUFFER(link.residual_buffer) + link.residual_start);
        place.y = BUFFER(link.y_buffer) + link.y_start;
        place.weights = parameters + link.weights_start;
        place.bias = (global const float *)(parameters + link.bias_start);

        if (link.kind == PRODUCT) run_product(&link, &place, shared);
        else if (link.kind == DEPTHWISE) run_window(&link, &place, true);
        else run_window(&link, &place, false);

        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0 && index + 1 < count) INCREMENT_RELEASING(finished + index);
    }
    if (get_local_id(0) == 0 && exchange_for_next(finished + count - 1) == GROUPS - 1)
        for (int index = 0; index < count; index++) finished[index] = 0;
}
