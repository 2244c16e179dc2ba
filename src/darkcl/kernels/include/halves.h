// Aligned loads and stores of halves in portable OpenCL. source.py adds this header when a tensor is half, or else
// halves_ptx.h on NVIDIA's GPUs.
//
// Macros:
//   load_aligned_half, store_aligned_half
//             What LOAD and STORE use when t_access is aligned_half.
#include "halves_common.h"

#define load_aligned_half(p) VECTOR_OF(vloada_half)(0, p)
#define store_aligned_half(v, p) VECTOR_OF(vstorea_half)(v, 0, p)
