// How programs use the library, apart from its arithmetic. The argument names one scenario.
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"

enum { N = 40 };
#define QUEUES 1, &own.queue, 0, NULL, NULL

static cl_mem filled(struct opened own, size_t count, float value) {
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = value;
    cl_mem buffer = clCreateBuffer(own.context, CL_MEM_COPY_HOST_PTR, count * sizeof *values, values, NULL);
    free(values);
    return buffer;
}

static float read_one(struct opened own, cl_mem buffer, size_t index) {
    float value;
    OK(clEnqueueReadBuffer(own.queue, buffer, CL_TRUE, index * sizeof value, sizeof value, &value, 0, NULL, NULL));
    return value;
}

// symm takes two launches, with scratch memory between them.
static void multiply(struct opened own, float value) {
    cl_mem a = filled(own, N * N, value), c = filled(own, N * N, 1);
    OK(clblasSsymm(clblasRowMajor, clblasLeft, clblasLower, N, N, 2, a, 0, N, a, 0, N, 3, c, 0, N, QUEUES));
    OK(clFinish(own.queue));
    EXPECT(2 * N * value * value + 3, read_one(own, c, N * N - 1));
    clReleaseMemObject(a), clReleaseMemObject(c);
}

static void close_device(struct opened own) {
    clReleaseCommandQueue(own.queue);
    clReleaseContext(own.context);
}

static cl_uint references(cl_context context) {
    cl_uint count;
    usleep(100000);  // The driver's threads let go of finished commands a little later.
    OK(clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL));
    return count;
}

static void statuses(void) {
    struct opened own = open_device(0), other = open_device(0);
    cl_mem x = filled(own, N, 1), foreign = filled(other, N, 1);
    OK(clblasSscal(N, 2, x, 0, 1, QUEUES));
    // The first three differ from that call only in their buffers, so they meet its stored plan.
    EXPECT(clblasInsufficientMemVecX, clblasSscal(N, 2, x, 16, 1, QUEUES));
    EXPECT(clblasInsufficientMemVecX, clblasSscal(N, 2, x, (size_t)-16, 1, QUEUES));
    EXPECT(clblasInvalidVecX, clblasSscal(N, 2, NULL, 0, 1, QUEUES));
    EXPECT(clblasInvalidContext, clblasSscal(N, 2, foreign, 0, 1, QUEUES));
    EXPECT(clblasInsufficientMemVecX, clblasSscal((size_t)-1, 2, x, 0, 1, QUEUES));
    EXPECT(clblasInvalidIncX, clblasSscal(N, 2, x, 0, 0, QUEUES));
    EXPECT(clblasInvalidValue, clblasSscal(N, 2, x, 0, 1, 0, NULL, 0, NULL, NULL));
    EXPECT(clblasInvalidEventWaitList, clblasSscal(N, 2, x, 0, 1, 1, &own.queue, 1, NULL, NULL));
    clblasTeardown();
    EXPECT(clblasNotInitialized, clblasSscal(N, 2, x, 0, 1, QUEUES));
    EXPECT(2, read_one(own, x, N - 1));
    // clBLAS's gemm needs no setup.
    OK(clblasSgemm(clblasRowMajor, clblasNoTrans, clblasNoTrans, 1, 1, 16, 1, x, 0, 16, x, 0, 1, 0, x, N - 1, 1, QUEUES));
    EXPECT(64, read_one(own, x, N - 1));
}

// Most of clBLAS's routines write one event however many queues there are, so a caller may have room for only one.
static void several_queues(void) {
    struct opened own = open_device(0);
    cl_command_queue queues[2] = {own.queue, clCreateCommandQueue(own.context, own.device, 0, NULL)};
    cl_mem x = filled(own, N, 1);
    cl_event done[2] = {NULL, NULL};
    OK(clblasSscal(N, 2, x, 0, 1, 2, queues, 0, NULL, done));
    EXPECT(1, done[0] && !done[1]);
    OK(clblasSgemm(clblasRowMajor, clblasNoTrans, clblasNoTrans, 1, 1, 16, 1, x, 0, 16, x, 0, 1, 0, x, N - 1, 1, 2,
                   queues, 0, NULL, done));
    OK(clWaitForEvents(2, done));
    OK(clReleaseEvent(done[0]) || clReleaseEvent(done[1]));
}

