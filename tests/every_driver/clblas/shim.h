// Runs BLAS calls on host arrays through the library. netlib_shim.py writes the routines.
#include <complex.h>
#include <ctype.h>
#include <string.h>

#include "device.h"

#define QUEUES 1, &own.queue, 0, NULL, NULL
#define SPAN(length, increment) ((length) ? 1 + ((length) - 1) * abs(increment) : 0)
#define LINES(rows, columns) (order == clblasRowMajor ? (rows) : (columns))

static struct opened own;
static long calls;

struct array {
    void *host;
    size_t bytes, offset, element_size;
    char *whole;  // What the buffer holds: padding, and then the array.
    cl_mem buffer;
};

__attribute__((destructor)) static void report(void) { fprintf(stderr, "%ld calls\n", calls); }

// The offset varies by multiples of 16, for which a plan is reused.
static struct array upload(void *host, size_t count, size_t element_size) {
    if (!own.queue) {
        unsetenv("LD_PRELOAD");  // The planner and the linker do without this shim.
        own = open_device(0);
        OK(clblasSetup());
    }
    struct array array = {host, count * element_size, (3 + calls % 3 * 16) * !!host, element_size};
    const size_t padding = array.offset * element_size, size = padding + array.bytes;
    array.whole = calloc(size, 1);
    if (host) memmove(array.whole + padding, host, array.bytes);
    array.buffer = clCreateBuffer(own.context, CL_MEM_COPY_HOST_PTR, size, array.whole, NULL);
    return array;
}

// Changes to inputs come back too, so that the test program sees them. Other bytes are left alone, since the program's
// row-major band matrices lack their empty last rows.
static void download(struct array array) {
    const size_t padding = array.offset * array.element_size, size = padding + array.bytes;
    char *now = malloc(size);
    OK(clEnqueueReadBuffer(own.queue, array.buffer, CL_TRUE, 0, size, now, 0, NULL, NULL));
    for (size_t i = 0; i < size; i++) {
        if (now[i] == array.whole[i]) continue;
        EXPECT(1, array.host && i >= padding);
        ((char *)array.host)[i - padding] = now[i];
    }
    free(now);
    free(array.whole);
    clReleaseMemObject(array.buffer);
}

// The enum for a Fortran option: its letter's place in `letters`.
static int option(const char *letters, const char *given) { return strchr(letters, toupper(*given)) - letters; }
