/* Stands in for libcuda.so.1 and libamdhip64.so. It prints each call, and fails the one that FAIL names.
 * Device memory is host memory, and a kernel does nothing. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *current;

static int called(const char *name, const char *detail) {
  const char *failing = getenv("FAIL");
  printf("%s%s\n", name, detail);
  fflush(stdout);
  return failing && !strcmp(failing, name) ? 100 : 0;
}

#define CUDA(name, parameters, ...) \
  int name parameters { char detail[99] = ""; __VA_ARGS__; return called(#name, detail); }
#define BOTH(cuda, hip, ...) CUDA(cuda, __VA_ARGS__) CUDA(hip, __VA_ARGS__)

BOTH(cuInit, hipInit, (unsigned flags))
BOTH(cuGetErrorString, hipDrvGetErrorString, (int error, const char **text), *text = "as the test wished")
BOTH(cuCtxGetDevice, hipGetDevice, (int *device), *device = 0)
BOTH(cuModuleLoadData, hipModuleLoadData, (void **module, const char *image), *module = (void *)image,
     strcpy(detail, !memcmp(image, "\177ELF", 4) ? " ELF" : strstr(image, ".target sm_90") ? " PTX" : " junk"))
BOTH(cuModuleGetFunction, hipModuleGetFunction, (const char **function, void *module, const char *name), *function = name)
BOTH(cuLaunchKernel, hipModuleLaunchKernel,
     (const char *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth,
      unsigned shared, void *stream, void **arguments, void **extra),
     sprintf(detail, " %s %u,%u,%u %u,%u,%u on %ld", function, x, y, z, width, height, depth, (long)stream))
BOTH(cuMemPoolCreate, hipMemPoolCreate, (void **pool, void *properties), *pool = &current)
BOTH(cuMemPoolSetAttribute, hipMemPoolSetAttribute, (void *pool, int attribute, void *value))
BOTH(cuMemAllocFromPoolAsync, hipMallocFromPoolAsync, (void **memory, size_t bytes, void *pool, void *stream),
     *memory = calloc(bytes, 1))
BOTH(cuMemAllocAsync, hipMallocAsync, (void **memory, size_t bytes, void *stream), *memory = calloc(bytes, 1))
BOTH(cuMemFreeAsync, hipFreeAsync, (void *memory, void *stream), free(memory))
BOTH(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (void *to, void *from, size_t bytes, void *stream),
     memcpy(to, from, bytes), sprintf(detail, " %zu", bytes))
BOTH(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, (void *to, void *from, size_t bytes, void *stream),
     memcpy(to, from, bytes), sprintf(detail, " %zu", bytes))
BOTH(cuStreamSynchronize, hipStreamSynchronize, (void *stream))
CUDA(cuCtxGetCurrent, (void **context), *context = current)
CUDA(cuCtxSetCurrent, (void *context), current = context)
CUDA(cuCtxGetId, (void *context, unsigned long long *id), *id = (size_t)context)
CUDA(cuDevicePrimaryCtxRetain, (void **context, int device), *context = &current)
