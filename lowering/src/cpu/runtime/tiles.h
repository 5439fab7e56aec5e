/* Sharing the tiles of a loop among workers, by work stealing.
 *
 * The tiles are grouped into chunks, and each worker starts with an equal range of those. It takes chunks from the front
 * of its range. When that is empty, it steals the back half of another's. So on an idle machine a worker gets the same
 * tiles on every call, and finds their data in its cache; and any one worker finishes the loop if the others never come. */

#include <stdatomic.h>
#include <stdint.h>

enum { CACHE_LINE = 64, CHUNKS_PER_WORKER = 16 };

/* Computes the tiles from `first` up to `end`. The same worker has just computed those from `run_start` up to `first`. */
typedef void tile_function(void *arguments, int64_t worker, int64_t first, int64_t end, int64_t run_start);

struct range {
  uint16_t next, end;
};
_Static_assert(MAX_THREADS * CHUNKS_PER_WORKER <= UINT16_MAX, "a range numbers chunks in 16 bits");

struct queue {
  _Alignas(CACHE_LINE) _Atomic struct range chunks;
};

struct loop {
  tile_function *compute;
  void *arguments;
  int64_t tiles;
  int workers, chunks;
  unsigned float_mode;
  struct queue *queues; /* One for each worker. */
};

/* The rounding mode, and whether subnormals are flushed. All workers take the caller's, or else a result would depend on
 * which of them computed it. */
#ifdef __x86_64__
static unsigned float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3Fu; }
static void set_float_mode(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined __aarch64__
static unsigned float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(unsigned mode) { __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode)); }
#else
static unsigned float_mode(void) { return 0; }
static void set_float_mode(unsigned mode) { (void)mode; }
#endif

static void distribute_chunks(struct loop *loop) {
  loop->chunks = least(loop->tiles, loop->workers * CHUNKS_PER_WORKER);
  loop->float_mode = float_mode();
  for (int worker = 0; worker < loop->workers; worker++) {
    struct range own = {worker * loop->chunks / loop->workers, (worker + 1) * loop->chunks / loop->workers};
    atomic_init(&loop->queues[worker].chunks, own);
  }
}

/* The first chunk of a queue, or -1 if it is empty. */
static int take(struct queue *queue) {
  struct range seen = atomic_load_explicit(&queue->chunks, memory_order_relaxed);
  while (seen.next < seen.end)
    if (atomic_compare_exchange_weak(&queue->chunks, &seen, ((struct range){seen.next + 1, seen.end}))) return seen.next;
  return -1;
}

/* Refills a worker's empty queue from the next one that has chunks. Returns 0 if none has. */
static int steal(struct loop *loop, int thief) {
  for (int distance = 1; distance < loop->workers; distance++) {
    struct queue *victim = &loop->queues[(thief + distance) % loop->workers];
    struct range seen = atomic_load_explicit(&victim->chunks, memory_order_relaxed);
    while (seen.next < seen.end) {
      int middle = (seen.next + seen.end) / 2;
      if (atomic_compare_exchange_weak(&victim->chunks, &seen, ((struct range){seen.next, middle}))) {
        atomic_store(&loop->queues[thief].chunks, ((struct range){middle, seen.end}));
        return 1;
      }
    }
  }
  return 0;
}

/* Does one worker's part of a `struct loop`. On return, each remaining tile belongs to a running worker. */
static void work(void *shared, int worker) {
  struct loop *loop = shared;
  unsigned own_mode = float_mode();
  if (own_mode != loop->float_mode) set_float_mode(loop->float_mode);
  int64_t run_start = 0, end = -1;
  do {
    for (int chunk; (chunk = take(&loop->queues[worker])) >= 0;) {
      int64_t first = chunk * loop->tiles / loop->chunks;
      if (first != end) run_start = first;
      end = (chunk + 1) * loop->tiles / loop->chunks;
      loop->compute(loop->arguments, worker, first, end, run_start);
    }
  } while (steal(loop, worker));
  if (own_mode != loop->float_mode) set_float_mode(own_mode);
}
