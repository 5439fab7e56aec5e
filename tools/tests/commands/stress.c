/* Calls a kernel from several threads at once, each on data of its own, and watches the heap. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

enum { THREADS = 8, LENGTH = ROPT_MAIN_INPUT0_ELEMENTS };

static struct job { float input[LENGTH], expected[LENGTH], output[LENGTH]; } jobs[THREADS];
static pthread_barrier_t barrier;
static atomic_int calls, wrong;
static int calls_each;

static void call(const float *input, float *output) {
    if (ropt_main((const void *[]){input}, (void *[]){output}) != 0) wrong++;
}

static void *work(void *argument) {
    struct job *job = argument;
    /* What a thread keeps is no leak: its arena in malloc, and the stacks of the pool's threads. */
    void *volatile first = malloc(1);
    free(first);
    call(job->input, job->output);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    for (int count = 0; count < calls_each; count++, calls++) {
        job->output[count % LENGTH] = -1;
        call(job->input, job->output);
        if (memcmp(job->output, job->expected, sizeof job->output) != 0) wrong++;
    }
    return NULL;
}

static long heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    calls_each = atoi(arguments[1]) / THREADS;
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int thread = 0; thread < THREADS; thread++) {
        for (int at = 0; at < LENGTH; at++) jobs[thread].input[at] = rand() / (float)RAND_MAX;
        call(jobs[thread].input, jobs[thread].expected);
    }
    for (int thread = 0; thread < THREADS; thread++) pthread_create(&threads[thread], NULL, work, &jobs[thread]);
    pthread_barrier_wait(&barrier);
    long before = heap_bytes();
    pthread_barrier_wait(&barrier);
    for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);

    /* The allocator's own bookkeeping may differ, but by less than a workspace. */
    long growth = heap_bytes() - before;
    printf("%d calls, %d wrong, ", calls, wrong);
    if (growth < ROPT_MAIN_INPUT0_BYTES) puts("no leak");
    else printf("%ld bytes leaked\n", growth);
    return 0;
}
