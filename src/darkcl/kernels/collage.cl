// Training's pictures, as planar floats in 0..1. Cropping, flipping, turning and mosaics are all in the table of
// pieces that the host has drawn; see PIECE in graph/collage.py.

enum { LEFT, TOP, RIGHT, BOTTOM, START, SOURCE_W, SOURCE_H, FILL, WARP, OPACITY = WARP + 6, HUE, SATURATION, EXPOSURE,
       NOISE, SEED, FIELDS };

#define NUMBER(field) as_float(piece[field])
#define BYTE(bits, c) ((float)(((bits) >> (8 * (c))) & 255))

HELPER void sample(global const int *pixels, global const int *piece, const float column, const float row,
                   float *colour) {
    const int last_column = piece[SOURCE_W] - 1, last_row = piece[SOURCE_H] - 1;
    const float x = NUMBER(WARP) * column + NUMBER(WARP + 1) * row + NUMBER(WARP + 2);
    const float y = NUMBER(WARP + 3) * column + NUMBER(WARP + 4) * row + NUMBER(WARP + 5);
    const float near_x = CLAMP(x, 0.0f, (float)last_column), near_y = CLAMP(y, 0.0f, (float)last_row);
    const bool inside = (x >= near_x - 0.5f) & (x <= near_x + 0.5f) & (y >= near_y - 0.5f) & (y <= near_y + 0.5f);
    const int left = (int)near_x, top = (int)near_y, right = MIN(left + 1, last_column);
    const int upper = piece[START] + top * piece[SOURCE_W], lower = top < last_row ? upper + piece[SOURCE_W] : upper;
    const float across = near_x - (float)left, down = near_y - (float)top;
    const int corners[4] = {pixels[upper + left], pixels[upper + right], pixels[lower + left], pixels[lower + right]};
    UNROLL for (int c = 0; c < CHANNELS; c++) {
        const float above = BYTE(corners[0], c) + across * (BYTE(corners[1], c) - BYTE(corners[0], c));
        const float below = BYTE(corners[2], c) + across * (BYTE(corners[3], c) - BYTE(corners[2], c));
        colour[c] = (inside ? above + down * (below - above) : BYTE(piece[FILL], c)) * (1.0f / 255.0f);
    }
}

HELPER void recolour(global const int *piece, float *colour) {
#if CHANNELS < 3
    colour[0] = MIN(colour[0] * NUMBER(EXPOSURE), 1.0f);
#else
    const float red = colour[0], green = colour[1], blue = colour[2];
    const float value = MAX(MAX(red, green), blue), chroma = value - MIN(MIN(red, green), blue);
    const float unless_red = value == green ? blue - red + 2.0f * chroma : red - green + 4.0f * chroma;
    const float sixths = (value == red ? green - blue : unless_red) / MAX(chroma, 1e-9f) + 6.0f * NUMBER(HUE);
    const float saturation = MIN(chroma / MAX(value, 1e-9f) * NUMBER(SATURATION), 1.0f);
    const float exposed = MIN(value * NUMBER(EXPOSURE), 1.0f);
    UNROLL for (int c = 0; c < 3; c++) {
        const float positive = sixths + (float)(12 + 5 - 2 * c);
        const float place = positive - 6.0f * (float)(int)(positive * (1.0f / 6.0f));
        const float away = MIN(place, 4.0f - place);
        colour[c] = exposed * (1.0f - saturation * CLAMP(away, 0.0f, 1.0f));
    }
#endif
}

// The sum of a hash's four bytes is close to normal.
HELPER float noise_at(uint bits) {
    UNROLL for (int turn = 0; turn < 2; turn++) bits = (bits ^ (bits >> 16)) * 0x45d9f3bu;
    const int hash = as_int(bits ^ (bits >> 16));
    return (BYTE(hash, 0) + BYTE(hash, 1) + BYTE(hash, 2) + BYTE(hash, 3) - 510.0f) * (1.0f / 147.8f);
}

kernel void collage(global const int *restrict pixels, global const int *restrict pieces, WRITES_Y, const int rows,
                    const int h, const int w) {
    FOR_EACH(row, rows, column, w, once, 1, 1) {
        const int n = row / h, in_row = row - n * h;
        float total[CHANNELS];
        UNROLL for (int c = 0; c < CHANNELS; c++) total[c] = 0.0f;
        ROLLED for (int layer = 0; layer < PIECES; layer++) {
            global const int *piece = pieces + (n * PIECES + layer) * FIELDS;
            if (in_row >= piece[TOP] && in_row < piece[BOTTOM] && column >= piece[LEFT] && column < piece[RIGHT]) {
                float colour[CHANNELS];
                sample(pixels, piece, (float)column, (float)in_row, colour);
                recolour(piece, colour);
                if (NUMBER(NOISE) > 0.0f) {
                    const uint place = as_uint(piece[SEED]) + (uint)((in_row * w + column) * CHANNELS);
                    UNROLL for (int c = 0; c < CHANNELS; c++) colour[c] += NUMBER(NOISE) * noise_at(place + c);
                }
                UNROLL for (int c = 0; c < CHANNELS; c++)
                    total[c] += NUMBER(OPACITY) * (CLAMP(colour[c], 0.0f, 1.0f) - total[c]);
            }
        }
        UNROLL for (int c = 0; c < CHANNELS; c++) STORE(total[c], ((n * CHANNELS + c) * h + in_row) * w + column + once)
    }
}
