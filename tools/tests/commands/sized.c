/* Calls the library of `OUTER` in arguments.rs with good and bad shapes, and counts the page faults of repeated calls. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "outer.h"

static void try_shapes(int64_t x, int64_t y, int64_t z) {
  const int64_t *shapes[] = {&x, &y, &z};
  int64_t size = -1;
  int status = ropt_main_shapes(shapes, (int64_t *[]){&size});
  /* A call with bad shapes touches no array. */
  if (status && ropt_main_sized(NULL, NULL, shapes) != status) puts("the call disagrees");
  printf("%d %ld %s\n", status, (long)size, status ? ropt_main_shapes_error(shapes) : "fine");
}

static long faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

int main(void) {
  try_shapes(0, 1, 0);
  try_shapes(3, 5, 3);
  try_shapes(3, 5, 2);
  try_shapes(3, 4, 3);
  try_shapes(-1, 1, -1);
  try_shapes(INT64_MIN, INT64_MAX, 0);
  try_shapes(INT32_MAX, INT32_MAX, INT32_MAX);
  puts(ropt_main_shapes_error(NULL));

  enum { LENGTH = 1001 };
  static float x[LENGTH], sums[LENGTH];
  for (int i = 0; i < LENGTH; i++) x[i] = 1;
  long before = 0;
  for (int64_t call = 0, length = LENGTH; call < 20; call++, length -= 2) {
    if (ropt_main_sized((const void *[]){x, x, x}, (void *[]){sums}, (const int64_t *[]){&length, &length, &length})) return 1;
    if (sums[length - 1] != length + 1) return 1;
    if (call == 0) before = faults();
  }
  /* The product alone has a thousand pages. */
  puts(faults() - before < 100 ? "the workspace is kept" : "the workspace is new");
}
