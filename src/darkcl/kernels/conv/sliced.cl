// Convolution for layers too small to fill a GPU, by slicing the depth ("sliced-K"). A work-group computes one tile of
// 8 pixels by 32 filters. Each slice of the depth is summed by 32 of its work-items, straight from global memory, and
// the slices are then added up in local memory. The depth is counted in chunks, each four channels of one tap (one
// position in the window). The weights are packed as [panel][depth][32 filters].
//
// Macros:
//   SLICES     How many slices the depth is cut into.
//   POINTWISE  1 for a 1x1 window with no stride or padding.
#include "epilogue.h"
#include "window.h"

#define COLUMNS 8  // Work-items across a tile's filters.
#define ROWS 4     // Work-items down its pixels.
#define ITEM_M 2   // Pixels per work-item, each for four filters. Four pixels were slower on an H200.
#define TILE_M (ROWS * ITEM_M)
#define THREADS (SLICES * ROWS * COLUMNS)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void sliced(READS(x), global const float4 *restrict weights, WINDOW, const int panels, const int chunks_per_slice,
            EPILOGUE) {
    local float4 partial[SLICES][TILE_M * COLUMNS];

    const int thread = (int)get_local_id(0), tile = ITEM / THREADS;
    const int panel = tile % panels, first_pixel = tile / panels * TILE_M;
    const int column = thread % COLUMNS, row = thread / COLUMNS % ROWS, slice = thread / (COLUMNS * ROWS);
    const int tap_chunks = channels / 4, chunks = size_y * size_x * tap_chunks;
    const int begin = slice * chunks_per_slice, end = MIN(begin + chunks_per_slice, chunks);
    weights += (panel * chunks + MIN(begin, chunks - 1)) * 4 * COLUMNS + column;

    // Where each pixel's window starts in the input. Pixels past the end repeat the last one, and are never stored.
    float4 sum[ITEM_M];
    int corner[ITEM_M], top[ITEM_M], left[ITEM_M];
    UNROLL for (int i = 0; i < ITEM_M; i++) {
        const uint pixel = (uint)MIN(first_pixel + i * ROWS + row, pixels - 1), line = pixel / (uint)out_w;
        sum[i] = SPLAT(0.0f);
        top[i] = POINTWISE ? 0 : (int)(line % (uint)out_h) * stride_y - pad_y;
        left[i] = POINTWISE ? 0 : (int)(pixel - line * (uint)out_w) * stride_x - pad_x;
        corner[i] = POINTWISE ? (int)pixel : ((int)(line / (uint)out_h) * in_h + top[i]) * in_w + left[i];
    }

    // The slice's first chunk is channel c of the tap at (dy, dx) in the window.
    const int tap = POINTWISE ? 0 : begin / tap_chunks;
    int c = (begin - tap * tap_chunks) * 4, dy = tap / size_x * dilation, dx = tap % size_x * dilation;
    _Pragma("unroll 2") for (int chunk = begin; chunk < end; chunk++, weights += 4 * COLUMNS) {
        const float4 w0 = weights[0], w1 = weights[COLUMNS], w2 = weights[2 * COLUMNS], w3 = weights[3 * COLUMNS];
        UNROLL for (int i = 0; i < ITEM_M; i++) {
            const bool inside = POINTWISE | (WITHIN(top[i] + dy, in_h) & WITHIN(left[i] + dx, in_w));
            // In the padding, load from a valid address and discard the value, so that the load needs no branch.
            const float4 loaded = LOAD(x, inside ? AT(x, corner[i] + dy * in_w + dx, c) : x_offset);
            const float4 v = inside ? loaded : SPLAT(0.0f);
            sum[i] = v.w * w3 + (v.z * w2 + (v.y * w1 + (v.x * w0 + sum[i])));
        }
        c += 4;
#if !POINTWISE
        if (c == channels) {
            c = 0;
            dx += dilation;
            if (dx == size_x * dilation) dx = 0, dy += dilation;
        }
#endif
    }

    UNROLL for (int i = 0; i < ITEM_M; i++) partial[slice][(i * ROWS + row) * COLUMNS + column] = sum[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    // One work-item for each vector of the tile adds up its slices, in a fixed order so that runs repeat exactly.
    if (thread < TILE_M * COLUMNS) {
        float4 total = partial[0][thread];
        UNROLL for (int each = 1; each < SLICES; each++) total += partial[each][thread];
        const int pixel = first_pixel + thread / COLUMNS, filter = (panel * COLUMNS + column) * 4;
        if (pixel < pixels && filter < filters) FINISH(total, pixel, filter);
    }
}
