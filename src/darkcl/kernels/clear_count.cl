// Empties the list that decode appends to.

kernel void clear_count(global int *count) {
    if (ITEM == 0) *count = 0;
}
