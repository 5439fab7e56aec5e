/* Binds a weight once, and then appends one row and two rows to a history, in place. */

#include <stdio.h>

#include "history.h"

int main(void) {
  const float w[] = {1, 1, 0, 1}, rows[] = {1, 2, 3, 4, 5, 6};
  void *weights;
  if (history_bind((const void *[HISTORY_INPUTS]){[HISTORY_ARGUMENT_W] = w}, &weights)) return 1;

  float past[4][2] = {{0}};
  for (int64_t first = 0, count = 1; count <= 2; first += count++) {
    const void *inputs[] = {rows + 2 * first, NULL, past, &first};
    const int64_t *shapes[] = {(int64_t[]){count, 2}, NULL, (int64_t[]){4, 2}, NULL};
    if (history_call(weights, inputs, (void *[]){past}, shapes)) return 1;
  }
  for (int row = 0; row < 4; row++) printf("%g %g\n", past[row][0], past[row][1]);
  history_free(weights);

  puts(history_shapes_error((const int64_t *[]){(int64_t[]){1, 3}, NULL, (int64_t[]){4, 2}, NULL}));
}
