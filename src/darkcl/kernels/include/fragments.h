// Of each 16 x 8 sums from the tensor cores, a lane holds two columns in two rows. The filters were shuffled when they
// were packed, so that its four pairs in each block of 32 columns are neighbours and leave in one 16-byte store.

#define PIECE_ROW(lane, lower) ((lower) * 8 + (int)(lane) / 4)
#define PIECE_COLUMN(lane, block) ((block) * 32 + (int)(lane) % 4 * 8)

HELPER float8 piece(const float *band, const int block, const int lower) {
    const float *s = band + block * 16 + lower * 2;
    return (float8)(s[0], s[1], s[4], s[5], s[8], s[9], s[12], s[13]);
}
