/* Runs a library's kernels through the CUDA driver or, with HIP defined, through the HIP runtime.
 *
 * Both are opened on first use, so the library links to neither. Their calls differ in little but name. */

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "launch.h"

#ifdef HIP
#define EITHER(cuda, hip) hip
#else
#define EITHER(cuda, hip) cuda
#endif

enum { FAILED = 1, MISALIGNED = 2, ALIGNMENT = 16, MAX_TIMED_CALLS = 4096 };
static const double TIMED_SECONDS = 0.1;

/* CUmemPoolProps and hipMemPoolProps. */
struct pool_properties {
  int allocation_type, handle_types, location_type, device;
  char rest[72];
};
enum { PINNED = 1, ON_DEVICE = 1, RELEASE_THRESHOLD = 4 };

/* Our name, CUDA's, HIP's, and the parameters. */
#define COMMON_CALLS(X)                                                                                \
  X(init, cuInit, hipInit, unsigned)                                                                   \
  X(describe, cuGetErrorString, hipDrvGetErrorString, int, const char **)                              \
  X(get_device, cuCtxGetDevice, hipGetDevice, int *)                                                   \
  X(load_module, cuModuleLoadData, hipModuleLoadData, void **, const void *)                           \
  X(get_function, cuModuleGetFunction, hipModuleGetFunction, void **, void *, const char *)            \
  X(launch, cuLaunchKernel, hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, unsigned, unsigned, void *, void **, void **)                                            \
  X(create_pool, cuMemPoolCreate, hipMemPoolCreate, void **, const struct pool_properties *)           \
  X(set_pool, cuMemPoolSetAttribute, hipMemPoolSetAttribute, void *, int, void *)                      \
  X(allocate, cuMemAllocFromPoolAsync, hipMallocFromPoolAsync, void **, size_t, void *, void *)        \
  X(allocate_once, cuMemAllocAsync, hipMallocAsync, void **, size_t, void *)                           \
  X(release, cuMemFreeAsync, hipFreeAsync, void *, void *)                                             \
  X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, void *, const void *, size_t, void *)            \
  X(download, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, void *, const void *, size_t, void *)          \
  X(wait, cuStreamSynchronize, hipStreamSynchronize, void *)
#define CONTEXT_CALLS(X)                                            \
  X(get_context, cuCtxGetCurrent, , void **)                        \
  X(set_context, cuCtxSetCurrent, , void *)                         \
  X(identify_context, cuCtxGetId, , void *, unsigned long long *)   \
  X(retain_primary, cuDevicePrimaryCtxRetain, , void **, int)
#define CALLS(X) COMMON_CALLS(X) EITHER(CONTEXT_CALLS(X), )

#define QUOTED(name) #name
#define NAME(name) QUOTED(name)
#define FIELD(ours, cuda, hip, ...) struct { int (*call)(__VA_ARGS__); const char *name; } ours;
static struct { CALLS(FIELD) } driver;
#define TRY(ours, ...) check(driver.ours.name, driver.ours.call(__VA_ARGS__))

struct signature {
  uint64_t workspace_bytes, inputs, outputs;
  uint64_t bytes[]; /* Of each input, and then of each output. */
};
typedef void enqueue(void *const *inputs, void *const *outputs, void *workspace);
struct call {
  const struct signature *signature;
  enqueue *body;
  void *const *inputs, *const *outputs;
  double *seconds;
};
extern const char ropt_gpu_image[];

struct constant {
  struct constant *next;
  const char *on_host;
  char *on_device;
  size_t bytes;
};

/* What the library keeps for each CUDA context, or for each HIP device. */
struct context {
  struct context *next;
  unsigned long long id;
  void *module, *pool;
  void **functions; /* By the number of the launch. */
  size_t launches;
  struct constant *constants;
};
static struct context *contexts;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The call that this thread is in. A failure anywhere jumps back to its start. */
static _Thread_local struct {
  struct context *context;
  void *stream;
  int is_locked;
  uint64_t scalar;
  jmp_buf start;
  char error[256];
} this;

const char *ropt_gpu_error(void) { return this.error[0] ? this.error : NULL; }

static void set_locked(int is_locked) {
  if (is_locked != this.is_locked) (is_locked ? pthread_mutex_lock : pthread_mutex_unlock)(&lock);
  this.is_locked = is_locked;
}

