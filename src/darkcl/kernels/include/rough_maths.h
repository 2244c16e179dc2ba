// The maths of a kernel that works in halves, on an NVIDIA GPU. A half keeps only 11 bits, so the hardware's
// approximate instructions will do. OpenCL's native_ functions use the same ones, but add three more each for subnormal
// numbers. source.py adds this header before maths.h.
//
// Macros: none of its own.

// Defines a function that applies one PTX instruction to each lane. %1 is a's lane, and %2 is b's.
#define BY_LANES(name, instruction)                                                \
    HELPER floatv name(const floatv a, const floatv b) {                           \
        float first[WIDTH], second[WIDTH];                                         \
        store_float(a, first);                                                     \
        store_float(b, second);                                                    \
        UNROLL for (int i = 0; i < WIDTH; i++)                                     \
            __asm__(instruction : "=f"(first[i]) : "f"(first[i]), "f"(second[i])); \
        return load_float(first);                                                  \
    }

BY_LANES(rough_exp2, "ex2.approx.ftz.f32 %0, %1;")  // It ignores b.
BY_LANES(rough_divide, "div.approx.ftz.f32 %0, %1, %2;")

HELPER floatv rough_exp(const floatv x) {
    return rough_exp2(x * 1.44269504f, x);
}

#if PTX >= 80  // One instruction that keeps a NaN, in place of a comparison and a selection.
BY_LANES(lesser, "min.NaN.f32 %0, %1, %2;")
BY_LANES(greater, "max.NaN.f32 %0, %1, %2;")
#define LESSER lesser
#define GREATER greater
#endif
