// y = formula(inputs) over arrays of any rank, perhaps reduced along one axis, perhaps with x0 read by index.
// A work-item takes `lane_tile` positions of one axis, WIDTH at a time, for `row_tile` positions of another.
//
//   INPUTS, EACH_INPUT    how many inputs there are, and a macro applied to each
//   LOOKUPS, EACH_INDEX   the same for the inputs that are indices into x0
//   REDUCES               whether `run` positions give one result; the formula's last input is then the result so far
//   CHECKED               whether a result equal to INT_MAX sets `out_of_range`
//
// The table has a column for each input, one for y, three that count positions, and a length. Its rows are named
// below. Those from FIRST_LOOP on are the axes that work-items are spread over, from the fastest.
enum { Y = INPUTS, FIRST_LANE, FIRST_ROW, FIRST_DEPTH, LENGTH, COLUMNS };
enum { START, LANE_STEP, ROW_STEP, DEPTH_STEP, INDEX_LIMIT, INDEX_STEP, FIRST_LOOP };

#define TABLE(row, column) table[(row) * COLUMNS + (column)]
#define PLACE(i, t) (t##_offset + at[i] + row * row_step[i] + lane * lane_step[i] + k * depth_step[i])
#define PARAMETER(i, t) READS(t),

// The lanes past `count` repeat the last. `shift` is how far the indices move lane j.
#define FETCH_LANES(i, t, shift)                                                 \
    {                                                                            \
        float each[WIDTH];                                                       \
        for (int next = 0; next < WIDTH; next++) {                               \
            const int j = MIN(next, count - 1);                                  \
            each[next] = LOAD_ONE(t, PLACE(i, t) + j * lane_step[i] + (shift));  \
        }                                                                        \
        values[i] = load_float(each);                                            \
    }

#define FETCH(i, t)                                                                                   \
    {                                                                                                 \
        const int shift = (i) == 0 ? first_shift : 0;                                                 \
        if (WIDTH == 1 || lane_step[i] == 0) values[i] = SPLAT(LOAD_ONE(t, PLACE(i, t) + shift));     \
        else if (lane_step[i] == 1 && count == WIDTH) values[i] = LOAD(t, PLACE(i, t) + shift);       \
        else FETCH_LANES(i, t, shift)                                                                 \
    }

#define SHIFT(i, t) \
    + TABLE(INDEX_STEP, i) * in_range(as_int(t[PLACE(i, t) + j * lane_step[i]]), TABLE(INDEX_LIMIT, i), &wrong)
#define VARIES(i, t) | lane_step[i]

HELPER int in_range(const int index, const int length, int *wrong) {
    const int place = index < 0 ? index + length : index;
    *wrong |= (uint)place >= (uint)length;
    return CLAMP(place, 0, length - 1);
}

kernel void strided(EACH_INPUT(PARAMETER) WRITES_Y, global int *out_of_range, global const int *restrict table,
                    const int loops, const int items, const int lanes_in_all, const int lane_tile, const int rows,
                    const int row_tile, const int depth, const int run, const int neutral) {
    if (ITEM >= items) return;
    int at[LENGTH], lane_step[LENGTH], row_step[LENGTH], depth_step[LENGTH], wrong = 0;
    UNROLL for (int i = 0; i < LENGTH; i++) {
        at[i] = TABLE(START, i);
        lane_step[i] = TABLE(LANE_STEP, i);
        row_step[i] = TABLE(ROW_STEP, i);
        depth_step[i] = TABLE(DEPTH_STEP, i);
    }
    int rest = ITEM;
    ROLLED for (int loop = FIRST_LOOP; loop < FIRST_LOOP + loops; loop++) {
        const int outer = (int)((uint)rest / (uint)TABLE(loop, LENGTH)), index = rest - outer * TABLE(loop, LENGTH);
        UNROLL for (int i = 0; i < LENGTH; i++) at[i] += index * TABLE(loop, i);
        rest = outer;
    }
    const int own_rows = MIN(row_tile, rows - at[FIRST_ROW]);
    const int own_lanes = ROW_PER_ITEM ? MIN(lane_tile, lanes_in_all - at[FIRST_LANE]) : 1;
    const int own_depth = REDUCES ? MIN(run, depth - at[FIRST_DEPTH]) : 1;
    ROLLED for (int row = 0; row < own_rows; row++) {
        ROLLED for (int lane = 0; lane < own_lanes; lane += WIDTH) {
            const int count = MIN(WIDTH, own_lanes - lane);
            floatv values[INPUTS + 1];
            values[Y] = SPLAT(as_float(neutral));
            for (int k = 0; k < own_depth; k++) {
                int first_shift = 0;
#if LOOKUPS
                {
                    const int j = 0;
                    first_shift = 0 EACH_INDEX(SHIFT);
                }
                if (WIDTH > 1 && (0 EACH_INDEX(VARIES)) != 0) first_shift = 0;
#endif
                EACH_INPUT(FETCH)
#if LOOKUPS && WIDTH > 1
                if ((0 EACH_INDEX(VARIES)) != 0) FETCH_LANES(0, x0, 0 EACH_INDEX(SHIFT))
#endif
                values[Y] = formula(values);
            }
            const int place = y_offset + at[Y] + row * row_step[Y] + lane * lane_step[Y];
            if (WIDTH == 1 || (lane_step[Y] == 1 && count == WIDTH)) STORE(values[Y], place)
            else STORE_LANES(values[Y], place, count, lane_step[Y])
#if CHECKED
            float results[WIDTH];
            store_float(values[Y], results);
            UNROLL for (int j = 0; j < WIDTH; j++) wrong |= as_int(results[j]) == INT_MAX;
#endif
        }
    }
    if (wrong) *out_of_range = 1;
}
