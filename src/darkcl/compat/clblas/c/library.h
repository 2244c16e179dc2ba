// What the library's source files share. ../__init__.py says how the library and the planner divide the work.
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <clBLAS.h>
#pragma GCC visibility pop

#include "messages.h"

enum { PLAN_BUCKETS = 4093 };  // A prime, to spread the hashes.

// One routine's arguments, each kind in the order of its parameters.
struct call {
    char routine[8];
    int64_t integers[MOST_INTEGERS];
    double factors[2][2];
    cl_mem buffers[MOST_BUFFERS];
    size_t offsets[MOST_BUFFERS];
    bool needs_setup, event_for_each_queue;
};

struct cached_plan {
    struct cached_plan *next;
    struct key key;
    struct plan plan;  // Its launches follow.
};

// What all queues on one device of one context share.
struct context {
    cl_context handle;
    cl_device_id device;
    struct device_names names;
    unsigned queue_count;
    // Only the thread that is asking the planner uses these three.
    size_t kernel_count;
    uint64_t *kernel_ids;
    cl_kernel *kernels;
    pthread_mutex_t lock;  // For the plans, the kernels' arguments, and the queues' scratch.
    size_t plan_bytes;
    struct cached_plan *plans[PLAN_BUCKETS];
};

struct queue {
    struct queue *next;
    cl_command_queue handle;
    struct context *context;
    bool in_order;
    unsigned users;  // One for each call in progress, and one while it is in the list of queues.
    double last_used;
    cl_mem scratch[MOST_SCRATCH];
    size_t scratch_sizes[MOST_SCRATCH];
};

// A block's first element, at (row, column) of a matrix in host memory or in a buffer.
struct corner {
    void *host;
    cl_mem buffer;
    size_t offset, ld, rows, columns, row, column;
};

struct ordering {
    cl_command_queue queue;
    cl_uint wait_count;
    const cl_event *wait_list;
    cl_event *event;
    bool blocking;
};

static inline struct launch *first_launch(struct plan *plan) { return (struct launch *)(plan + 1); }

static inline struct launch *next_launch(struct launch *launch) {
    return (struct launch *)(launch->arguments + launch->argument_count);
}

// bindings.c, which is generated
extern char *const planner_command[];

// calls.c
cl_int run_call(const struct call *, cl_uint queue_count, cl_command_queue *, cl_uint wait_count, const cl_event *,
                cl_event *events);
void drop_plans(struct context *);

// planner.c
cl_int start_planner(void);
cl_int ask_planner(struct context *, struct request *, struct cached_plan **);

// queues.c
bool is_set_up(void);
cl_int acquire_queue(cl_command_queue, struct queue **);
void release_queue(struct queue *);
void drop_scratch(struct queue *);

// transfers.c
cl_int copy_block(clblasOrder, size_t element_size, struct corner from, struct corner to, size_t rows, size_t columns,
                  struct ordering);
cl_int fill_block(clblasOrder, size_t element_size, struct corner, size_t rows, size_t columns, const void *pattern,
                  struct ordering);
