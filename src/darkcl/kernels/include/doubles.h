// Double precision, which only BLAS has. source.py adds this header when a matrix is double.
//
// Macros:
//   get_double, load_double, ...
//             The counterparts of the float macros in blas.h and vectors.h.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define TERM double
#define get_double get_float
#define put_double put_float
#define load_double(p) load_vector(double, p)
#define store_double store_float
#define store_one_double store_one_float
#define load_aligned_double(p) (*(global const termv *)(p))
#define store_aligned_double(v, p) (*(global termv *)(p) = (v))

#undef SQRT
#define SQRT sqrt
