// The layout of a tensor-core tile in shared memory, which is a ring buffer of stages. A stage holds TILE_M lines of
// the left matrix, then TILE_N of the right, each TILE_K halves deep.
//
// Macros:
//   TILE_M, TILE_N   The rows and columns of a tile. Set by Python, as are all down to SHARED_BYTES.
//   TILE_K           The depth in one stage.
//   STAGES           The stages in the ring.
//   WARP_M, WARP_N   The rows and columns of the sums that one warp holds.
//   THREADS          The work-items that compute one tile.
//   TILES_PER_GROUP  The tiles that a work-group computes at once, each with its own ring. Only a chain has several.
//   SHARED_BYTES     The size of all the work-group's rings.
//   THREAD, LANE     This work-item's number among its tile's THREADS, and in its warp.
//   TILE_BARRIER()   A barrier for one tile's work-items.
//   QUOTIENT(a, b)   a / b, for numbers that are not negative. The includer may define a quicker way.

#ifndef QUOTIENT
#define QUOTIENT(a, b) ((uint)(a) / (uint)(b))
#endif

#define CHUNK 8
#define ROW_CHUNKS (TILE_K / CHUNK)
#define ROW_BYTES (TILE_K * 2)
#define LEFT_BYTES (TILE_M * ROW_BYTES)
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)

// Each warp holds WARP_M x WARP_N of the tile's sums, in bands of 16 rows.
#define THREAD ((uint)get_local_id(0) % THREADS)
#define LANE (THREAD % 32)
#define WARP_ROW (THREAD / 32 / (TILE_N / WARP_N) * WARP_M)
#define WARP_COLUMN (THREAD / 32 % (TILE_N / WARP_N) * WARP_N)
#define BANDS (WARP_M / 16)

#define TILE_BARRIER() PARTIAL_BARRIER(TILES_PER_GROUP == 1 ? 0u : 1u + (uint)get_local_id(0) / THREADS, THREADS)

// The byte offset of a 16-byte chunk. Chunks are permuted within each row to avoid bank conflicts.
#define SWIZZLED(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) / (8 / ROW_CHUNKS) % ROW_CHUNKS)) << 4))

// The same for a transposed matrix. It lies in blocks of 64 lines, with 128 bytes for each depth.
#define TRANSPOSED_BYTES (TILE_K * 128)
#define SWIZZLED_TRANSPOSED(k, line) ((line) / 64 * TRANSPOSED_BYTES + (k) * 128 + (((line) / 8 % 8 ^ (k) % 8) << 4))

// One step of the depth: the addresses of its two matrices, its number, and its tap as taps.h uses the word.
typedef struct {
    uint left, right;
    int number, tap;
} Step;
