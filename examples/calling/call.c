/* Calls the kernel of dense.hlo through its header. */
#include <stdio.h>

#include "dense.h"

int main(void) {
    const dense_input0_t x[DENSE_INPUT0_ELEMENTS] = {1, 2, 3, 4, 5, 6};
    const dense_input1_t weights[DENSE_INPUT1_ELEMENTS] = {1, 0, 1, -1, 0, 1, 1, 0, 0, 0, 1, 0};
    dense_output0_t result[DENSE_OUTPUT0_DIM0][DENSE_OUTPUT0_DIM1];

    const void *inputs[DENSE_INPUTS] = {x, weights};
    void *outputs[DENSE_OUTPUTS] = {result};
    if (dense(inputs, outputs) != 0) {
        fputs("the kernel failed\n", stderr);
        return 1;
    }
    for (int row = 0; row < DENSE_OUTPUT0_DIM0; row++) {
        for (int column = 0; column < DENSE_OUTPUT0_DIM1; column++) {
            printf("%g%c", result[row][column], column + 1 < DENSE_OUTPUT0_DIM1 ? ' ' : '\n');
        }
    }
    return 0;
}
