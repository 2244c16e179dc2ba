// A tensor `t` is a buffer, an offset and a pitch. The preamble says how it is stored: t_type and t_access.

// This becomes `restrict` where the kernel starts. A helper's restrict parameter would leave an LLVM intrinsic behind
// that Oclgrind and the Raspberry Pi's compiler refuse.
#define RESTRICT

#define READS(t) global const t##_type *RESTRICT t, const int t##_offset, const int t##_pitch
#define READ_ARGUMENTS(t) t, t##_offset, t##_pitch

// A kernel's output is always called y. Storing it in a narrower type brings one more argument.
#define WRITES_Y global y_type *RESTRICT y, const int y_offset, const int y_pitch PASTE(guard_parameter_, y_type)
#define Y_ARGUMENTS y, y_offset, y_pitch PASTE(guard_argument_, y_type)
#define guard_parameter_float
#define guard_argument_float
#define guard_float(v)

#define AT(t, pixel, c) (t##_offset + (pixel) * t##_pitch + (c))
#define LOAD(t, at) PASTE(load_, t##_access)(t + (at))
#define LOAD_ONE(t, at) PASTE(load_one_, t##_type)(t + (at))
#define load_one_float(p) (*(p))
#define store_one_float(v, p) (*(p) = (v))

#define STORE(v, at)                               \
    {                                              \
        const floatv stored = (v);                 \
        PASTE(guard_, y_type)(stored);             \
        PASTE(store_, y_access)(stored, y + (at)); \
    }

// A vector of which only `count` lanes may exist. The others are zero.
#define LOAD_SOME(into, t, at, count)                                     \
    if ((count) >= WIDTH) {                                               \
        into = LOAD(t, at);                                               \
    } else {                                                              \
        float lanes[WIDTH];                                               \
        UNROLL for (int lane = 0; lane < WIDTH; lane++) {                 \
            const float one = LOAD_ONE(t, (at) + MIN(lane, (count) - 1)); \
            lanes[lane] = lane < (count) ? one : 0.0f;                    \
        }                                                                 \
        into = load_float(lanes);                                         \
    }

// The first `count` lanes, `step` apart.
#define STORE_LANES(v, at, count, step)                                       \
    {                                                                         \
        float lanes[WIDTH];                                                   \
        PASTE(guard_, y_type)(v);                                             \
        store_float(v, lanes);                                                \
        global y_type *to = y + (at);                                         \
        UNROLL for (int lane = 0; lane < WIDTH; lane++, to += (step))         \
            if (lane < (count)) PASTE(store_one_, y_type)(lanes[lane], to);   \
    }

// Runs the next statement for each row, column and `step` channels. On a CPU a work-item takes a whole row, and a
// last step that does not fit overlaps the one before. Elsewhere it takes one step, which must divide the channels.
#if ROW_PER_ITEM
#define FOR_EACH(row, rows, column, columns, c, channels, step)                      \
    const int row = ITEM;                                                            \
    for (int column = 0; row < (rows) && column < (columns); column++)               \
        for (int next = (step), c = 0; next < (channels) + (step); next += (step), c = MIN(next, (channels)) - (step))
#else
#define FOR_EACH(row, rows, column, columns, c, channels, step)            \
    const int place = (int)((uint)ITEM / (uint)((channels) / (step)));     \
    const int c = ITEM * (step) - place * (channels);                      \
    const int row = (int)((uint)place / (uint)(columns));                  \
    const int column = place - row * (columns);                            \
    if (row < (rows))
#endif
