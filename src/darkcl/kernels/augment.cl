// Augmentation: makes training pictures, as planar floats in 0..1. The host describes every crop, flip, rotation and
// mosaic in a table of pieces; see PIECE in graph/ops/augment.py. A vector's lanes are neighbouring columns.
//
// Macros:
//   CHANNELS  The channels of a picture, from 1 to 4.
//   PIECES    The table's entries for each picture.
//   LANES     The list 0, 1, ..., WIDTH - 1.

enum { LEFT, TOP, RIGHT, BOTTOM, START, SOURCE_W, SOURCE_H, FILL, WARP, OPACITY = WARP + 6, HUE, SATURATION, EXPOSURE,
       NOISE, SEED, FIELDS };

typedef VECTOR_OF(uint) uintv;

#define FLOATS(v) CONVERT(float, v)
#define INTS(v) CONVERT(int, v)
#define NUMBER(field) as_float(piece[field])
#define BYTE(bits, c) FLOATS(((bits) >> (8 * (c))) & 255)

HELPER intv gather(global const int *pixels, const intv places) {
#if WIDTH == 1
    return pixels[places];
#else
    int lanes[WIDTH];
    VSTORE(WIDTH, places, lanes);
    UNROLL for (int lane = 0; lane < WIDTH; lane++) lanes[lane] = pixels[lanes[lane]];
    return load_vector(int, lanes);
#endif
}

HELPER void sample(global const int *pixels, global const int *piece, const floatv column, const float row,
                   floatv *colour) {
    const intv last_column = piece[SOURCE_W] - 1, last_row = piece[SOURCE_H] - 1, fill = piece[FILL];
    const floatv x = NUMBER(WARP) * column + (NUMBER(WARP + 1) * row + NUMBER(WARP + 2));
    const floatv y = NUMBER(WARP + 3) * column + (NUMBER(WARP + 4) * row + NUMBER(WARP + 5));
    const floatv near_x = CLAMP(x, SPLAT(0.0f), FLOATS(last_column)), near_y = CLAMP(y, SPLAT(0.0f), FLOATS(last_row));
    const intv inside = (x >= near_x - 0.5f) & (x <= near_x + 0.5f) & (y >= near_y - 0.5f) & (y <= near_y + 0.5f);
    const intv left = INTS(near_x), top = INTS(near_y), right = MIN(left + 1, last_column);
    const intv upper = piece[START] + top * piece[SOURCE_W], lower = top < last_row ? upper + piece[SOURCE_W] : upper;
    const floatv across = near_x - FLOATS(left), down = near_y - FLOATS(top);
    const intv upper_left = gather(pixels, upper + left), upper_right = gather(pixels, upper + right);
    const intv lower_left = gather(pixels, lower + left), lower_right = gather(pixels, lower + right);
    UNROLL for (int c = 0; c < CHANNELS; c++) {
        const floatv above = BYTE(upper_left, c) + across * (BYTE(upper_right, c) - BYTE(upper_left, c));
        const floatv below = BYTE(lower_left, c) + across * (BYTE(lower_right, c) - BYTE(lower_left, c));
        colour[c] = (inside ? above + down * (below - above) : BYTE(fill, c)) * (1.0f / 255.0f);
    }
}

HELPER void recolour(global const int *piece, floatv *colour) {
    const floatv one = 1.0f;
#if CHANNELS < 3
    colour[0] = MIN(colour[0] * NUMBER(EXPOSURE), one);
#else
    const floatv zero = 0.0f, tiny = 1e-9f, red = colour[0], green = colour[1], blue = colour[2];
    const floatv value = MAX(MAX(red, green), blue), chroma = value - MIN(MIN(red, green), blue);
    const floatv unless_red = value == green ? blue - red + 2.0f * chroma : red - green + 4.0f * chroma;
    const floatv sixths = (value == red ? green - blue : unless_red) / MAX(chroma, tiny) + 6.0f * NUMBER(HUE);
    const floatv saturation = MIN(chroma / MAX(value, tiny) * NUMBER(SATURATION), one);
    const floatv exposed = MIN(value * NUMBER(EXPOSURE), one);
    UNROLL for (int c = 0; c < 3; c++) {
        const floatv positive = sixths + (float)(12 + 5 - 2 * c);
        const floatv place = positive - 6.0f * FLOATS(INTS(positive * (1.0f / 6.0f)));
        const floatv away = MIN(place, 4.0f - place);
        colour[c] = exposed * (1.0f - saturation * CLAMP(away, zero, one));
    }
#endif
}

// The sum of a hash's four bytes is close to normal.
HELPER floatv noise_at(const intv place, const uint seed) {
    uintv bits = VECTOR_OF(as_uint)(place) + seed;
    UNROLL for (int turn = 0; turn < 2; turn++) bits = (bits ^ (bits >> 16)) * 0x45d9f3bu;
    const intv hash = as_intv(bits ^ (bits >> 16));
    return (BYTE(hash, 0) + BYTE(hash, 1) + BYTE(hash, 2) + BYTE(hash, 3) - 510.0f) * (1.0f / 147.8f);
}

kernel void augment(global const int *restrict pixels, global const int *restrict pieces, WRITES_Y, const int rows,
                    const int h, const int w) {
    FOR_EACH(row, rows, once, 1, first, w, WIDTH) {
        const int n = row / h, in_row = row - n * h;
        const intv column = first + once + (intv)(LANES);
        floatv total[CHANNELS], colour[CHANNELS];
        UNROLL for (int c = 0; c < CHANNELS; c++) total[c] = 0.0f;
        ROLLED for (int layer = 0; layer < PIECES; layer++) {
            global const int *piece = pieces + (n * PIECES + layer) * FIELDS;
            if (in_row >= piece[TOP] && in_row < piece[BOTTOM] && first + WIDTH > piece[LEFT] && first < piece[RIGHT]) {
                sample(pixels, piece, FLOATS(column), (float)in_row, colour);
                recolour(piece, colour);
                if (NUMBER(NOISE) > 0.0f) {
                    UNROLL for (int c = 0; c < CHANNELS; c++)
                        colour[c] += NUMBER(NOISE) * noise_at((in_row * w + column) * CHANNELS + c, piece[SEED]);
                }
                const intv covered = (column >= piece[LEFT]) & (column < piece[RIGHT]);
                const floatv opacity = covered ? SPLAT(NUMBER(OPACITY)) : SPLAT(0.0f);
                UNROLL for (int c = 0; c < CHANNELS; c++)
                    total[c] += opacity * (CLAMP(colour[c], SPLAT(0.0f), SPLAT(1.0f)) - total[c]);
            }
        }
        UNROLL for (int c = 0; c < CHANNELS; c++) STORE(total[c], ((n * CHANNELS + c) * h + in_row) * w + first)
    }
}
