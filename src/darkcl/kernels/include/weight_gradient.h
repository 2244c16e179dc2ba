// Addresses the two matrices of a weight gradient on a GPU. This is a matrix product whose depth is the output's
// pixels. Its rows are each tap's input channels, padded to a multiple of CHUNK, and its columns are the filters.
// Padding may hold anything, since its sums are never stored.
//
// Macros:
//   TILE_M, TILE_N  The rows and columns of the tile that a work-group computes. Set by Python.
//   TILE_K          The pixels in one step. Each work-item fetches from one of them. Set by Python.
//   THREADS         The work-group's size. Set by Python.
//   CHUNK           The channels that one load takes. Set by the kernel.
//   TILING          Declares the parameters that divide the work. `run` is the pixels in one split of the depth.
//   FIND_TILE       Declares this work-group's split, first_row, first_filter, end and steps.
//   MEMBER          This work-item's local id.
//   FETCHED_CHUNK(i)
//                   Which chunk of its pixel this work-item's load i takes. The includer may define another order.
#include "window.h"

#define FETCHERS (THREADS / TILE_K)  // The work-items that share a pixel.
#define LEFT_LOADS (TILE_M / CHUNK / FETCHERS)
#define RIGHT_LOADS (TILE_N / CHUNK / FETCHERS)
#define MEMBER ((int)get_local_id(0))
#ifndef FETCHED_CHUNK
#define FETCHED_CHUNK(i) ((i) * FETCHERS + MEMBER % FETCHERS)
#endif
#define PADDED_CHANNELS ((channels + CHUNK - 1) / CHUNK * CHUNK)

#define TILING const int out_w, const int filters, const int row_tiles, const int panels, const int run

// Consecutive tiles read the same pixels, which keeps those in cache.
#define FIND_TILE                                                                               \
    const int tile = ITEM / THREADS, split = tile / (panels * row_tiles);                       \
    const int first_filter = tile % panels * TILE_N, first_row = tile / panels % row_tiles * TILE_M; \
    const int end = MIN(split * run + run, pixels), steps = (end - split * run + TILE_K - 1) / TILE_K;

// A work-item's position in the output, which moves on by TILE_K pixels at each step without dividing.
typedef struct {
    int down[LEFT_LOADS], across[LEFT_LOADS], shift[LEFT_LOADS];  // Each chunk's tap, relative to the window.
    int pixel, picture, row, column;
    int pictures_on, rows_on, columns_on;  // TILE_K pixels, as whole pictures, rows and columns.
} Walk;

HELPER void start_walk(Walk *walk, const int first_pixel, const int first_row, const int pitch, const int out_w,
                       WINDOW) {
    UNROLL for (int i = 0; i < LEFT_LOADS; i++) {
        const int row = first_row + FETCHED_CHUNK(i) * CHUNK, tap = row / PADDED_CHANNELS;
        const int down = tap / size_x * dilation - pad_y;
        walk->across[i] = tap % size_x * dilation - pad_x;
        walk->shift[i] = (down * in_w + walk->across[i]) * pitch + row - tap * PADDED_CHANNELS;
        walk->down[i] = tap < size_y * size_x ? down : -(1 << 30);
    }
    walk->pixel = first_pixel + MEMBER / FETCHERS;
    walk->column = walk->pixel % out_w;
    walk->row = walk->pixel / out_w % out_h;
    walk->picture = walk->pixel / out_w / out_h;
    walk->columns_on = TILE_K % out_w;
    walk->rows_on = TILE_K / out_w % out_h;
    walk->pictures_on = TILE_K / out_w / out_h;
}

HELPER void walk_on(Walk *walk, const int out_h, const int out_w) {
    walk->pixel += TILE_K;
    walk->column += walk->columns_on;
    const bool next_row = walk->column >= out_w;
    walk->column -= next_row ? out_w : 0;
    walk->row += walk->rows_on + next_row;
    const bool next_picture = walk->row >= out_h;
    walk->row -= next_picture ? out_h : 0;
    walk->picture += walk->pictures_on + next_picture;
}

// The offset in x of chunk i, or -1 if it is padding.
HELPER int left_chunk(const Walk *walk, const int i, const int end, const int pitch, WINDOW) {
    const int top = walk->row * stride_y, left = walk->column * stride_x;
    const bool inside = (walk->pixel < end) & WITHIN(top + walk->down[i], in_h) & WITHIN(left + walk->across[i], in_w);
    return inside ? ((walk->picture * in_h + top) * in_w + left) * pitch + walk->shift[i] : -1;
}

HELPER int right_chunk(const Walk *walk, const int i, const int end, const int pitch, const int first_filter,
                       const int filters) {
    const int filter = first_filter + FETCHED_CHUNK(i) * CHUNK;
    return walk->pixel < end && filter < filters ? walk->pixel * pitch + filter : -1;
}

// The row of the partial sums for a row of the left side, or -1 if it is padding.
HELPER int stored_row(const int row, const int split, WINDOW) {
    const int tap = row / PADDED_CHANNELS, c = row - tap * PADDED_CHANNELS, taps = size_y * size_x;
    return tap < taps && c < channels ? (split * taps + tap) * channels + c : -1;
}
