// Neighbouring pixels' windows overlap, so one copy of a tile's patches can serve several columns of the window, called
// taps here. Tap t of a row of the tile is tap 0 of the row t further on, so the last rows give no output.
//
// The WINDOW arguments then describe only tap 0. It slides over `wide` positions in each row of the output, of which
// the first out_w are pixels. conv/taps.py works these out.
//
// Macros:
//   TILE_POSITIONS(taps)  The distance from one tile's first position to the next tile's.
#include "tensor_tiles.h"

#define TILE_POSITIONS(taps) (TILE_M + 1 - (taps))

// The output pixel of a tile's row, or -1 if it has none.
HELPER int pixel_of(const int first_position, const int row, const int taps, const int wide, const int out_w,
                    const int out_pixels) {
    const uint position = first_position + row, line = taps == 1 ? 0 : QUOTIENT(position, wide);
    const int column = position - line * wide, pixel = line * out_w + column;
    return (taps == 1 || (row < TILE_POSITIONS(taps) && column < out_w)) && pixel < out_pixels ? pixel : -1;
}
