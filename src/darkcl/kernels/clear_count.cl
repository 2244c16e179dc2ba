// Empties the list of candidates that decode.cl appends to, by zeroing its count.
//
// Macros: none of its own.

kernel void clear_count(global int *count) {
    if (ITEM == 0) *count = 0;
}
