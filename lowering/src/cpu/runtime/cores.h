/* How many threads are worth running: the cores that this process may use, within its share of processor time. */

#include "libc.h"

enum { MAX_THREADS = 1024 };

static long least(long a, long b) { return a < b ? a : b; }

/* Reads up to two numbers from the start of a file, and leaves alone those that are not there. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
  char path[PATH_MAX];
  FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
  if (!file) return;
  (void)!fscanf(file, "%ld %ld", first, second);
  fclose(file);
}

/* The least quota, in whole cores, of a control group and of those above it. `groups` is where they are mounted. */
static long quota_of_group(const char *groups, const char *hierarchy, const char *group) {
  char folder[PATH_MAX];
  long cores = MAX_THREADS;
  snprintf(folder, sizeof folder, "%s%s%s", groups, hierarchy, group);
  for (char *slash = strchr(folder, 0); slash && slash >= folder + strlen(groups); slash = strrchr(folder, '/')) {
    long quota = 0, period = 0, unused;
    *slash = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    if (quota > 0 && period > 0) cores = least(cores, (quota - 1) / period + 1);
  }
  return cores;
}

/* `memberships` has a line NUMBER:CONTROLLERS:GROUP for each hierarchy. That of version 2 names no controllers. */
static long quota(const char *memberships, const char *groups) {
  char line[PATH_MAX];
  long cores = MAX_THREADS;
  FILE *file = fopen(memberships, "re");
  while (file && fgets(line, sizeof line, file)) {
    char *rest = line, *controllers = (strsep(&rest, ":"), strsep(&rest, ":")), *group = strsep(&rest, "\n");
    if (group && !*controllers) cores = least(cores, quota_of_group(groups, "", group));
    for (char *name; group && (name = strsep(&controllers, ","));)
      if (!strcmp(name, "cpu")) cores = least(cores, quota_of_group(groups, "/cpu", group));
  }
  if (file) fclose(file);
  return cores;
}

static int usable_cores(void) {
  cpu_set_t allowed[8]; /* Linux supports at most 8,192 cores. */
  int is_known = !sched_getaffinity(0, sizeof allowed, allowed);
  return least(is_known ? CPU_COUNT_S(sizeof allowed, allowed) : 1, quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}

/* As in OpenMP, OMP_NUM_THREADS overrides the number of cores, and may be a list whose first entry counts. */
static int wanted_threads(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  long asked = setting ? strtol(setting, NULL, 10) : 0;
  return asked > 0 ? least(asked, MAX_THREADS) : usable_cores();
}
