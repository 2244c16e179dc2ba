/* clBLAS's complex numbers. Written by `darkcl clblas`. */
#ifndef CLBLAS_COMPLEX_H_
#define CLBLAS_COMPLEX_H_

#include <CL/cl.h>

typedef cl_float2 FloatComplex;
typedef cl_double2 DoubleComplex;

#define CREAL(number) ((number).s[0])
#define CIMAG(number) ((number).s[1])

static __inline FloatComplex floatComplex(float real, float imaginary) {
    FloatComplex number = {{real, imaginary}};
    return number;
}

static __inline DoubleComplex doubleComplex(double real, double imaginary) {
    DoubleComplex number = {{real, imaginary}};
    return number;
}

#endif
