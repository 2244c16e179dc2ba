// Aligned loads and stores of halves on NVIDIA's GPUs. Their vloada_half reads one value at a time, so these move whole
// vectors as integers and convert them in registers.
//
// Macros:
//   load_aligned_half, store_aligned_half
//             What LOAD and STORE use when t_access is aligned_half.
#include "halves_common.h"

#if WIDTH == 4
HELPER float4 load_aligned_half(global const half *p) {
    const uint2 bits = *(global const uint2 *)p;
    return (float4)(unpack_halves(bits.x), unpack_halves(bits.y));
}

HELPER void store_aligned_half(const float4 v, global half *p) {
    *(global uint2 *)p = (uint2)(pack_halves(v.lo), pack_halves(v.hi));
}
#elif WIDTH == 8
HELPER float8 load_aligned_half(global const half *p) {
    return unpack_eight_halves(*(global const uint4 *)p);
}

HELPER void store_aligned_half(const float8 v, global half *p) {
    *(global uint4 *)p = (uint4)(pack_halves(v.s01), pack_halves(v.s23), pack_halves(v.s45), pack_halves(v.s67));
}
#else
#define load_aligned_half load_half
#define store_aligned_half store_half
#endif
