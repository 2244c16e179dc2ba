// How kernels declare, index, load and store tensors. A tensor `t` is three arguments: a buffer, t_offset and t_pitch.
// It is NHWC: channel c of pixel p is at t_offset + p * t_pitch + c, and pixels count through the whole batch.
//
// Macros:
//   t_type           The element type of tensor t, float or half. Set by Python, as x_type, y_type and so on.
//   t_access         The same, with the prefix aligned_ if its vectors are known to be aligned. Set by Python.
//   ROW_PER_ITEM     1 on a CPU, where a work-item loops over a whole row. Set by Python.
//   READS(t)         Declares an input's parameters. READ_ARGUMENTS(t) passes them on to a helper.
//   WRITES_Y         Declares the output's, which is always called y. Y_ARGUMENTS passes them on.
//   AT(t, pixel, c)  The index of a value.
//   LOAD(t, at)      A vector from that index, as floats. LOAD_ONE gives one float.
//   STORE(v, at)     Stores a vector in y, and checks for overflow if y is half.
//   FOR_EACH         Loops over this work-item's part of the output. See below.

// source.py redefines this as `restrict` just before the kernel. Helpers go without, since a helper's restrict
// parameter leaves an LLVM intrinsic that Oclgrind and the Raspberry Pi's compiler refuse.
#define RESTRICT

#define READS(t) global const t##_type *RESTRICT t, const int t##_offset, const int t##_pitch
#define READ_ARGUMENTS(t) t, t##_offset, t##_pitch

// If y is half, the overflow flag follows as one more argument. See halves_common.h.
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

// Loads the first `count` lanes of a vector, and sets the others to zero.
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

// Stores the first `count` lanes in y, `step` elements apart.
#define STORE_LANES(v, at, count, step)                                       \
    {                                                                         \
        float lanes[WIDTH];                                                   \
        PASTE(guard_, y_type)(v);                                             \
        store_float(v, lanes);                                                \
        global y_type *to = y + (at);                                         \
        UNROLL for (int lane = 0; lane < WIDTH; lane++, to += (step))         \
            if (lane < (count)) PASTE(store_one_, y_type)(lanes[lane], to);   \
    }

// Declares `row`, `column` and `c`, and runs the next statement for each row, each column and each `step` channels. On
// a CPU a work-item takes a whole row, and a last step that does not fit overlaps the one before. Elsewhere it takes
// one step, which must divide the channels. A kernel that needs only two axes gives the third a length of 1 and names
// it `once`. That is always 0, and is added to an index only so that compilers do not warn of an unused variable.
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
