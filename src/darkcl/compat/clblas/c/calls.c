// Run one routine: find its plan, and enqueue the launches.
#include "library.h"

enum { MOST_PLAN_BYTES = 32 << 20 };  // For each context. Past this, all its plans are dropped.

static struct key key_of(const struct call *call) {
    struct key key;
    memcpy(key.routine, call->routine, sizeof key.routine);
    memcpy(key.integers, call->integers, sizeof key.integers);
    for (int i = 0; i < 2; i++) {
        const double real = call->factors[i][0], imaginary = call->factors[i][1];
        key.factors[i] = imaginary == 0 && (real == 0 || real == 1) ? real : 2;
    }
    for (int i = 0; i < MOST_BUFFERS; i++) key.remainders[i] = call->offsets[i] % ALIGNMENT;
    return key;
}

static struct cached_plan **bucket_of(struct context *context, const struct key *key) {
    uint32_t hash = 0;
    for (size_t i = 0; i < sizeof *key; i++) hash = hash * 31 + ((const unsigned char *)key)[i];
    return &context->plans[hash % PLAN_BUCKETS];
}

static struct plan *find_plan(struct context *context, const struct key *key) {
    for (struct cached_plan *each = *bucket_of(context, key); each; each = each->next)
        if (!memcmp(&each->key, key, sizeof *key)) return &each->plan;
    return NULL;
}

void drop_plans(struct context *context) {
    for (int i = 0; i < PLAN_BUCKETS; i++)
        for (struct cached_plan *each; (each = context->plans[i]); free(each)) context->plans[i] = each->next;
    context->plan_bytes = 0;
}

static struct plan *keep_plan(struct context *context, struct cached_plan *cached) {
    if (context->plan_bytes > MOST_PLAN_BYTES) drop_plans(context);
    struct cached_plan **bucket = bucket_of(context, &cached->key);
    cached->next = *bucket;
    *bucket = cached;
    context->plan_bytes += cached->plan.size_without_programs;
    return &cached->plan;
}

// Measured at every call, since a new buffer may have the address of an old one.
static cl_int measure_buffers(const struct call *call, cl_context context, int64_t *sizes) {
    for (int i = 0; i < MOST_BUFFERS; i++) {
        cl_mem buffer = call->buffers[i];
        cl_uint type;
        cl_context owner;
        size_t size;
        sizes[i] = -1;
        if (!buffer || clGetMemObjectInfo(buffer, CL_MEM_TYPE, sizeof type, &type, NULL) ||
            type != CL_MEM_OBJECT_BUFFER || clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof size, &size, NULL) ||
            clGetMemObjectInfo(buffer, CL_MEM_CONTEXT, sizeof owner, &owner, NULL))
            continue;
        if (owner != context) return clblasInvalidContext;
        sizes[i] = size;
    }
    return clblasSuccess;
}

static bool buffers_suffice(const struct plan *plan, const struct call *call, const int64_t *sizes) {
    for (int i = 0; i < MOST_BUFFERS; i++) {
        const struct need need = plan->needs[i];
        if (!need.span) continue;
        uint64_t room = sizes[i] < 0 ? 0 : sizes[i] / need.element_size;
        if (room > need.most_elements) room = need.most_elements;
        if (need.span > room || call->offsets[i] > room - need.span) return false;
    }
    return true;
}

static cl_int grow_scratch(struct queue *queue, const struct plan *plan) {
    cl_int status = clblasSuccess;
    for (int i = 0; i < MOST_SCRATCH && !status; i++) {
        if (plan->scratch_sizes[i] <= queue->scratch_sizes[i]) continue;
        if (queue->scratch[i]) clReleaseMemObject(queue->scratch[i]);
        queue->scratch[i] =
            clCreateBuffer(queue->context->handle, CL_MEM_READ_WRITE, plan->scratch_sizes[i], NULL, &status);
        queue->scratch_sizes[i] = status ? 0 : plan->scratch_sizes[i];
    }
    return status ? clblasOutOfResources : clblasSuccess;
}

