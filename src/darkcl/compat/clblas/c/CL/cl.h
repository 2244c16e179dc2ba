// The part of OpenCL 1.2 that the library calls, so that building it needs no OpenCL headers. This is not installed.
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef float cl_float;
typedef double cl_double;
typedef union { _Alignas(8) cl_float s[2]; } cl_float2;
typedef union { _Alignas(16) cl_double s[2]; } cl_double2;

typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

enum {
    CL_MEM_READ_WRITE = 1,
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1,
    CL_PLATFORM_NAME = 0x0902,
    CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_PLATFORM = 0x1031,
    CL_QUEUE_CONTEXT = 0x1090,
    CL_QUEUE_DEVICE = 0x1091,
    CL_QUEUE_REFERENCE_COUNT = 0x1092,
    CL_QUEUE_PROPERTIES = 0x1093,
    CL_MEM_OBJECT_BUFFER = 0x10F0,
    CL_MEM_TYPE = 0x1100,
    CL_MEM_SIZE = 0x1102,
    CL_MEM_CONTEXT = 0x1106,
};

#define QUERY cl_uint name, size_t size, void *value, size_t *size_returned
#define EVENTS cl_uint wait_count, const cl_event *wait_list, cl_event *event
#define RECTANGLE const size_t *origin, const size_t *other_origin, const size_t *region, size_t, size_t, size_t, size_t

cl_int clGetPlatformInfo(cl_platform_id, QUERY);
cl_int clGetDeviceInfo(cl_device_id, QUERY);
cl_int clGetCommandQueueInfo(cl_command_queue, QUERY);
cl_int clGetMemObjectInfo(cl_mem, QUERY);
cl_mem clCreateBuffer(cl_context, cl_ulong flags, size_t, void *, cl_int *error);
cl_program clCreateProgramWithSource(cl_context, cl_uint, const char **, const size_t *, cl_int *error);
cl_program clCreateProgramWithBinary(
    cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char **, cl_int *, cl_int *error);
cl_int clBuildProgram(cl_program, cl_uint, const cl_device_id *, const char *, void (*)(cl_program, void *), void *);
cl_kernel clCreateKernel(cl_program, const char *, cl_int *error);
cl_int clSetKernelArg(cl_kernel, cl_uint, size_t, const void *);
cl_int clEnqueueNDRangeKernel(
    cl_command_queue, cl_kernel, cl_uint, const size_t *first, const size_t *items, const size_t *group, EVENTS);
cl_int clEnqueueMarkerWithWaitList(cl_command_queue, EVENTS);
cl_int clEnqueueFillBuffer(cl_command_queue, cl_mem, const void *, size_t, size_t offset, size_t size, EVENTS);
cl_int clEnqueueCopyBufferRect(cl_command_queue, cl_mem, cl_mem, RECTANGLE, EVENTS);
cl_int clEnqueueReadBufferRect(cl_command_queue, cl_mem, cl_uint blocking, RECTANGLE, void *, EVENTS);
cl_int clEnqueueWriteBufferRect(cl_command_queue, cl_mem, cl_uint blocking, RECTANGLE, const void *, EVENTS);
cl_int clFlush(cl_command_queue);
cl_int clWaitForEvents(cl_uint, const cl_event *);
cl_int clRetainCommandQueue(cl_command_queue);
cl_int clRetainEvent(cl_event);
cl_int clReleaseCommandQueue(cl_command_queue);
cl_int clReleaseEvent(cl_event);
cl_int clReleaseKernel(cl_kernel);
cl_int clReleaseMemObject(cl_mem);
cl_int clReleaseProgram(cl_program);
