// Copies a convolution's patches into the left matrix of a tensor-core stage. This is what patches.h does for other
// kernels, in fewer instructions, since the tensor cores would otherwise wait for them.
//
// Macros:
//   POINTWISE       1 for a 1x1 window with no stride or padding, which needs no bounds tests. Set by Python.
//   WHOLE_CHUNKS    1 if the channels are a multiple of CHUNK. Otherwise each tap's are padded. Set by Python.
//   PATCH_ROWS      The rows from which one work-item copies a chunk at each step.
//   PATCH_ROW_STEP  The distance between them.
#include "tensor_tiles.h"
#include "window.h"

#define PATCH_ROW_STEP (THREADS / ROW_CHUNKS)
#define PATCH_ROWS (TILE_M / PATCH_ROW_STEP)
#define PADDED_CHANNELS ((channels + CHUNK - 1) / CHUNK * CHUNK)
#define LEFT_TRANSPOSED 0
#define RIGHT_TRANSPOSED 0

// A mask has a bit for each row of the window, one for the depth's padding, and then one for each column. Python offers
// only windows whose masks fit in 32 bits.
typedef struct {
    int corner[PATCH_ROWS];    // Where the window's top left corner would be in x.
    uint outside[PATCH_ROWS];  // A mask of what lies outside the picture.
    int c, ky, kx;
    int shift;  // The current tap's offset from the corner.
    uint tap;   // A mask of its row and column.
} Patches;

// Along one axis, a bit for each tap that is inside the picture.
HELPER uint taps_inside(const int start, const int length, const int size, const int dilation) {
    int first = MAX(-start, 0), end = CLAMP(length - start, 0, size * dilation);
    if (dilation > 1) first = QUOTIENT(first + dilation - 1, dilation), end = QUOTIENT(end + dilation - 1, dilation);
    return ((1u << end) - 1) & ~0u << MIN(first, size);
}

HELPER void find_tap(Patches *patches, const int pitch, WINDOW) {
    ROLLED while (patches->c >= PADDED_CHANNELS) {
        patches->c -= PADDED_CHANNELS;
        const int wraps = patches->kx + 1 == size_x;
        patches->kx = wraps ? 0 : patches->kx + 1;
        patches->ky += wraps;
    }
    patches->shift = (patches->ky * in_w + patches->kx) * dilation * pitch;
    patches->tap = 1u << MIN(patches->ky, size_y) | 2u << (size_y + patches->kx);
}

// `depth` is where the tile's first step starts. Rows past the last pixel read that pixel again, so they have its sums.
HELPER void start_patches(Patches *patches, const int first_pixel, const int depth, const int origin, const int pitch,
                          const int out_w, WINDOW) {
    const int first = first_pixel + THREAD / ROW_CHUNKS, chunk = THREAD % ROW_CHUNKS;
    patches->c = depth + chunk * CHUNK;
    patches->ky = patches->kx = patches->shift = 0;
#if POINTWISE
    UNROLL for (int i = 0; i < PATCH_ROWS; i++)
        patches->corner[i] = origin + MIN(first + i * PATCH_ROW_STEP, pixels - 1) * pitch;
#else
    // ROW_CHUNKS neighbouring lanes have the same rows, so each finds only some of them.
    UNROLL for (int done = 0; done < PATCH_ROWS; done += ROW_CHUNKS) {
        const uint pixel = (uint)MIN(first + (done + chunk) * PATCH_ROW_STEP, pixels - 1);
        const uint row = QUOTIENT(pixel, out_w), picture = QUOTIENT(row, out_h);
        const int top = (int)(row - picture * (uint)out_h) * stride_y - pad_y;
        const int left = (int)(pixel - row * (uint)out_w) * stride_x - pad_x;
        const int corner = origin + (((int)picture * in_h + top) * in_w + left) * pitch;
        const uint inside =
            taps_inside(top, in_h, size_y, dilation) | taps_inside(left, in_w, size_x, dilation) << size_y << 1;
        UNROLL for (int i = done; i < MIN(done + ROW_CHUNKS, PATCH_ROWS); i++) {
            patches->corner[i] = from_lane(corner, i - done, ROW_CHUNKS);
            patches->outside[i] = from_lane(~inside, i - done, ROW_CHUNKS);
        }
    }
    find_tap(patches, pitch, WINDOW_ARGUMENTS);
#endif
}

// Starts one step's copies, and moves `patches` on to the next step.
HELPER void copy_patches(const uint stage, Patches *patches, READS(x), const int zero_word, WINDOW) {
    const uint first = stage + SWIZZLED(THREAD / ROW_CHUNKS, THREAD % ROW_CHUNKS);
    const int bytes = WHOLE_CHUNKS ? 16 : 2 * MIN(CHUNK, channels - patches->c);
    const int tap = patches->shift + patches->c;
    UNROLL for (int i = 0; i < PATCH_ROWS; i++) {
        const bool exists = POINTWISE ? patches->c < channels : !(patches->outside[i] & patches->tap);
        global const half *from = PTX >= 80 || exists ? x + (tap + patches->corner[i]) : x;  // Turing reads even 0 bytes.
        const uint to = first + i * PATCH_ROW_STEP * ROW_BYTES;
#ifdef INTEGER  // A copy can only pad with zeros, and bytes are padded with their zero point.
        if (exists) COPY_ASYNC(to, from, 16); else store_shared((float4)(as_float(zero_word)), to);
#else
        COPY_ASYNC(to, from, exists ? bytes : 0);
#endif
    }
    patches->c += TILE_K;
    if (!POINTWISE && patches->c >= PADDED_CHANNELS) find_tap(patches, x_pitch, WINDOW_ARGUMENTS);
}
