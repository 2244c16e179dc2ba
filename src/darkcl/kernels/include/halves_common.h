// Tensors that are stored as halves, and the check that a value fits in one. Values are converted to float when they
// are loaded.
//
// Macros:
//   guard_half(v)      Sets the overflow flag if a lane of v is too large for a half.
//   guard_finite(one)  Sets it if a float is infinite or NaN.

#define load_one_half(p) vload_half(0, p)
#define store_one_half(v, p) vstore_half(v, 0, p)

#if WIDTH == 1
#define load_half load_one_half
#define store_half store_one_half
#else
#define load_half(p) VECTOR_OF(vload_half)(0, p)
#define store_half(v, p) VECTOR_OF(vstore_half)(v, 0, p)
#endif

HELPER float largest_magnitude(const floatv v) {
    float lanes[WIDTH];
    store_float(fabs(v), lanes);
    float largest = lanes[0];
    UNROLL for (int lane = 1; lane < WIDTH; lane++) largest = fmax(largest, lanes[lane]);
    return largest;
}

// When the flag is set, the host runs the network again in FP32, or skips the training step.
#define guard_parameter_half , global int *RESTRICT overflowed
#define guard_argument_half , overflowed
#define guard_half(v) if (largest_magnitude(v) > 65504.0f) *overflowed = 1
#define guard_finite(one) if (!(fabs(one) <= FLT_MAX)) *overflowed = 1
