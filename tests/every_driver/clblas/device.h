// The first device of the first platform, for programs that test the library.
#define CL_TARGET_OPENCL_VERSION 120
#include <clBLAS.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(wanted, expression)                                                                       \
    do {                                                                                                 \
        const long got = (expression);                                                                   \
        if (got != (long)(wanted)) {                                                                     \
            fprintf(stderr, "line %d: %s is %ld, not %ld\n", __LINE__, #expression, got, (long)(wanted)); \
            exit(1);                                                                                     \
        }                                                                                                \
    } while (0)
#define OK(expression) EXPECT(0, expression)

struct opened {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
};

static struct opened open_device(cl_command_queue_properties properties) {
    struct opened own;
    cl_platform_id platform;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &own.device, NULL));
    own.context = clCreateContext(NULL, 1, &own.device, NULL, NULL, NULL);
    own.queue = clCreateCommandQueue(own.context, own.device, properties, NULL);
    EXPECT(1, own.queue != NULL);
    return own;
}
