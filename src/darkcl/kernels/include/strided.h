// What the kernels for strided arrays share: their table of steps, and the check of an index.
//
// Macros:
//   INPUTS, EACH_INPUT   How many inputs there are, and a macro applied to each.
//   LOOKUPS, EACH_INDEX  The same for the inputs that are indices into x0.
//   REDUCES              1 if `run` positions give one result. The formula's last input is then the result so far.
//   CHECKED              1 if a result equal to INT_MAX sets `out_of_range`.
//
// Each entry of the table has a number for each input, one for y, three that count positions, and a length. The
// entries are named below. Those from FIRST_LOOP on are the axes that work-items are spread over, from the fastest.
#define Y INPUTS
#define FIRST_COLUMN (INPUTS + 1)
#define FIRST_ROW (INPUTS + 2)
#define FIRST_DEPTH (INPUTS + 3)
#define LENGTH (INPUTS + 4)
#define FIELDS (INPUTS + 5)

#define START 0
#define COLUMN_STEP 1
#define ROW_STEP 2
#define DEPTH_STEP 3
#define INDEX_LIMIT 4
#define INDEX_STEP 5
#define FIRST_LOOP 6

#define TABLE(entry, field) table[(entry) * FIELDS + (field)]
#define PARAMETER(i, t) READS(t),

HELPER int in_range(const int index, const int length, int *wrong) {
    const int place = index < 0 ? index + length : index;
    *wrong |= (uint)place >= (uint)length;
    return CLAMP(place, 0, length - 1);
}
