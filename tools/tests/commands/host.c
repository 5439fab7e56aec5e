/* A program that does to a threaded kernel what servers do. The kernel, in kernel.so, squares a matrix. */

#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

enum { SIDE = 256 };
static float x[SIDE * SIDE], y[SIDE * SIDE];
static void *library;

static void load(void) { assert((library = dlopen("./kernel.so", RTLD_NOW))); }

/* Calls the kernel on a matrix full of `element`, and checks that each element of the result is `expected`. */
static void call_with(float element, float expected) {
  for (int at = 0; at < SIDE * SIDE; at++) x[at] = element, y[at] = -1;
  int (*kernel)(void **, void **) = dlsym(library, "ropt_main");
  assert(kernel((void *[]){x}, (void *[]){y}) == 0);
  for (int at = 0; at < SIDE * SIDE; at++) assert(!memcmp(&y[at], &expected, sizeof expected));
}

static void call(void) { call_with(2, 4 * SIDE); }

static int threads(void) {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

struct task {
  void (*run)(void *, int), *argument;
  int index;
};

static void *run_task(void *shared) {
  struct task *task = shared;
  task->run(task->argument, task->index);
  return NULL;
}

/* A thread for each task. `pool` counts the tasks. */
static void parallel_for(void *pool, int count, void (*run)(void *, int), void *argument) {
  pthread_t started[count];
  struct task tasks[count];
  for (int index = 0; index < count; index++) {
    tasks[index] = (struct task){run, argument, index};
    assert(!pthread_create(&started[index], NULL, run_task, &tasks[index]));
  }
  for (int index = 0; index < count; index++) pthread_join(started[index], NULL);
  *(int *)pool += count;
}

int main(int count, char **words) {
  const char *scenario = words[count - 1];
  alarm(60);
  load();
  if (!strcmp(scenario, "memory")) {
    long pages;
    assert(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
    setrlimit(RLIMIT_AS, &(struct rlimit){pages * 4096 + (4 << 20), RLIM_INFINITY});
  } else if (!strcmp(scenario, "fork")) {
    int status;
    call();
    if (fork()) return wait(&status) < 0 || status;
    alarm(60);
  } else if (!strcmp(scenario, "dlclose")) {
    for (int round = 0; round < 30; round++, load()) {
      call();
      dlclose(library);
      assert(!dlopen("./kernel.so", RTLD_NOW | RTLD_NOLOAD));
    }
    /* A thread that has been joined may be listed for a moment longer. */
    while (threads() > 1) usleep(1000);
  } else if (!strcmp(scenario, "flush")) {
    call_with(0x1p-70f, 0x1p-132f);
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    for (int round = 0; round < 20; round++) call_with(0x1p-70f, 0);
  } else if (!strcmp(scenario, "parallel_for")) {
    int tasks = 0;
    void (*set)(void *, void *, int) = dlsym(library, "ropt_main_set_parallel_for");
    set(parallel_for, &tasks, 3);
    call();
    while (threads() > 1) usleep(1000);
    set(NULL, NULL, 0);
    printf("%d tasks, ", tasks);
  }
  for (int round = 0; round < 50; round++) call();
  printf("%d threads\n", threads());
}
