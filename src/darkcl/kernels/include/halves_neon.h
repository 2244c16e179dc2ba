// Halves on an Arm processor that computes with them. PoCL lists no cl_khr_fp16, and converts halves bit by bit, so
// these use Clang's own type. source.py adds this header in place of halves.h.
//
// Macros:
//   NEON_HALVES  It is defined only where this header is used. Set by Python.
//   load_half, store_half, load_one_half, store_one_half, guard_half
//                Replace those of halves_common.h.
#include "halves_common.h"

typedef _Float16 neon_half;
typedef neon_half neon_half4 __attribute__((ext_vector_type(4)));
typedef neon_half neon_half8 __attribute__((ext_vector_type(8)));

#undef load_one_half
#undef store_one_half
#define load_one_half(p) ((float)*(global const neon_half *)(p))
#define store_one_half(v, p) (*(global neon_half *)(p) = (neon_half)(v))

#if WIDTH == 4 || WIDTH == 8
#undef load_half
#undef store_half
#define load_half(p) CONVERT(float, load_vector(neon_half, p))
#define store_half(v, p) VSTORE(WIDTH, CONVERT(neon_half, v), p)

// The comparison's lanes are narrowed to fill one 64-bit register, which one instruction tests.
#if WIDTH == 4
#define ANY(lanes) __builtin_astype(CONVERT(short, lanes), long)
#else
#define ANY(lanes) __builtin_astype(CONVERT(char, lanes), long)
#endif
#undef guard_half
#define guard_half(v) if (ANY(ABSOLUTE(v) > 65504.0f)) *overflowed = 1
#endif
