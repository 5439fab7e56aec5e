/* Runs an OpenCL kernel that clang has compiled for this machine: one work-group at a time, a thread per work-item. */

#include <pthread.h>
#include <stddef.h>

enum { MAX_GROUP = 1024, STACK_BYTES = 256 << 10 };

static void (*kernel)(void **);
static void **arguments;
static int global[3], local[3], group[3];
static _Thread_local int item[3];

/* A work-item that has returned no longer counts at a barrier, as on a GPU. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static int running, waiting, generation;

static void release_if_all_wait(void) {
    if (waiting == running) {
        waiting = 0;
        generation++;
        pthread_cond_broadcast(&released);
    }
}

void r600_group_barrier(void) {
    pthread_mutex_lock(&lock);
    int mine = generation;
    waiting++;
    release_if_all_wait();
    while (generation == mine) pthread_cond_wait(&released, &lock);
    pthread_mutex_unlock(&lock);
}

static void *work_item(void *number) {
    size_t n = (size_t)number;
    item[0] = n % local[0], item[1] = n / local[0] % local[1], item[2] = n / local[0] / local[1];
    kernel(arguments);
    pthread_mutex_lock(&lock);
    running--;
    release_if_all_wait();
    pthread_mutex_unlock(&lock);
    return NULL;
}

void launch(void (*function)(void **), void **values, const int *global_size, const int *local_size) {
    kernel = function, arguments = values;
    for (int dim = 0; dim < 3; dim++) global[dim] = global_size[dim], local[dim] = local_size[dim];
    pthread_t threads[MAX_GROUP];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_BYTES);
    size_t count = local[0] * local[1] * local[2];
    for (group[2] = 0; group[2] < global[2] / local[2]; group[2]++)
        for (group[1] = 0; group[1] < global[1] / local[1]; group[1]++)
            for (group[0] = 0; group[0] < global[0] / local[0]; group[0]++) {
                running = count;
                for (size_t n = 0; n < count; n++) pthread_create(&threads[n], &small, work_item, (void *)n);
                for (size_t n = 0; n < count; n++) pthread_join(threads[n], NULL);
            }
}

#define AXIS(name, dim)                                            \
    int r600_read_tidig_##name(void) { return item[dim]; }         \
    int r600_read_tgid_##name(void) { return group[dim]; }         \
    int r600_read_local_size_##name(void) { return local[dim]; }   \
    int r600_read_global_size_##name(void) { return global[dim]; }
AXIS(x, 0) AXIS(y, 1) AXIS(z, 2)

/* The number of dimensions, and then the global offsets. */
const int *r600_implicitarg_ptr(void) {
    static const int implicit[4] = {3};
    return implicit;
}

#define BUILT_IN __attribute__((overloadable))
BUILT_IN size_t get_local_id(unsigned dim) { return item[dim]; }
BUILT_IN size_t get_group_id(unsigned dim) { return group[dim]; }
BUILT_IN size_t get_global_id(unsigned dim) { return group[dim] * local[dim] + item[dim]; }
BUILT_IN size_t get_local_size(unsigned dim) { return local[dim]; }
BUILT_IN size_t get_global_size(unsigned dim) { return global[dim]; }
BUILT_IN size_t get_num_groups(unsigned dim) { return global[dim] / local[dim]; }
BUILT_IN void barrier(unsigned flags) { r600_group_barrier(); }
BUILT_IN int min(int x, int y) { return x < y ? x : y; }
BUILT_IN int clamp(int x, int low, int high) { return x < low ? low : min(x, high); }