static _Noreturn void fail(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(this.error, sizeof this.error, format, arguments);
  va_end(arguments);
  set_locked(0);
  longjmp(this.start, status);
}

static void check(const char *call, int status) {
  const char *meaning = NULL;
  if (status == 0) return;
  driver.describe.call(status, &meaning);
  fail(FAILED, "%s failed with error %d: %s", call, status, meaning ? meaning : "unknown");
}

static void *present(void *memory) {
  if (!memory) fail(FAILED, "the host is out of memory");
  return memory;
}

static void open_driver(void) {
  static int is_open;
  if (is_open) return;
  /* Only the development package has HIP's name without a version. */
  void *library = dlopen(EITHER("libcuda.so.1", "libamdhip64.so"), RTLD_NOW);
#ifdef HIP
  if (!library) library = dlopen("libamdhip64.so.7", RTLD_NOW);
  if (!library) library = dlopen("libamdhip64.so.6", RTLD_NOW);
#endif
  if (!library) fail(FAILED, "there is no %s driver: %s", EITHER("CUDA", "HIP"), dlerror());
#define FIND(ours, cuda, hip, ...)                                   \
  driver.ours.name = NAME(EITHER(cuda, hip));                        \
  *(void **)&driver.ours.call = dlsym(library, driver.ours.name);    \
  if (!driver.ours.call) fail(FAILED, "the driver is too old: it lacks %s", driver.ours.name);
  CALLS(FIND)
  TRY(init, 0);
  is_open = 1;
}

/* Unlike the address of a context, this is never used again. */
static unsigned long long current_id(void) {
#ifdef HIP
  int id;
  TRY(get_device, &id);
#else
  static void *primary;
  void *context;
  unsigned long long id;
  TRY(get_context, &context);
  if (!context) {
    if (!primary) TRY(retain_primary, &primary, 0);
    TRY(set_context, context = primary);
  }
  TRY(identify_context, context, &id);
#endif
  return id;
}

static void enter_context(void) {
  set_locked(1);
  open_driver();
  struct context new = {.next = contexts, .id = current_id()};
  for (this.context = contexts; this.context && this.context->id != new.id;) this.context = this.context->next;
  if (!this.context) {
    TRY(load_module, &new.module, ropt_gpu_image);
    this.context = present(malloc(sizeof new));
    *this.context = new;
    contexts = this.context;
  }
  set_locked(0);
}

void *ropt_gpu_malloc(size_t bytes) {
  void *memory = NULL;
  if (bytes) TRY(allocate_once, &memory, bytes, this.stream);
  return memory;
}

/* The default pool gives its memory back at every synchronisation, so workspaces come from one that keeps it.
 * A process can have only some hundreds of pools, so a library that needs none makes none. */
static void *take_workspace(size_t bytes) {
  void *memory = NULL;
  if (!bytes) return NULL;
  set_locked(1);
  if (!this.context->pool) {
    struct pool_properties properties = {.allocation_type = PINNED, .location_type = ON_DEVICE};
    uint64_t keep_all = UINT64_MAX;
    TRY(get_device, &properties.device);
    TRY(create_pool, &this.context->pool, &properties);
    TRY(set_pool, this.context->pool, RELEASE_THRESHOLD, &keep_all);
  }
  set_locked(0);
  TRY(allocate, &memory, bytes, this.context->pool, this.stream);
  return memory;
}

void ropt_gpu_free(void *memory) {
  if (memory) TRY(release, memory, this.stream);
}

void ropt_gpu_launch(const struct launch *launch, uint64_t *slots, void *unused) {
  struct context *context = this.context;
  set_locked(1);
  while (context->launches <= launch->number) {
    context->functions = present(realloc(context->functions, (context->launches + 1) * sizeof(void *)));
    context->functions[context->launches++] = NULL;
  }
  void *function = context->functions[launch->number];
  if (!function) TRY(get_function, &function, context->module, launch->kernel);
  context->functions[launch->number] = function;
  set_locked(0);

  void *arguments[launch->arguments + 1];
  for (uint32_t i = 0; i < launch->arguments; i++) arguments[i] = &slots[i];
  const uint32_t *blocks = launch->blocks, *threads = launch->threads;
  TRY(launch, function, blocks[0], blocks[1], blocks[2], threads[0], threads[1], threads[2], 0, this.stream, arguments, NULL);
  (void)unused;
}