static cl_int set_argument(const struct launch *launch, cl_uint position, const struct call *call,
                           const struct queue *queue) {
    const struct argument *argument = &launch->arguments[position];
    cl_kernel kernel = launch->kernel.handle;
    const int i = argument->index;
    switch (argument->kind) {
    case BUFFER:
        return clSetKernelArg(kernel, position, sizeof(cl_mem), &call->buffers[i]);
    case SCRATCH:
        return clSetKernelArg(kernel, position, sizeof(cl_mem), &queue->scratch[i]);
    case OFFSET: {
        const cl_int offset = call->offsets[i] / ALIGNMENT * ALIGNMENT + argument->value[0];
        return clSetKernelArg(kernel, position, sizeof offset, &offset);
    }
    case FLOATS:
        return clSetKernelArg(kernel, position, argument->size, (float[]){call->factors[i][0], call->factors[i][1]});
    case DOUBLES:
        return clSetKernelArg(kernel, position, argument->size, call->factors[i]);
    default:
        return clSetKernelArg(kernel, position, argument->size, argument->value);
    }
}

// Events cost time, so only the launches that something will wait for get one.
static cl_int enqueue(struct plan *plan, const struct call *call, struct queue *queue, cl_uint wait_count,
                      const cl_event *wait_list, cl_event *event) {
    if (!plan->launch_count) return clEnqueueMarkerWithWaitList(queue->handle, wait_count, wait_list, event);
    cl_int status = grow_scratch(queue, plan);
    cl_event previous = NULL;
    struct launch *launch = first_launch(plan);
    for (int64_t left = plan->launch_count; left-- && !status; launch = next_launch(launch)) {
        for (cl_uint i = 0; i < launch->argument_count && !status; i++) status = set_argument(launch, i, call, queue);
        const size_t first = launch->first, items = launch->items, group = launch->group;
        cl_event own = NULL, *wanted = !left ? event : queue->in_order ? NULL : &own;
        if (!status)
            status = clEnqueueNDRangeKernel(queue->handle, launch->kernel.handle, 1, first ? &first : NULL, &items,
                                            &group, wait_count, wait_list, wanted);
        if (plan->flushes) clFlush(queue->handle);
        if (previous) clReleaseEvent(previous);
        previous = own;
        wait_count = own != NULL;
        wait_list = own ? &previous : NULL;
    }
    // Calls on an out-of-order queue may overlap, so they share no scratch. OpenCL frees it after its last use.
    if (!queue->in_order) drop_scratch(queue);
    return status;
}

static cl_int run_on(struct queue *queue, const struct call *call, cl_uint wait_count, const cl_event *wait_list,
                     cl_event *event) {
    struct context *context = queue->context;
    const struct key key = key_of(call);
    int64_t sizes[MOST_BUFFERS];
    cl_int status = measure_buffers(call, context->handle, sizes);
    if (status) return status;

    pthread_mutex_lock(&context->lock);
    struct plan *plan = find_plan(context, &key);
    if (!plan || !buffers_suffice(plan, call, sizes)) {  // The planner also says what is wrong with a buffer.
        pthread_mutex_unlock(&context->lock);            // Other threads go on while it compiles.
        struct request request = {.key = key, .names = context->names};
        for (int i = 0; i < MOST_BUFFERS; i++) request.offsets[i] = call->offsets[i], request.sizes[i] = sizes[i];
        struct cached_plan *cached;
        if ((status = ask_planner(context, &request, &cached))) return status;
        pthread_mutex_lock(&context->lock);
        plan = keep_plan(context, cached);
    }
    status = enqueue(plan, call, queue, wait_count, wait_list, event);
    pthread_mutex_unlock(&context->lock);
    return status;
}

cl_int run_call(const struct call *call, cl_uint queue_count, cl_command_queue *queues, cl_uint wait_count,
                const cl_event *wait_list, cl_event *events) {
    if (call->needs_setup && !is_set_up()) return clblasNotInitialized;
    if (!queue_count || !queues) return clblasInvalidValue;
    if (!queues[0]) return clblasInvalidCommandQueue;
    if (wait_count && !wait_list) return clblasInvalidEventWaitList;
    for (cl_uint i = 0; i < wait_count; i++)
        if (!wait_list[i]) return clblasInvalidEventWaitList;

    struct queue *queue;
    cl_int status = acquire_queue(queues[0], &queue);
    if (status) return status;
    cl_event done = NULL;  // `events` may be the wait list itself.
    status = run_on(queue, call, wait_count, wait_count ? wait_list : NULL, events ? &done : NULL);
    release_queue(queue);
    const cl_uint event_count = call->event_for_each_queue ? queue_count : 1;
    for (cl_uint i = 0; events && !status && i < event_count; i++) {
        if (i) clRetainEvent(done);
        events[i] = done;
    }
    return status;
}
