/* The thread pool that is linked into each threaded kernel.
 *
 * The calling thread is worker 0 of a loop, and offers the loop to helper threads. It never waits for a helper to arrive:
 * once no tile is left, it withdraws the offers that nobody took. So a helper that is asleep, has no core or could not be
 * made costs only its share of the work. Only one caller at a time uses the helpers; any other works alone. */

#include "libc.h"

#ifdef LOCAL
#include "local_names.h"
#endif
#include "cores.h"
#include "tiles.h"

/* In a single object or assembly file the functions are local, so that each kernel in a program has its own pool. */
#ifdef LOCAL
#define API static __attribute__((used))
#else
#define API
#endif

/* A helper spins for long enough to bridge the serial steps of a call, and the gap to a next call that follows at once. */
static const int64_t HELPER_SPIN_NS = 300 * 1000;
/* A caller that waits longer than this for a helper's last tile sleeps, which frees a core for a helper that lost its own. */
static const int64_t CALLER_SPIN_NS = 100 * 1000;
static const int64_t RETRY_CREATION_NS = 1000 * 1000 * 1000;

enum state { IDLE, ASLEEP, OFFERED, WORKING, AWAITED, STOPPING };

struct helper {
  _Alignas(CACHE_LINE) _Atomic uint32_t state;
  struct loop *loop;
  pthread_t thread;
};

typedef void parallel_for(void *pool, int count, void (*task)(void *argument, int index), void *argument);

static struct {
  atomic_int threads; /* 0 until it is first needed. */
  atomic_bool is_taken;
  /* The rest belongs to the caller that has taken the pool. Helper 0 is unused, so that helper N is worker N. */
  int helper_count;
  int64_t next_creation;
  struct helper helpers[MAX_THREADS];
} pool;

static struct {
  parallel_for *run;
  void *pool;
  int threads;
} host;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined __aarch64__
  __asm__ volatile("yield");
#endif
}

static int change(struct helper *helper, uint32_t from, uint32_t to) {
  return atomic_compare_exchange_strong(&helper->state, &from, to);
}

static void sleep_while(struct helper *helper, uint32_t state) {
  while (helper->state == state) syscall(SYS_futex, &helper->state, FUTEX_WAIT_PRIVATE, state, NULL);
}

/* Sets a helper's state, and wakes the thread that sleeps on the old one. */
static void set_state(struct helper *helper, uint32_t state) {
  uint32_t old = atomic_exchange(&helper->state, state);
  /* The helper and the caller that awaits it may both sleep on this state, so all sleepers are woken. */
  if (old == ASLEEP || old == AWAITED) syscall(SYS_futex, &helper->state, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void *help(void *self) {
  struct helper *helper = self;
  for (;;) {
    /* Yielding keeps an idle helper from holding up any thread that shares its core, the caller above all. */
    for (int64_t end = now() + HELPER_SPIN_NS; helper->state == IDLE && now() < end; sched_yield())
      for (int spin = 0; spin < 64 && helper->state == IDLE; spin++) relax();
    if (change(helper, OFFERED, WORKING)) {
      work(helper->loop, helper - pool.helpers);
      set_state(helper, IDLE);
    } else if (change(helper, IDLE, ASLEEP)) {
      sleep_while(helper, ASLEEP);
    } else if (helper->state == STOPPING) {
      return NULL;
    }
  }
}

/* Makes helpers until there are `wanted` or the system refuses, and returns how many there are, up to `wanted`. */
static int start_helpers(int wanted) {
  if (pool.helper_count < wanted && now() >= pool.next_creation) {
    /* The host's signals are for its own threads. Faults stay unblocked, so that its crash handler sees them. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int *fault = (const int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, 0}; *fault; fault++) sigdelset(&blocked, *fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    for (; pool.helper_count < wanted; pool.helper_count++) {
      struct helper *helper = &pool.helpers[pool.helper_count + 1];
      helper->state = IDLE;
      if (pthread_create(&helper->thread, NULL, help, helper)) {
        pool.next_creation = now() + RETRY_CREATION_NS;
        break;
      }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  }
  return least(wanted, pool.helper_count);
}

static void work_with_helpers(struct loop *loop, int count) {
  struct helper *first = &pool.helpers[1], *end = first + count;
  for (struct helper *helper = first; helper < end; helper++) {
    helper->loop = loop;
    set_state(helper, OFFERED);
  }
  work(loop, 0);
  int64_t deadline = 0;
  for (struct helper *helper = first; helper < end; helper++) {
    if (change(helper, OFFERED, IDLE)) continue;
    if (!deadline && helper->state == WORKING) deadline = now() + CALLER_SPIN_NS;
    while (helper->state == WORKING && now() < deadline) relax();
    if (change(helper, WORKING, AWAITED)) sleep_while(helper, AWAITED);
  }
}

/* The most workers that a loop should have. It does not change during a call, whose workspace has room for that many. */
API int ropt_pool_threads(void) {
  int unknown = 0;
  if (host.run) return host.threads;
  if (!pool.threads) atomic_compare_exchange_strong(&pool.threads, &unknown, wanted_threads());
  return pool.threads;
}

/* Computes each of the tiles once, on at most `workers` threads. */
API void ropt_pool_share(tile_function *compute, void *arguments, int64_t tiles, int64_t workers) {
  workers = least(workers, MAX_THREADS);
  if (workers < 2 || (!host.run && atomic_exchange(&pool.is_taken, 1))) {
    compute(arguments, 0, 0, tiles, 0);
    return;
  }
  if (!host.run) workers = 1 + start_helpers(workers - 1);
  struct queue queues[workers];
  struct loop loop = {.compute = compute, .arguments = arguments, .tiles = tiles, .workers = workers, .queues = queues};
  distribute_chunks(&loop);
  if (host.run) {
    host.run(host.pool, workers, work, &loop);
  } else {
    work_with_helpers(&loop, workers - 1);
    atomic_store_explicit(&pool.is_taken, 0, memory_order_release);
  }
}

API void ropt_pool_set_parallel_for(parallel_for *run, void *their_pool, int threads) {
  host.run = run;
  host.pool = their_pool;
  host.threads = threads < 1 ? 1 : least(threads, MAX_THREADS);
}

/* A child has none of its parent's threads, and may be given other cores. */
static void forget_helpers(void) {
  pool.threads = pool.is_taken = 0;
  pool.helper_count = pool.next_creation = 0;
}

__attribute__((constructor)) static void load(void) { pthread_atfork(NULL, NULL, forget_helpers); }

/* The helpers must end before their code is unmapped. If a call has them, the process is exiting and they may stay. */
__attribute__((destructor)) static void unload(void) {
  if (atomic_exchange(&pool.is_taken, 1)) return;
  for (int number = 1; number <= pool.helper_count; number++) set_state(&pool.helpers[number], STOPPING);
  for (int number = 1; number <= pool.helper_count; number++) pthread_join(pool.helpers[number].thread, NULL);
}
