// floatv is a vector of WIDTH floats, or one float.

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

#if WIDTH == 1
#define VECTOR_OF(name) name
#define load_float(p) (*(p))
#define store_float(v, p) (*(p) = (v))
#else
#define VECTOR_OF(name) PASTE(name, WIDTH)
#define load_float(p) VECTOR_OF(vload)(0, p)
#define store_float(v, p) VECTOR_OF(vstore)(v, 0, p)
#endif

typedef VECTOR_OF(float) floatv;
typedef VECTOR_OF(int) intv;

#define load_aligned_float(p) (*(global const floatv *)(p))
#define store_aligned_float(v, p) (*(global floatv *)(p) = (v))
