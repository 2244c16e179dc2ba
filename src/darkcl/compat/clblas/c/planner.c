// Start the planner, ask it for plans, and load the kernels that they need.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "library.h"

extern char **environ;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // Held from a request until its kernels are loaded.
static int connection = -1;
static struct stat connected_socket;
static pid_t connected_process;

// Nothing is ever printed in the caller's process.
static int open_log(void) {
    const char *path = getenv("DARKCL_CLBLAS_LOG");
    const int file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    return file < 0 ? open("/dev/null", O_WRONLY | O_CLOEXEC) : file;
}

static bool send_all(const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = send(connection, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (count > 0) done += count;
        else if (errno != EINTR) return false;
    }
    return true;
}

static bool receive_all(void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = recv(connection, (char *)bytes + done, size - done, 0);
        if (count > 0) done += count;
        else if (!count || errno != EINTR) return false;
    }
    return true;
}

// The caller may have closed the descriptor, as daemons do, and opened a file of its own with the same number.
static bool owns_connection(void) {
    struct stat now;
    return !fstat(connection, &now) && now.st_dev == connected_socket.st_dev && now.st_ino == connected_socket.st_ino;
}

// The planner ends when its connection closes.
__attribute__((destructor)) static void disconnect(void) {
    if (owns_connection()) close(connection);
    connection = -1;
}

// The planner reads and answers on its standard input, and prints to the log.
static int spawn(int input, int log) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);

    posix_spawnattr_t attributes;  // It must not inherit signals that the caller blocks or ignores.
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    pid_t child;
    const int error = posix_spawn(&child, planner_command[0], &actions, &attributes, planner_command, environ);
    while (!error && waitpid(child, NULL, 0) < 0 && errno == EINTR) {}  // It forks the planner, and exits at once.
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static bool connect_to_planner(void) {
    if (owns_connection() && connected_process == getpid()) return true;
    disconnect();  // A forked child needs a planner of its own.
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
    const int log = open_log(), error = spawn(ends[1], log);
    // If the caller has closed a standard stream, its number must not become ours.
    connection = fcntl(ends[0], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    fstat(connection, &connected_socket);
    connected_process = getpid();
    close(ends[0]);
    close(ends[1]);
    int64_t protocol;
    if (error || !receive_all(&protocol, sizeof protocol) || protocol != PROTOCOL) {
        dprintf(log, "darkcl in %s is gone, or is not the one that built this library. Run `darkcl clblas` again.\n",
                planner_command[0]);
        disconnect();
    }
    close(log);
    return connection >= 0;
}

cl_int start_planner(void) {
    pthread_mutex_lock(&lock);
    const bool connected = connect_to_planner();
    pthread_mutex_unlock(&lock);
    return connected ? clblasSuccess : clblasCompilerNotAvailable;
}

static struct cached_plan *exchange(const struct context *context, const struct request *request) {
    struct plan header;
    struct cached_plan *cached = NULL;
    if (connect_to_planner() && send_all(request, sizeof *request) &&
        send_all(context->kernel_ids, context->kernel_count * sizeof *context->kernel_ids) &&
        receive_all(&header, sizeof header) && (cached = malloc(offsetof(struct cached_plan, plan) + header.size)) &&
        receive_all(first_launch(&cached->plan), header.size - sizeof header)) {
        cached->key = request->key;
        cached->plan = header;
        return cached;
    }
    free(cached);
    disconnect();
    return NULL;
}

static cl_kernel build_kernel(cl_program program, cl_device_id device, const char *options, const char *name) {
    if (!program) return NULL;
    cl_kernel kernel = clBuildProgram(program, 1, &device, options, NULL, NULL) ? NULL : clCreateKernel(program, name, NULL);
    clReleaseProgram(program);  // The kernel keeps it alive.
    return kernel;
}

// The binary is the one that the planner checked. The source is for drivers that give none, or refuse it.
static cl_kernel load_kernel(const struct context *context, const struct program *program) {
    const char *name = program->text, *options = strchr(name, 0) + 1, *source = strchr(options, 0) + 1;
    const unsigned char *binary = (const unsigned char *)strchr(source, 0) + 1;
    const size_t size = program->binary_size;
    cl_program made = NULL;
    if (size) made = clCreateProgramWithBinary(context->handle, 1, &context->device, &size, &binary, NULL, NULL);
    cl_kernel kernel = build_kernel(made, context->device, options, name);
    if (kernel) return kernel;
    made = clCreateProgramWithSource(context->handle, 1, &source, NULL, NULL);
    return build_kernel(made, context->device, options, name);
}

static cl_int add_kernel(struct context *context, const struct program *program) {
    const size_t count = context->kernel_count;
    uint64_t *ids = realloc(context->kernel_ids, (count + 1) * sizeof *ids);
    if (ids) context->kernel_ids = ids;
    cl_kernel *kernels = realloc(context->kernels, (count + 1) * sizeof *kernels);
    if (kernels) context->kernels = kernels;
    if (!ids || !kernels) return clblasOutOfHostMemory;
    if (!(kernels[count] = load_kernel(context, program))) return clblasBuildProgramFailure;
    ids[context->kernel_count++] = program->id;
    return clblasSuccess;
}

static cl_int attach_kernels(struct context *context, struct plan *plan) {
    for (int64_t position = plan->size_without_programs; position < plan->size;) {
        const struct program *program = (const struct program *)((char *)plan + position);
        const cl_int status = add_kernel(context, program);
        if (status) return status;
        position += program->size;
    }
    struct launch *launch = first_launch(plan);
    for (int64_t left = plan->launch_count; left--; launch = next_launch(launch)) {
        size_t i = 0;
        while (context->kernel_ids[i] != launch->kernel.id) i++;
        launch->kernel.handle = context->kernels[i];
    }
    return clblasSuccess;
}

cl_int ask_planner(struct context *context, struct request *request, struct cached_plan **answer) {
    pthread_mutex_lock(&lock);
    request->kernel_count = context->kernel_count;
    struct cached_plan *cached = exchange(context, request);
    if (!cached) cached = exchange(context, request);  // The planner had ended, and this starts another.
    cl_int status = cached ? cached->plan.status : clblasCompilerNotAvailable;
    if (!status) status = attach_kernels(context, &cached->plan);
    pthread_mutex_unlock(&lock);
    if (status) {
        free(cached);
        return status;
    }
    *answer = realloc(cached, offsetof(struct cached_plan, plan) + cached->plan.size_without_programs);
    if (!*answer) *answer = cached;
    return clblasSuccess;
}