static void events(void) {
    several_queues();
    for (int unordered = 0; unordered < 2; unordered++) {
        struct opened own = open_device(unordered ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
        cl_mem a = filled(own, N * N, 1), b = filled(own, N * N, 0), c = filled(own, N * N, 0);
        cl_event gate = clCreateUserEvent(own.context, NULL), first, nothing, last;
        OK(clblasSsymm(clblasRowMajor, clblasLeft, clblasLower, N, N, 1, a, 0, N, a, 0, N, 0, b, 0, N, 1, &own.queue, 1,
                       &gate, &first));
        OK(clblasSscal(N, 0, b, 0, -1, 1, &own.queue, 1, &first, &nothing));  // It has no work, but still an event.
        OK(clblasSsymm(clblasRowMajor, clblasLeft, clblasLower, N, N, 1, b, 0, N, a, 0, N, 0, c, 0, N, 1, &own.queue, 1,
                       &nothing, &last));
        cl_int state;
        OK(clFlush(own.queue));
        usleep(100000);
        OK(clGetEventInfo(first, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
        EXPECT(1, state > CL_RUNNING);
        OK(clSetUserEventStatus(gate, CL_COMPLETE));
        OK(clWaitForEvents(1, &last));
        EXPECT(N * N, read_one(own, c, N * N - 1));
    }
}

static void contexts(void) {
    struct opened kept = open_device(0);
    for (int i = 0; i < 4; i++) {
        struct opened own = open_device(0);
        multiply(own, i);
        clReleaseCommandQueue(own.queue);
        EXPECT(1, references(own.context) > 1);
        if (i == 1) sleep(1);
        if (i < 2) {
            multiply(kept, i);  // First a new queue, and then a known one.
        } else {
            clblasTeardown();
            OK(clblasSetup());
        }
        EXPECT(1, references(own.context));
        clReleaseContext(own.context);
    }
}

static struct opened shared;

static void *work(void *number) {
    const long i = (long)number;
    struct opened own = i % 3 ? shared : open_device(0);
    if (i % 3 == 2) own.queue = clCreateCommandQueue(own.context, own.device, 0, NULL);
    for (int turn = 0; turn < 50; turn++) multiply(own, i + turn);
    if (i % 3 == 0) close_device(own);
    return NULL;
}

static void threads(void) {
    pthread_t all[9];
    shared = open_device(0);
    for (long i = 0; i < 9; i++) OK(pthread_create(&all[i], NULL, work, (void *)i));
    for (int i = 0; i < 9; i++) OK(pthread_join(all[i], NULL));
    EXPECT(-1, waitpid(-1, NULL, WNOHANG));  // The planner is no child of ours.
}

static void transfers(void) {
    struct opened own = open_device(0);
    const float host[3][4] = {{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}}, nine = 9;
    float back[2][3];
    cl_int status;
    size_t ld, size;
    cl_mem a = clblasCreateMatrixFromHost(own.context, clblasRowMajor, 3, 4, 4, 6, (void *)host, 0, 4, own.queue, 0, NULL,
                                          &status);
    OK(status);
    cl_mem b = clblasCreateMatrix(own.context, clblasRowMajor, 2, 3, 4, 2, &ld, &size, &status);
    EXPECT(5, ld);
    EXPECT(40, size);
    OK(clblasFillMatrix(clblasRowMajor, 4, b, 0, ld, 2, 3, &nine, own.queue, 0, NULL));
    OK(clblasCopySubMatrix(clblasRowMajor, 4, a, 0, 6, 3, 4, 1, 2, b, 0, ld, 2, 3, 0, 1, 2, 2, own.queue, 0, NULL));
    OK(clblasReadMatrix(clblasRowMajor, 2, 3, 4, b, 0, ld, back, 0, 3, own.queue, 0, NULL));
    OK(memcmp(back, (float[]){9, 6, 7, 9, 10, 11}, sizeof back));
    EXPECT(clblasInvalidValue,
           clblasCopySubMatrix(clblasRowMajor, 4, a, 0, 6, 3, 4, 2, 2, b, 0, ld, 2, 3, 0, 1, 2, 2, own.queue, 0, NULL));
}

static void buffers(void) {
    struct opened own = open_device(0);
    static _Alignas(64) float host[1 + N * N];
    for (int i = 0; i <= N * N; i++) host[i] = 2;
    cl_mem unaligned = clCreateBuffer(own.context, CL_MEM_USE_HOST_PTR | CL_MEM_READ_ONLY, 4 * N * N, host + 1, NULL);
    cl_mem whole = filled(own, 3 * N * N, 1);
    const cl_buffer_region region = {4096, 4 * N * N};
    cl_mem part = clCreateSubBuffer(whole, CL_MEM_WRITE_ONLY, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
    OK(clblasSsymm(clblasRowMajor, clblasLeft, clblasLower, N, N, 1, unaligned, 0, N, unaligned, 0, N, 0, part, 0, N,
                   QUEUES));
    EXPECT(4 * N, read_one(own, whole, 1024 + N * N - 1));
    EXPECT(1, read_one(own, whole, 1024 + N * N));
    EXPECT(clblasInsufficientMemVecX, clblasSscal(N, 2, part, N * N - 1, 1, QUEUES));

    cl_mem x = filled(own, N, 3);  // One buffer is every argument.
    OK(clblasSaxpy(N, 2, x, 0, 1, x, 0, 1, QUEUES));
    OK(clblasSdot(16, x, N - 1, x, 0, 1, x, 0, 1, x, QUEUES));
    EXPECT(9, read_one(own, x, 0));
    EXPECT(16 * 81, read_one(own, x, N - 1));
}

// As a daemon does, this closes every descriptor after setup. Its own socket then gets the library's number.
static void descriptors(void) {
    int ends[2];
    char byte;
    for (int i = 3; i < 16; i++) close(i);
    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    for (int i = 5; i < 16; i++) dup2(ends[0], i);
    struct opened own = open_device(0);
    multiply(own, 1);
    EXPECT(-1, read(ends[0], &byte, 1));
    EXPECT(-1, read(ends[1], &byte, 1));
    for (int i = 3; i < 16; i++) OK(fcntl(i, F_GETFD));

    int ended = 0;  // The planner ends when its socket does, and the next new shape starts another.
    for (int i = 16; i < 64; i++) ended += !shutdown(i, SHUT_RDWR);
    EXPECT(1, ended);
    OK(clblasSscal(N, 2, filled(own, N, 1), 0, 1, QUEUES));
}

static void forks(void) {
    const pid_t child = fork();
    multiply(open_device(0), !child);
    int status = 0;
    if (child) waitpid(child, &status, 0);
    OK(status);
}

int main(int count, char **words) {
    OK(clblasSetup());
#define SCENARIO(name) if (!strcmp(words[1], #name)) return name(), clblasTeardown(), 0
    SCENARIO(statuses);
    SCENARIO(events);
    SCENARIO(contexts);
    SCENARIO(threads);
    SCENARIO(transfers);
    SCENARIO(buffers);
    SCENARIO(descriptors);
    SCENARIO(forks);
    return 2;
}
