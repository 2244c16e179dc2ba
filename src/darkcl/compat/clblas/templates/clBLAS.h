/* clBLAS's interface, as darkcl implements it. Written by `darkcl clblas`. */
#ifndef CLBLAS_H_
#define CLBLAS_H_

#include <CL/cl.h>
#include <clBLAS-complex.h>

#ifdef __cplusplus
extern "C" {
#endif

@enums

clblasStatus clblasGetVersion(cl_uint *major, cl_uint *minor, cl_uint *patch);

/* Call this before any routine. A second call does nothing. */
clblasStatus clblasSetup(void);

/* Releases every OpenCL object that the library holds. Work that is already enqueued still runs. */
void clblasTeardown(void);

/* The BLAS routines. Each enqueues its work on the first queue, and returns without waiting.
 *
 * Offsets, leading dimensions and increments count elements. The amax routines write a cl_uint that counts from 1.
 *
 * `events` is NULL, or receives an event that the caller releases. gemm, gemv, symv, syrk and syr2k write one for each
 * queue.
 *
 * `scratch` is never written, but must hold N elements for dot and asum, 2 N for nrm2 and amax, and as many as X spans
 * for trmv, tbmv and tpmv. */
@routines

/* Buffers for matrices. `padding` is added to the leading dimension. `fullSize` is in bytes. */
clblasStatus clblasMatrixSizeInfo(clblasOrder order, size_t rows, size_t columns, size_t elementSize, size_t padding,
    size_t *ld, size_t *fullSize);
cl_mem clblasCreateMatrix(cl_context context, clblasOrder order, size_t rows, size_t columns, size_t elementSize,
    size_t padding, size_t *ld, size_t *fullSize, cl_int *error);
cl_mem clblasCreateMatrixWithLd(cl_context context, clblasOrder order, size_t rows, size_t columns, size_t elementSize,
    size_t ld, size_t *fullSize, cl_int *error);
cl_mem clblasCreateMatrixFromHost(cl_context context, clblasOrder order, size_t rows, size_t columns,
    size_t elementSize, size_t ld, void *host, size_t offHost, size_t ldHost, cl_command_queue queue,
    cl_uint numEventsInWaitList, const cl_event *eventWaitList, cl_int *error);

/* Copies from A to B, and fills. Those without "Async" return when they are done. */
@transfers

#ifdef __cplusplus
}
#endif

#endif
