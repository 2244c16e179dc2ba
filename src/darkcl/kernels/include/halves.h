#include "halves_common.h"

#define load_aligned_half(p) VECTOR_OF(vloada_half)(0, p)
#define store_aligned_half(v, p) VECTOR_OF(vstorea_half)(v, 0, p)
