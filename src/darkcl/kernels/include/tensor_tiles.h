// A team of THREADS work-items multiplies a tile through a ring of STAGES stages in shared memory.
// A stage holds TILE_M lines of the left side, then TILE_N of the right, each TILE_K halves deep.

#define CHUNK 8
#define ROW_CHUNKS (TILE_K / CHUNK)
#define ROW_BYTES (TILE_K * 2)
#define LEFT_BYTES (TILE_M * ROW_BYTES)
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)

// Each warp holds WARP_M x WARP_N of the tile's sums, in bands of 16 rows.
#define MEMBER ((uint)get_local_id(0) % THREADS)
#define LANE (MEMBER % 32)
#define WARP_ROW (MEMBER / 32 / (TILE_N / WARP_N) * WARP_M)
#define WARP_COLUMN (MEMBER / 32 % (TILE_N / WARP_N) * WARP_N)
#define BANDS (WARP_M / 16)

#define TEAM_BARRIER() PARTIAL_BARRIER(TEAMS == 1 ? 0u : 1u + (uint)get_local_id(0) / THREADS, THREADS)

// Chunks change places within a row so that a column of them covers all the banks.
#define SWIZZLED(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) / (8 / ROW_CHUNKS) % ROW_CHUNKS)) << 4))

// A side that is ACROSS lies in blocks of 64 lines, in each of which a row of 128 bytes is one depth.
#define ACROSS_BYTES (TILE_K * 128)
#define SWIZZLED_ACROSS(k, line) ((line) / 64 * ACROSS_BYTES + (k) * 128 + (((line) / 8 % 8 ^ (k) % 8) << 4))
