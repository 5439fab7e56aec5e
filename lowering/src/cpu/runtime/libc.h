/* What the pool needs of the C library. The build for another architecture has no headers, so it declares that part of
 * glibc's interface on AArch64 itself. */

#pragma once
#define _GNU_SOURCE
#include <limits.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#else
enum { PATH_MAX = 4096, CLOCK_MONOTONIC = 1, SYS_futex = 98, FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };
enum { SIGILL = 4, SIGBUS = 7, SIGFPE = 8, SIGSEGV = 11, SIG_SETMASK = 2 };

typedef struct FILE FILE;
typedef unsigned long pthread_t;
typedef struct {
  unsigned long bits[16];
} sigset_t, cpu_set_t;
struct timespec {
  long tv_sec, tv_nsec;
};

long syscall(long number, ...), strtol(const char *text, char **end, int base);
int clock_gettime(int clock, struct timespec *time), sched_yield(void);
int sched_getaffinity(int process, size_t size, cpu_set_t *set), __sched_cpucount(size_t size, const cpu_set_t *set);
#define CPU_COUNT_S __sched_cpucount
int sigfillset(sigset_t *set), sigdelset(sigset_t *set, int signal), pthread_sigmask(int how, const sigset_t *set, sigset_t *old);
int pthread_create(pthread_t *thread, const void *attributes, void *(*run)(void *), void *argument);
int pthread_join(pthread_t thread, void **result), pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void));
FILE *fopen(const char *path, const char *mode);
int fclose(FILE *file), fscanf(FILE *file, const char *format, ...), snprintf(char *text, size_t size, const char *format, ...);
char *fgets(char *line, int size, FILE *file), *getenv(const char *name);
char *strchr(const char *text, int byte), *strrchr(const char *text, int byte), *strsep(char **rest, const char *separators);
int strcmp(const char *left, const char *right);
size_t strlen(const char *text);
#endif
