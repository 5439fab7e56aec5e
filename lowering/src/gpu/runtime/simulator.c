/* Runs GPU kernels on the host, one block after the other.
 *
 * Each thread of a block is a coroutine. It runs until it needs the others: at a barrier, or at an op of its whole
 * warp. Two accesses to shared memory race if they come from different threads with no barrier between them.
 *
 * An asynchronous copy writes at some time between its start and the wait for it. So it counts as a write at both ends, and
 * any access in between is an error. */

#undef _FORTIFY_SOURCE /* Its longjmp refuses to change stacks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "launch.h"
#include "warp.h"

enum { STACK_BYTES = 512 << 10, MAX_THREADS = 1024, MAX_SHARED_BYTES = 256 << 10, MAX_COPIES = 128 };
enum state { UNBORN, READY, AT_BARRIER, WITH_WARP, DONE };
enum access { READ, WRITE, ATOMIC, START_COPY };

/* A copy into shared memory that has not been waited for. */
struct copy {
  int start, bytes, group;
};

struct thread {
  enum state state;
  enum together op;
  int words_put;
  jmp_buf place;
  int groups, copy_count;
  struct copy copies[MAX_COPIES];
};

/* The last thread to access a byte in one way, or SEVERAL, and the number of barriers before that access. */
enum { SEVERAL = -1 };
struct touch {
  int thread;
  uint32_t phase;
};

struct simulator {
  const struct launch *launch;
  void (*kernel)(uint64_t *);
  uint64_t *arguments;
  uint32_t block[3], phase;
  int running;
  jmp_buf scheduler, abort;
  struct thread threads[MAX_THREADS];
  struct lane lanes[MAX_THREADS];
  struct touch shared[MAX_SHARED_BYTES][3];
  char is_awaited[MAX_SHARED_BYTES];
  char stacks[MAX_THREADS][STACK_BYTES];
};
static _Thread_local struct simulator *this;
static _Thread_local char error[256];
static _Thread_local int has_failed;

const char *ropt_gpu_error(void) { return error[0] ? error : NULL; }

/* Ends a call of the library. */
int ropt_simulator_status(void) {
  int status = has_failed;
  if (this) munmap(this, sizeof *this);
  if (!status) error[0] = 0;
  this = NULL;
  has_failed = 0;
  return status;
}

static _Noreturn void fail(const char *format, ...) {
  const uint32_t *block = this->block;
  int length = snprintf(error, sizeof error, "in %.64s, thread %d of block (%u, %u, %u) ", this->launch->kernel, this->running, block[0], block[1], block[2]);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error + length, sizeof error - length, format, arguments);
  va_end(arguments);
  _longjmp(this->abort, 1);
}

static void pause_in(enum state state) {
  struct thread *thread = &this->threads[this->running];
  thread->state = state;
  if (!_setjmp(thread->place)) _longjmp(this->scheduler, 1);
}

static void thread_main(void) {
  for (;;) {
    this->kernel(this->arguments);
    if (this->threads[this->running].copy_count) fail("ends without waiting for all of its copies");
    pause_in(DONE);
  }
}

/* Only starting a thread needs a ucontext. Later switches use longjmp, which is much faster. */
static void start_thread(void) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = this->stacks[this->running], .ss_size = STACK_BYTES};
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

static void resume(int number) {
  this->running = number;
  if (_setjmp(this->scheduler)) return;
  if (this->threads[this->running].state == UNBORN) start_thread();
  _longjmp(this->threads[this->running].place, 1);
}

/* Executes the op that a thread waits at, if its whole warp has arrived. */
static int meet(int number, int threads) {
  enum together op = this->threads[number].op;
  int size = warp_size(op, &this->lanes[number]), first = number / size * size;
  for (int i = first; i < first + size; i++)
    if (i >= threads || this->threads[i].state != WITH_WARP || this->threads[i].op != op) return 0;
  const char *problem = execute(op, &this->lanes[first], size);
  if (problem) fail("%s", problem);
  for (int i = first; i < first + size; i++) this->threads[i].state = READY;
  return 1;
}

static void run_block(int count) {
  struct thread *threads = this->threads;
  for (enum state released = DONE, remains = 1; remains; released = AT_BARRIER) {
    this->phase++;
    for (int i = 0; i < count; i++)
      if (threads[i].state == released) threads[i].state = READY;
    for (int moved = 1; moved;) {
      moved = 0;
      for (int i = 0; i < count; i++)
        if (threads[i].state <= READY) resume(i);
      for (int i = 0; i < count; i++) moved |= threads[i].state == WITH_WARP && meet(i, count);
    }
    remains = 0;
    for (this->running = 0; this->running < count; this->running++) {
      if (threads[this->running].state == WITH_WARP) fail("waits at an op of its warp that other lanes never reach");
      remains |= threads[this->running].state == AT_BARRIER;
    }
  }
}

