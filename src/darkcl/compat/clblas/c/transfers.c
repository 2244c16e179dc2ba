// clBLAS's helpers that create, copy and fill matrices. They need no kernel, and no setup.
#include "library.h"

static void swap(size_t *a, size_t *b) {
    const size_t first = *a;
    *a = *b;
    *b = first;
}

// A row-major matrix is the column-major one with rows and columns exchanged.
static struct corner column_major(clblasOrder order, struct corner corner) {
    if (order == clblasRowMajor) {
        swap(&corner.rows, &corner.columns);
        swap(&corner.row, &corner.column);
    }
    return corner;
}

static bool holds(struct corner corner, size_t rows, size_t columns) {
    return corner.row <= corner.rows && rows <= corner.rows - corner.row && corner.column <= corner.columns &&
           columns <= corner.columns - corner.column;
}

// Hands `done` to the caller, or waits for it.
static cl_int finish(cl_int status, cl_event done, struct ordering ordering) {
    if (!status && ordering.blocking) status = clWaitForEvents(1, &done);
    if (!status && ordering.event) *ordering.event = done;
    else if (done) clReleaseEvent(done);
    return status;
}

static cl_int enqueue_nothing(struct ordering o) {
    cl_event done = NULL;
    const cl_int status = clEnqueueMarkerWithWaitList(o.queue, o.wait_count, o.wait_list, &done);
    return finish(status, done, o);
}

cl_int copy_block(clblasOrder order, size_t element_size, struct corner from, struct corner to, size_t rows,
                  size_t columns, struct ordering o) {
    if (!holds(from, rows, columns) || !holds(to, rows, columns)) return clblasInvalidValue;
    if (!rows || !columns) return enqueue_nothing(o);
    from = column_major(order, from), to = column_major(order, to);
    if (order == clblasRowMajor) swap(&rows, &columns);

    const size_t source[3] = {(from.offset + from.row) * element_size, from.column, 0};
    const size_t target[3] = {(to.offset + to.row) * element_size, to.column, 0};
    const size_t region[3] = {rows * element_size, columns, 1};
    const size_t from_pitch = from.ld * element_size, to_pitch = to.ld * element_size;
    cl_event done = NULL;
    cl_int status;
    if (from.host)
        status = clEnqueueWriteBufferRect(o.queue, to.buffer, false, target, source, region, to_pitch, 0, from_pitch, 0,
                                          from.host, o.wait_count, o.wait_list, &done);
    else if (to.host)  // clBLAS's reads always block, even the "Async" ones, and its callers may rely on that.
        status = clEnqueueReadBufferRect(o.queue, from.buffer, true, source, target, region, from_pitch, 0, to_pitch, 0,
                                         to.host, o.wait_count, o.wait_list, &done);
    else
        status = clEnqueueCopyBufferRect(o.queue, from.buffer, to.buffer, source, target, region, from_pitch, 0,
                                         to_pitch, 0, o.wait_count, o.wait_list, &done);
    return finish(status, done, o);
}

cl_int fill_block(clblasOrder order, size_t element_size, struct corner corner, size_t rows, size_t columns,
                  const void *pattern, struct ordering o) {
    if (!holds(corner, rows, columns)) return clblasInvalidValue;
    if (!rows || !columns) return enqueue_nothing(o);
    corner = column_major(order, corner);
    if (order == clblasRowMajor) swap(&rows, &columns);
    if (rows == corner.ld) rows *= columns, columns = 1;

    cl_event done = NULL;
    cl_int status = clblasSuccess;
    for (size_t i = 0; i < columns && !status; i++) {
        const size_t first = corner.offset + corner.row + (corner.column + i) * corner.ld;
        cl_event previous = done;
        done = NULL;
        status = clEnqueueFillBuffer(o.queue, corner.buffer, pattern, element_size, first * element_size,
                                     rows * element_size, i ? 1 : o.wait_count, i ? &previous : o.wait_list, &done);
        if (previous) clReleaseEvent(previous);
    }
    return finish(status, done, o);
}

clblasStatus clblasMatrixSizeInfo(clblasOrder order, size_t rows, size_t columns, size_t element_size, size_t padding,
                                  size_t *ld, size_t *full_size) {
    if (order == clblasRowMajor) swap(&rows, &columns);
    if (ld) *ld = rows + padding;
    if (full_size) *full_size = (rows + padding) * columns * element_size;
    return clblasSuccess;
}

cl_mem clblasCreateMatrix(cl_context context, clblasOrder order, size_t rows, size_t columns, size_t element_size,
                          size_t padding, size_t *ld, size_t *full_size, cl_int *error) {
    size_t size;
    clblasMatrixSizeInfo(order, rows, columns, element_size, padding, ld, &size);
    if (full_size) *full_size = size;
    return clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, error);
}

cl_mem clblasCreateMatrixWithLd(cl_context context, clblasOrder order, size_t rows, size_t columns, size_t element_size,
                                size_t ld, size_t *full_size, cl_int *error) {
    const size_t least = order == clblasRowMajor ? columns : rows;
    if (ld >= least)
        return clblasCreateMatrix(context, order, rows, columns, element_size, ld - least, NULL, full_size, error);
    if (error) *error = clblasInvalidValue;
    return NULL;
}

cl_mem clblasCreateMatrixFromHost(cl_context context, clblasOrder order, size_t rows, size_t columns,
                                  size_t element_size, size_t ld, void *host, size_t host_offset, size_t host_ld,
                                  cl_command_queue queue, cl_uint wait_count, const cl_event *wait_list,
                                  cl_int *error) {
    cl_mem buffer = clblasCreateMatrixWithLd(context, order, rows, columns, element_size, ld, NULL, error);
    if (!buffer) return NULL;
    const cl_int status = clblasWriteMatrix(order, rows, columns, element_size, host, host_offset, host_ld, buffer, 0,
                                            ld, queue, wait_count, wait_list);
    if (error) *error = status;
    if (status) clReleaseMemObject(buffer);
    return status ? NULL : buffer;
}
