// Setup, teardown, and what the library holds for each of the caller's queues and contexts.
//
// OpenCL 1.2 does not say when a context is released, and our own kernels would keep it alive anyway. So each queue
// that we meet is retained. Once ours is its only reference, the caller has released it, and a later call drops it.
#include <clBLAS.version.h>
#include <stdatomic.h>
#include <time.h>

#include "library.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // For the list, `users` and `queue_count`.
static struct queue *queues;
static atomic_bool set_up;

void drop_scratch(struct queue *queue) {
    for (int i = 0; i < MOST_SCRATCH; i++) {
        if (queue->scratch[i]) clReleaseMemObject(queue->scratch[i]);
        queue->scratch[i] = NULL;
        queue->scratch_sizes[i] = 0;
    }
}

static void free_context(struct context *context) {
    drop_plans(context);
    for (size_t i = 0; i < context->kernel_count; i++) clReleaseKernel(context->kernels[i]);
    pthread_mutex_destroy(&context->lock);
    free(context->kernel_ids);
    free(context->kernels);
    free(context);
}

static void drop_user(struct queue *queue) {
    if (--queue->users) return;
    drop_scratch(queue);
    if (!--queue->context->queue_count) free_context(queue->context);
    clReleaseCommandQueue(queue->handle);
    free(queue);
}

static struct context *context_for(cl_context handle, cl_device_id device) {
    for (struct queue *each = queues; each; each = each->next)
        if (each->context->handle == handle && each->context->device == device) return each->context;
    struct context *context = calloc(1, sizeof *context);
    if (!context) return NULL;
    context->handle = handle;
    context->device = device;
    pthread_mutex_init(&context->lock, NULL);
    // If a query fails, the name stays empty, and the planner finds no such device.
    cl_platform_id platform;
    if (!clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL))
        clGetPlatformInfo(platform, CL_PLATFORM_NAME, NAME_BYTES, context->names.platform, NULL);
    clGetDeviceInfo(device, CL_DEVICE_NAME, NAME_BYTES, context->names.device, NULL);
    clGetDeviceInfo(device, CL_DRIVER_VERSION, NAME_BYTES, context->names.driver, NULL);
    return context;
}

static cl_int add_queue(cl_command_queue handle, struct queue **added) {
    cl_context context;
    cl_device_id device;
    cl_ulong properties;
    if (clGetCommandQueueInfo(handle, CL_QUEUE_CONTEXT, sizeof context, &context, NULL) ||
        clGetCommandQueueInfo(handle, CL_QUEUE_DEVICE, sizeof device, &device, NULL) ||
        clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL))
        return clblasInvalidCommandQueue;
    struct queue *queue = malloc(sizeof *queue);
    struct context *shared = queue ? context_for(context, device) : NULL;
    if (!shared) {
        free(queue);
        return clblasOutOfHostMemory;
    }
    const bool in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    *queue = (struct queue){.next = queues, .handle = handle, .context = shared, .in_order = in_order, .users = 1};
    shared->queue_count++;
    clRetainCommandQueue(handle);
    *added = queues = queue;
    return clblasSuccess;
}

static bool is_released(const struct queue *queue) {
    cl_uint references = 0;
    clGetCommandQueueInfo(queue->handle, CL_QUEUE_REFERENCE_COUNT, sizeof references, &references, NULL);
    return references == 1;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// On PoCL a buffer retains the queue that last used it, so our scratch would hide that the caller has released it.
// Queues that have not been used after `since` therefore lose their scratch first.
static void drop_released_queues(double since) {
    for (struct queue **link = &queues, *queue; (queue = *link);) {
        if (queue->users == 1 && queue->last_used <= since) drop_scratch(queue);
        if (queue->users == 1 && is_released(queue)) {
            *link = queue->next;
            drop_user(queue);
        } else {
            link = &queue->next;
        }
    }
}

cl_int acquire_queue(cl_command_queue handle, struct queue **acquired) {
    pthread_mutex_lock(&lock);
    struct queue *queue = queues;
    while (queue && queue->handle != handle) queue = queue->next;
    const double now = seconds_now(), idle_seconds = queue ? 1 : 0;  // A new queue often replaces an old one.
    const cl_int status = queue ? clblasSuccess : add_queue(handle, &queue);
    if (!status) queue->users++, queue->last_used = now;
    // After adding, so that a program that makes a queue for each call keeps its kernels.
    drop_released_queues(now - idle_seconds);
    pthread_mutex_unlock(&lock);
    *acquired = queue;
    return status;
}

void release_queue(struct queue *queue) {
    pthread_mutex_lock(&lock);
    drop_user(queue);
    pthread_mutex_unlock(&lock);
}

bool is_set_up(void) { return set_up; }

clblasStatus clblasSetup(void) {
    const cl_int status = start_planner();
    if (!status) set_up = true;
    return status;
}

// The planner is left running, since a program may set up again. It ends when the program does.
void clblasTeardown(void) {
    pthread_mutex_lock(&lock);
    set_up = false;
    for (struct queue *queue; (queue = queues); drop_user(queue)) queues = queue->next;
    pthread_mutex_unlock(&lock);
}

clblasStatus clblasGetVersion(cl_uint *major, cl_uint *minor, cl_uint *patch) {
    if (!major || !minor || !patch) return clblasInvalidValue;
    *major = clblasVersionMajor;
    *minor = clblasVersionMinor;
    *patch = clblasVersionPatch;
    return clblasSuccess;
}