/* The device's copy of a constant, which is made on first use. */
void *ropt_gpu_constant(const char *on_host, size_t bytes) {
  set_locked(1);
  struct constant *constant = this.context->constants;
  while (constant && constant->on_host != on_host) constant = constant->next;
  if (!constant) {
    struct constant new = {this.context->constants, on_host, ropt_gpu_malloc(bytes), bytes};
    if (bytes) TRY(upload, new.on_device, on_host, bytes, this.stream);
    /* Other streams will use it too. */
    TRY(wait, this.stream);
    constant = present(malloc(sizeof new));
    *constant = new;
    this.context->constants = constant;
  }
  set_locked(0);
  return constant->on_device;
}

/* The host's copy of a scalar. Unless it is part of a constant, this waits for the stream. */
const void *ropt_gpu_read(const char *on_device, size_t bytes) {
  set_locked(1);
  struct constant *constant = this.context->constants;
  set_locked(0);
  for (; constant; constant = constant->next) {
    size_t offset = (uintptr_t)on_device - (uintptr_t)constant->on_device;
    if (offset < constant->bytes) return constant->on_host + offset;
  }
  TRY(download, &this.scalar, on_device, bytes, this.stream);
  TRY(wait, this.stream);
  return &this.scalar;
}

static size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }

static double now(void) {
  struct timespec time;
  TRY(wait, this.stream);
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Puts the arrays after the workspace, and waits for the results. With `seconds`, it also times further calls. */
static void run_with_copies(const struct call *call, char *memory) {
  const struct signature *signature = call->signature;
  void *const *inputs = call->inputs, *const *outputs = call->outputs;
  size_t count = signature->inputs + signature->outputs, offset = padded(signature->workspace_bytes);
  const uint64_t *bytes = signature->bytes;
  void *arrays[count + 1];
  for (size_t i = 0; i < count; offset += padded(bytes[i++])) arrays[i] = memory + offset;
  for (size_t i = 0; i < signature->inputs; i++)
    if (bytes[i]) TRY(upload, arrays[i], inputs[i], bytes[i], this.stream);
  call->body(arrays, arrays + signature->inputs, memory);
  double elapsed = 0;
  for (int calls = 1; call->seconds && elapsed < TIMED_SECONDS && calls <= MAX_TIMED_CALLS; calls *= 2) {
    double start = now();
    for (int i = 0; i < calls; i++) call->body(arrays, arrays + signature->inputs, memory);
    elapsed = now() - start;
    *call->seconds = elapsed / calls;
  }
  for (size_t i = signature->inputs; i < count; i++)
    if (bytes[i]) TRY(download, outputs[i - signature->inputs], arrays[i], bytes[i], this.stream);
  TRY(wait, this.stream);
}

static int run(const struct call *call, void *stream, int on_device) {
  const struct signature *signature = call->signature;
  void *const *inputs = call->inputs, *const *outputs = call->outputs;
  void *volatile memory = NULL;
  volatile int status = 0;
  this.stream = stream;
  this.error[0] = 0;
  switch (setjmp(this.start)) {
  case MISALIGNED: return MISALIGNED;
  case FAILED: status = FAILED; break;
  default: {
    size_t bytes = padded(signature->workspace_bytes);
    for (size_t i = 0; i < signature->inputs + signature->outputs; i++) {
      uintptr_t address = (uintptr_t)(i < signature->inputs ? inputs[i] : outputs[i - signature->inputs]);
      if (!on_device) bytes += padded(signature->bytes[i]);
      else if (signature->bytes[i] && address % ALIGNMENT) fail(MISALIGNED, "array %zu is not aligned to %d bytes", i, ALIGNMENT);
    }
    enter_context();
    memory = on_device ? take_workspace(bytes) : ropt_gpu_malloc(bytes);
    if (on_device) call->body(inputs, outputs, memory);
    else run_with_copies(call, memory);
  }
  }
  if (memory) driver.release.call(memory, stream);
  return status;
}

int ropt_gpu_run(const struct signature *signature, enqueue *body, void **inputs, void **outputs, double *seconds) {
  return run(&(struct call){signature, body, inputs, outputs, seconds}, NULL, 0);
}

int ropt_gpu_run_on_device(const struct signature *signature, enqueue *body, void **inputs, void **outputs, void *stream) {
  return run(&(struct call){signature, body, inputs, outputs, NULL}, stream, 1);
}
