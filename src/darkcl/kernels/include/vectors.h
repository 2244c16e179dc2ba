// Vector types and small utilities. Every kernel gets this header, then tensors.h and maths.h, without an #include.
// `floatv` and `intv` are vectors of WIDTH lanes, or scalars if WIDTH is 1.
//
// Macros:
//   WIDTH                   The lanes in a vector, which are usually neighbouring channels. Set by Python.
//   ITEM                    This work-item's global id. Every launch is one-dimensional.
//   HELPER                  Declares a function that is always inlined.
//   UNROLL, ROLLED          Unroll the next loop fully, or not at all.
//   MIN, MAX, CLAMP, ABSOLUTE
//                           In place of the built-ins, for scalars and vectors.
//   VLOAD, VSTORE, CONVERT  In place of vloadN, vstoreN and convert_typeN.
//   PASTE(a, b)             Joins two tokens after expanding them.
//   VECTOR_OF(name)         Appends WIDTH to a name: float becomes float8.

#define PASTE_EXPANDED(a, b) a##b
#define PASTE(a, b) PASTE_EXPANDED(a, b)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define HELPER static __attribute__((always_inline, unused))

// Operators, because some CPU drivers do not inline the built-ins. A NaN in `a` stays a NaN.
#define MIN(a, b) ((b) < (a) ? (b) : (a))
#define MAX(a, b) ((b) > (a) ? (b) : (a))
#define CLAMP(a, least, most) MIN(MAX(a, least), most)

#define ITEM ((int)get_global_id(0))

// The PoCL wheel inlines its built-ins only on the few processors that they were compiled for. On others, each is a
// call that spills every vector register. So on PoCL these use Clang's own built-ins.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define VLOAD(type, n, p) ({ PASTE(type, n) moved; __builtin_memcpy(&moved, p, sizeof moved); moved; })
#define VSTORE(n, v, p) ({ const __typeof__(+(v)) moved = (v); __builtin_memcpy(p, &moved, sizeof moved); })
#define VCONVERT(type, n, v) __builtin_convertvector(v, PASTE(type, n))
#define ABSOLUTE(v) MAX(v, -(v))
#else
#define VLOAD(type, n, p) PASTE(vload, n)(0, p)
#define VSTORE(n, v, p) PASTE(vstore, n)(v, 0, p)
#define VCONVERT(type, n, v) PASTE(PASTE(convert_, type), n)(v)
#define ABSOLUTE fabs
#endif

#if WIDTH == 1
#define VECTOR_OF(name) name
#define load_vector(type, p) (*(p))
#define store_float(v, p) (*(p) = (v))
#define CONVERT(type, v) convert_##type(v)
#else
#define VECTOR_OF(name) PASTE(name, WIDTH)
#define load_vector(type, p) VLOAD(type, WIDTH, p)
#define store_float(v, p) VSTORE(WIDTH, v, p)
#define CONVERT(type, v) VCONVERT(type, WIDTH, v)
#endif

#define load_float(p) load_vector(float, p)

typedef VECTOR_OF(float) floatv;
typedef VECTOR_OF(int) intv;

#define load_aligned_float(p) (*(global const floatv *)(p))
#define store_aligned_float(v, p) (*(global floatv *)(p) = (v))
