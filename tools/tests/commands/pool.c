/* Tests the thread pool by itself, so that ThreadSanitizer sees all of it. */

#include "pool.c"

#include <assert.h>

enum { TILES = 1000, CALLERS = 3 };

/* None of this is atomic, so a tile that two workers share, or a worker's number that two threads have, is a race. */
struct job {
  int visits[TILES];
  int64_t ends[MAX_THREADS], run_starts[MAX_THREADS];
  int workers;
};

static void visit(void *shared, int64_t worker, int64_t first, int64_t end, int64_t run_start) {
  struct job *job = shared;
  assert(worker < job->workers && first < end);
  assert(run_start == first || (job->ends[worker] == first && job->run_starts[worker] == run_start));
  job->ends[worker] = end;
  job->run_starts[worker] = run_start;
  for (int64_t tile = first; tile < end; tile++) job->visits[tile]++;
  /* Some workers are so slow that the others steal from them, and the caller falls asleep. */
  if (first % 97 == 13) usleep(300);
}

static void *call_many_times(void *seed) {
  for (unsigned call = 0, state = (uintptr_t)seed; call < 400; call++) {
    int tiles = 1 + rand_r(&state) % (call % 2 ? TILES : 9);
    struct job job = {.workers = least(1 + rand_r(&state) % 8, tiles)};
    assert(ropt_pool_threads() >= 1);
    ropt_pool_share(visit, &job, tiles, job.workers);
    for (int tile = 0; tile < TILES; tile++) assert(job.visits[tile] == (tile < tiles));
    /* Long enough for the helpers to fall asleep. */
    if (call % 50 == 0) usleep(2000);
  }
  return NULL;
}

int main(int count, char **words) {
  if (count == 3) return !printf("%ld\n", quota(words[1], words[2]));
  pthread_t callers[CALLERS];
  call_many_times(0);
  for (uintptr_t caller = 0; caller < CALLERS; caller++) pthread_create(&callers[caller], NULL, call_many_times, (void *)(caller + 1));
  for (int caller = 0; caller < CALLERS; caller++) pthread_join(callers[caller], NULL);
  printf("%d helpers\n", pool.helper_count);
}
