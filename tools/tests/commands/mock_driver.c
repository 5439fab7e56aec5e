/* Stands in for libcuda.so.1 and libamdhip64.so. It prints each call, and fails the one that FAIL names.
 * Device memory is host memory, and a kernel does nothing.
 *
 * Like the real drivers, it forgets all that it gave out when the device is reset, numbers its allocations, and may give
 * NULL and still report success (FAIL=null). Using what is gone ends the process. It has no memory pools.
 * Stream 99 is being captured in a graph, and so refuses what a real one would. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct { char *start; size_t bytes; } given[1 << 12];
enum { CAPTURED = 99 };
static int count, capture_mode;
static void *current;

static int is_failing(const char *name) { return getenv("FAIL") && !strcmp(getenv("FAIL"), name); }

/* Memory, a module or an event. After a reset, a new one may have the address of an old one. */
static int give(const char *call, void **start, size_t bytes) {
  if (is_failing(call)) return 0;
  given[count].bytes = bytes;
  *start = given[count++].start = calloc(bytes, 1);
  return 1;
}

static int find(const char *address) {
  for (int number = 0; number < count; number++)
    if (given[number].start && (size_t)(address - given[number].start) < given[number].bytes) return number;
  return -1;
}

static int use(const void *address) {
  if (find(address) >= 0) return find(address);
  puts("used after it was freed");
  exit(3);
}

static void take_back(int number) {
  free(given[number].start);
  given[number].start = NULL;
}

void mock_reset(void) {
  for (int number = 0; number < count; number++) take_back(number);
}

int mock_leaks(void) {
  int leaks = 0;
  for (int number = 0; number < count; number++) leaks += given[number].start != NULL;
  return leaks;
}

__attribute__((destructor)) static void report(void) { printf("%d leaks\n", mock_leaks()); }

static int called(const char *name, const char *detail) {
  printf("%s%s\n", name, detail);
  fflush(stdout);
  return is_failing(name) ? 100 : 0;
}

#define CALL(name, parameters, ...) \
  int name parameters { char detail[99] = ""; __VA_ARGS__; return called(#name, detail); }
#define BOTH(cuda, hip, ...) CALL(cuda, __VA_ARGS__) CALL(hip, __VA_ARGS__)

BOTH(cuInit, hipInit, (unsigned flags))
BOTH(cuGetErrorString, hipDrvGetErrorString, (int error, const char **text), *text = "as the test wished")
BOTH(cuModuleLoadData, hipModuleLoadData, (void **module, const char *image), give(__func__, module, 1),
     strcpy(detail, !memcmp(image, "\177ELF", 4) ? " ELF" : strstr(image, ".target sm_90") ? " PTX" : " junk"))
BOTH(cuModuleUnload, hipModuleUnload, (void *module), take_back(use(module)))
BOTH(cuModuleGetFunction, hipModuleGetFunction, (const char **function, void *module, const char *name), use(module),
     *function = name)
BOTH(cuLaunchKernel, hipModuleLaunchKernel,
     (const char *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth,
      unsigned shared, void *stream, void **arguments, void **extra),
     sprintf(detail, " %s %u,%u,%u %u,%u,%u on %ld", function, x, y, z, width, height, depth, (long)stream))
BOTH(cuMemAlloc_v2, hipMalloc, (void **memory, size_t bytes), *memory = NULL,
     is_failing("null") || give(__func__, memory, bytes))
BOTH(cuMemFree_v2, hipFree, (void *memory), take_back(use(memory)))
BOTH(cuPointerGetAttribute, hipPointerGetAttribute, (unsigned *id, int attribute, void *memory),
     if (attribute != 7 || find(memory) < 0) return 1; *id = find(memory))
BOTH(cuEventCreate, hipEventCreateWithFlags, (void **event, unsigned flags), give(__func__, event, 1))
BOTH(cuEventRecord, hipEventRecord, (void *event, void *stream), use(event), sprintf(detail, " on %ld", (long)stream))
BOTH(cuStreamWaitEvent, hipStreamWaitEvent, (void *stream, void *event, unsigned flags), use(event),
     sprintf(detail, " on %ld", (long)stream))
BOTH(cuEventDestroy_v2, hipEventDestroy, (void *event), take_back(use(event)))
BOTH(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (void *to, void *from, size_t bytes, void *stream), use(to),
     memcpy(to, from, bytes), sprintf(detail, " %zu", bytes))
BOTH(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, (void *to, void *from, size_t bytes, void *stream), use(from),
     memcpy(to, from, bytes), sprintf(detail, " %zu", bytes))
BOTH(cuStreamSynchronize, hipStreamSynchronize, (void *stream), if ((long)stream == CAPTURED) return 900)
BOTH(cuStreamIsCapturing, hipStreamIsCapturing, (void *stream, int *status), *status = (long)stream == CAPTURED)
BOTH(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int *mode), int old = capture_mode;
     capture_mode = *mode, *mode = old, sprintf(detail, " %d", capture_mode))
BOTH(cuCtxSynchronize, hipDeviceSynchronize, (void))
CALL(hipGetDevice, (int *device), *device = 0)
CALL(hipSetDevice, (int device))
CALL(cuCtxGetCurrent, (void **context), *context = current)
CALL(cuCtxSetCurrent, (void *context), current = context)
CALL(cuCtxGetId, (void *context, unsigned long long *id), *id = (size_t)context)
CALL(cuDevicePrimaryCtxRetain, (void **context, int device), *context = &current)
