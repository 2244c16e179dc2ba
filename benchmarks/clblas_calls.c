// What a repeated call of the clBLAS library costs the host, on the first device of the first platform.
//
//   darkcl clblas /tmp/clblas
//   cc -O2 benchmarks/clblas_calls.c $(pkg-config --cflags --libs /tmp/clblas/lib/pkgconfig/clBLAS.pc) -lOpenCL
//   ./a.out
#include <time.h>

#include "../tests/every_driver/clblas/device.h"

enum { N = 16, CALLS = 200, ROUNDS = 21 };

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec * 1e-3;
}

static int ascending(const void *a, const void *b) { return *(double *)a > *(double *)b ? 1 : -1; }

int main(void) {
    struct opened own = open_device(0);
    float values[N * N];
    double times[ROUNDS];
    for (int i = 0; i < N * N; i++) values[i] = 1;
    cl_mem a = clCreateBuffer(own.context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    cl_mem c = clCreateBuffer(own.context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    OK(clblasSetup());
    for (int round = 0; round < ROUNDS; round++) {
        const double start = microseconds();
        for (int i = 0; i < CALLS; i++)
            OK(clblasSgemm(clblasRowMajor, clblasNoTrans, clblasNoTrans, N, N, N, 1, a, 0, N, a, 0, N, 1, c, 0, N, 1,
                           &own.queue, 0, NULL, NULL));
        times[round] = (microseconds() - start) / CALLS;
        OK(clFinish(own.queue));
    }
    OK(clEnqueueReadBuffer(own.queue, c, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    for (int i = 0; i < N * N; i++) EXPECT(1 + ROUNDS * CALLS * N, values[i]);
    qsort(times, ROUNDS, sizeof *times, ascending);
    printf("%.1f µs a call, the median of %d rounds\n", times[ROUNDS / 2], ROUNDS);
    clblasTeardown();
}
