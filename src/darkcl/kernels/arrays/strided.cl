// y = formula(inputs) over arrays of any rank, perhaps reduced along one axis, perhaps with x0 read by index.
// A work-item takes `column_tile` positions of one axis, for each of `row_tile` positions of another.
//
// Macros:
//   ACROSS               1 if a vector's lanes lie along the reduced axis. Otherwise they lie along the columns.
//   COMBINE              With ACROSS, joins two partial results.
#include "strided.h"

#define PLACE(i, t) (t##_offset + at[i] + row * row_step[i] + column * column_step[i] + k * depth_step[i])
#define LANE_STEP(i) (ACROSS ? depth_step[i] : column_step[i])

// The lanes past `count` repeat the last. `shift` is how far the indices move lane j.
#define FETCH_LANES(i, t, shift)                                                \
    {                                                                           \
        float each[WIDTH];                                                      \
        for (int next = 0; next < WIDTH; next++) {                              \
            const int j = MIN(next, count - 1);                                 \
            each[next] = LOAD_ONE(t, PLACE(i, t) + j * LANE_STEP(i) + (shift)); \
        }                                                                       \
        values[i] = load_float(each);                                           \
    }

#define FETCH(i, t)                                                                               \
    {                                                                                             \
        const int shift = (i) == 0 ? first_shift : 0;                                             \
        if (WIDTH == 1 || LANE_STEP(i) == 0) values[i] = SPLAT(LOAD_ONE(t, PLACE(i, t) + shift)); \
        else if ((LANE_STEP(i) == 1) & (count == WIDTH)) values[i] = LOAD(t, PLACE(i, t) + shift); \
        else FETCH_LANES(i, t, shift)                                                             \
    }

#define SHIFT(i, t) \
    + TABLE(INDEX_STEP, i) * in_range(as_int(t[PLACE(i, t) + j * LANE_STEP(i)]), TABLE(INDEX_LIMIT, i), &wrong)
#define VARIES(i, t) | LANE_STEP(i)

kernel void strided(EACH_INPUT(PARAMETER) WRITES_Y, global int *out_of_range, global const int *restrict table,
                    const int loops, const int items, const int columns, const int column_tile, const int rows,
                    const int row_tile, const int depth, const int run, const int neutral) {
    if (ITEM >= items) return;
    int at[LENGTH], column_step[LENGTH], row_step[LENGTH], depth_step[LENGTH], wrong = 0;
    UNROLL for (int i = 0; i < LENGTH; i++) {
        at[i] = TABLE(START, i);
        column_step[i] = TABLE(COLUMN_STEP, i);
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
    const int own_columns = ROW_PER_ITEM ? MIN(column_tile, columns - at[FIRST_COLUMN]) : 1;
    const int own_depth = REDUCES ? MIN(run, depth - at[FIRST_DEPTH]) : 1;
    const int count = WIDTH == 1 ? 1 : MIN(WIDTH, ACROSS ? own_depth : own_columns);
#if ACROSS
    int numbers[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; j++) numbers[j] = j;
    const intv lane_number = load_vector(int, numbers);
#endif

    // A last vector that would not be full starts earlier, and overlaps the one before.
    ROLLED for (int row = 0; row < own_rows; row++) {
        ROLLED for (int columns_done = 0; columns_done < own_columns; columns_done += ACROSS ? 1 : WIDTH) {
            const int column = ACROSS ? columns_done : MIN(columns_done, own_columns - count);
            floatv values[INPUTS + 1];
            values[Y] = SPLAT(as_float(neutral));
            for (int done = 0; done < own_depth; done += ACROSS ? WIDTH : 1) {
                const int k = ACROSS ? MIN(done, own_depth - count) : done;
                int first_shift = 0;
#if LOOKUPS
                const bool scattered = WIDTH > 1 && (0 EACH_INDEX(VARIES)) != 0;
                if (!scattered) {
                    const int j = 0;
                    first_shift = 0 EACH_INDEX(SHIFT);
                }
#endif
                EACH_INPUT(FETCH)
#if LOOKUPS && WIDTH > 1
                if (scattered) FETCH_LANES(0, x0, 0 EACH_INDEX(SHIFT))
#endif
#if ACROSS
                values[Y] = ((lane_number >= done - k) & (lane_number < count)) ? formula(values) : values[Y];
#else
                values[Y] = formula(values);
#endif
            }
            const int place = y_offset + at[Y] + row * row_step[Y] + column * column_step[Y];
#if ACROSS
            floatv total = values[Y];
            UNROLL for (int left = WIDTH; left > 1; left /= 2)
                total = COMBINE((floatv)(total.even, total.even), (floatv)(total.odd, total.odd));
            STORE_LANES(total, place, 1, 0)
#else
            if ((WIDTH == 1) | ((column_step[Y] == 1) & (count == WIDTH))) STORE(values[Y], place)
            else STORE_LANES(values[Y], place, count, column_step[Y])
#endif
#if CHECKED
            float results[WIDTH];
            store_float(values[Y], results);
            UNROLL for (int j = 0; j < WIDTH; j++) wrong |= as_int(results[j]) == INT_MAX;
#endif
        }
    }
    if (wrong) *out_of_range = 1;
}
