// What the library and the planner send to each other. messages.py must agree with this file.
#pragma once
#include <stdint.h>

enum { PROTOCOL = 1, MOST_INTEGERS = 9, MOST_BUFFERS = 5, MOST_SCRATCH = 8, NAME_BYTES = 512 };
enum { ALIGNMENT = 16 };  // In elements. It is OFFSET_PERIOD in darkcl/blas/views.py.

// All that a plan depends on, besides the device.
struct key {
    char routine[8];
    int64_t integers[MOST_INTEGERS];
    int64_t factors[2];                // 0 or 1 if the factor has that value, and else 2.
    int64_t remainders[MOST_BUFFERS];  // Of the offsets, modulo ALIGNMENT.
};

struct device_names {
    char platform[NAME_BYTES], device[NAME_BYTES], driver[NAME_BYTES];
};

// The ids of the kernels that the context already has come after it.
struct request {
    struct key key;
    uint64_t offsets[MOST_BUFFERS];
    int64_t sizes[MOST_BUFFERS];  // In bytes, or -1 for a handle that is not a buffer.
    struct device_names names;
    int64_t kernel_count;
};

// The answer. Its launches come after it, and then the programs that the context lacks.
struct plan {
    int64_t status, size, size_without_programs, launch_count;
    int64_t flushes;  // Whether each launch is submitted alone, for a display's watchdog.
    // What the call needs of each buffer. `span` counts elements from the offset, and is 0 if the buffer is unused.
    struct need { uint64_t element_size, span, most_elements; } needs[MOST_BUFFERS];
    uint64_t scratch_sizes[MOST_SCRATCH];
};

enum kind {
    CONSTANT,  // The first bytes of `value`.
    BUFFER,    // The call's buffer number `index`.
    SCRATCH,   // The queue's scratch buffer number `index`.
    OFFSET,    // Buffer `index`'s offset without its remainder, plus `value[0]`.
    FLOATS,    // Factor `index`, as one float or two.
    DOUBLES,
};

struct argument {
    int32_t kind, index;
    int64_t size, value[2];
};

struct launch {
    union { uint64_t id; cl_kernel handle; } kernel;  // The id is replaced when the plan arrives.
    uint64_t items, group, first, argument_count;
    struct argument arguments[];
};

// `text` holds the kernel's name, the build options and the source, each ending in a zero, and then the binary.
struct program {
    uint64_t id, size, binary_size;
    char text[];
};