static void run_grid(const uint32_t *blocks, const uint32_t *threads) {
  for (uint32_t *at = memset(this->block, 0, sizeof this->block); at[2] < blocks[2]; at[2]++)
    for (at[1] = 0; at[1] < blocks[1]; at[1]++)
      for (at[0] = 0; at[0] < blocks[0]; at[0]++) run_block(threads[0] * threads[1] * threads[2]);
}

void ropt_simulator_launch(const struct launch *launch, uint64_t *arguments, void (*kernel)(uint64_t *)) {
  if (has_failed) return;
  if (!this) {
    void *memory = mmap(NULL, sizeof *this, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if ((has_failed = memory == MAP_FAILED)) return (void)strcpy(error, "the simulator is out of memory");
    this = memory;
  }
  this->launch = launch;
  this->kernel = kernel;
  this->arguments = arguments;
  if (_setjmp(this->abort)) has_failed = 1;
  else run_grid(launch->blocks, launch->threads);
}

/* The grid's size, the block's size, the block's index and the thread's index: three numbers each. */
int64_t ropt_simulator_id(int64_t which) {
  const uint32_t *size = this->launch->threads, number = this->running;
  const uint32_t thread[3] = {number % size[0], number / size[0] % size[1], number / size[0] / size[1]};
  return (const uint32_t *[]){this->launch->blocks, size, this->block, thread}[which / 3][which % 3];
}

void ropt_simulator_barrier(void) { pause_in(AT_BARRIER); }

void ropt_simulator_put(uint32_t word) { this->lanes[this->running].in[this->threads[this->running].words_put++] = word; }

void ropt_simulator_together(int64_t op) {
  this->threads[this->running].op = op;
  this->threads[this->running].words_put = 0;
  pause_in(WITH_WARP);
}

uint32_t ropt_simulator_get(int64_t word) { return this->lanes[this->running].out[word]; }

static const char *const does[] = {"reads", "writes", "updates", "copies"};

static void touch_shared(int64_t start, int64_t bytes, enum access kind) {
  for (int64_t at = start; at < start + bytes; at++) {
    struct touch *touches = this->shared[at];
    if (this->is_awaited[at]) fail("%s byte %ld of shared memory, whose copy has not been waited for", does[kind], at);
    for (enum access other = READ; other <= ATOMIC; other++)
      if ((other != kind || kind == WRITE) && touches[other].phase == this->phase && touches[other].thread != this->running)
        fail("%s byte %ld of shared memory, which another thread %s with no barrier between: a race", does[kind], at, does[other]);
    int is_shared = touches[kind].phase == this->phase && touches[kind].thread != this->running;
    touches[kind] = (struct touch){is_shared ? SEVERAL : this->running, this->phase};
  }
}

/* `shared` is where the buffer starts in shared memory, or negative if it is elsewhere. */
void ropt_simulator_access(int64_t offset, int64_t size, int64_t bytes, int64_t alignment, int64_t kind, int64_t shared) {
  if (offset < 0 || offset > size - bytes)
    fail("%s out of bounds: %ld bytes at offset %ld of a buffer of %ld", does[kind], bytes, offset, size);
  if (offset % alignment) fail("%s at offset %ld, which is not aligned to %ld bytes", does[kind], offset, alignment);
  if (shared < 0) return;
  if (shared + size > MAX_SHARED_BYTES) fail("has more shared memory than any GPU");
  touch_shared(shared + offset, bytes, kind == START_COPY ? WRITE : kind);
  if (kind != START_COPY) return;
  struct thread *thread = &this->threads[this->running];
  if (thread->copy_count == MAX_COPIES) fail("has more than %d copies under way", MAX_COPIES);
  thread->copies[thread->copy_count++] = (struct copy){shared + offset, bytes, thread->groups};
  memset(&this->is_awaited[shared + offset], 1, bytes);
}

void ropt_simulator_commit(void) { this->threads[this->running].groups++; }

/* Ends all of the thread's groups of copies but the last `pending` ones. */
void ropt_simulator_wait(int64_t pending) {
  struct thread *thread = &this->threads[this->running];
  struct copy *copy = thread->copies, *end = copy + thread->copy_count;
  for (; copy < end && copy->group < thread->groups - pending; copy++) {
    memset(&this->is_awaited[copy->start], 0, copy->bytes);
    touch_shared(copy->start, copy->bytes, WRITE);
  }
  thread->copy_count = end - copy;
  memmove(thread->copies, copy, (end - copy) * sizeof *copy);
}
