/* Runs a library's kernels through the CUDA driver or, with HIP defined, through the HIP runtime.
 *
 * Both are opened on first use, so the library links to neither. Their calls differ in little but name.
 *
 * All device memory comes from the plain allocator. Stream-ordered pools are avoided: CUDA's outlive their context and run
 * out, and HIP's die with a device reset and are unreliable on consumer GPUs. */

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "launch.h"

#ifdef HIP
#define EITHER(cuda, hip) hip
#else
#define EITHER(cuda, hip) cuda
#endif

enum { FAILED = 1, MISALIGNED = 2, FAILED_CHECK = 3, ALIGNMENT = 16, MAX_TIMED_CALLS = 4096 };
static const double TIMED_SECONDS = 0.1;

/* The same in both drivers: a pointer's attribute, an event's flag, and the mode of capture that lets a thread allocate. */
enum { BUFFER_ID = 7, WITHOUT_TIMING = 2, RELAXED_CAPTURE = 2 };

/* Our name, CUDA's, HIP's, and the parameters. */
#define COMMON_CALLS(X)                                                                                \
  X(init, cuInit, hipInit, unsigned)                                                                   \
  X(describe, cuGetErrorString, hipDrvGetErrorString, int, const char **)                              \
  X(load_module, cuModuleLoadData, hipModuleLoadData, void **, const void *)                           \
  X(get_function, cuModuleGetFunction, hipModuleGetFunction, void **, void *, const char *)            \
  X(launch, cuLaunchKernel, hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, unsigned, unsigned, void *, void **, void **)                                            \
  X(unload_module, cuModuleUnload, hipModuleUnload, void *)                                            \
  X(allocate, cuMemAlloc_v2, hipMalloc, void **, size_t)                                               \
  X(release, cuMemFree_v2, hipFree, void *)                                                            \
  X(inspect, cuPointerGetAttribute, hipPointerGetAttribute, void *, int, void *)                       \
  X(create_event, cuEventCreate, hipEventCreateWithFlags, void **, unsigned)                           \
  X(record_event, cuEventRecord, hipEventRecord, void *, void *)                                       \
  X(follow_event, cuStreamWaitEvent, hipStreamWaitEvent, void *, void *, unsigned)                     \
  X(destroy_event, cuEventDestroy_v2, hipEventDestroy, void *)                                         \
  X(wait_for_device, cuCtxSynchronize, hipDeviceSynchronize, void)                                     \
  X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, void *, const void *, size_t, void *)            \
  X(download, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, void *, const void *, size_t, void *)          \
  X(is_capturing, cuStreamIsCapturing, hipStreamIsCapturing, void *, int *)                            \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, int *) \
  X(wait, cuStreamSynchronize, hipStreamSynchronize, void *)
#define CONTEXT_CALLS(X)                                            \
  X(get_context, cuCtxGetCurrent, , void **)                        \
  X(set_context, cuCtxSetCurrent, , void *)                         \
  X(identify_context, cuCtxGetId, , void *, unsigned long long *)   \
  X(retain_primary, cuDevicePrimaryCtxRetain, , void **, int)
#define DEVICE_CALLS(X) X(get_device, , hipGetDevice, int *) X(set_device, , hipSetDevice, int)
#define CALLS(X) COMMON_CALLS(X) EITHER(CONTEXT_CALLS, DEVICE_CALLS)(X)

#define QUOTED(name) #name
#define NAME(name) QUOTED(name)
#define FIELD(ours, cuda, hip, ...) struct { int (*call)(__VA_ARGS__); const char *name; } ours;
static struct { CALLS(FIELD) } driver;
#define TRY(ours, ...) check(driver.ours.name, driver.ours.call(__VA_ARGS__))

struct signature {
  uint64_t workspace_bytes, inputs, outputs;
  uint64_t bytes[]; /* Of each input, and then of each output. */
};
/* `sizes_and_weights` is the generated code's own. */
typedef void enqueue(void *const *inputs, void *const *outputs, void *workspace, void *sizes_and_weights);
enum form { ON_HOST, TIMED, ON_DEVICE };
struct call {
  const struct signature *signature;
  enqueue *body;
  void *const *inputs, *const *outputs;
  double *seconds;
  void *sizes_and_weights;
};
extern const char ropt_gpu_image[];

struct constant {
  struct constant *next;
  const char *on_host;
  char *on_device;
  size_t bytes;
};

/* Device memory that belongs to one call. */
struct block {
  struct block *next;
  void *memory;
  size_t bytes;   /* For a workspace: its size, */
  void *last_use; /* and an event after the last call that used it. */
};

/* What the library keeps for each CUDA context, or for each HIP device. */
struct context {
  struct context *next;
  unsigned long long id;
  void *handle, *module;
  /* A small allocation and its unique number. If it is gone, the context has ended or the device was reset. */
  void *witness;
  unsigned long long witness_id;
  void **functions; /* By the number of the launch. */
  size_t launches;
  struct constant *constants;
  struct block *idle_workspaces;
  struct block *captured_workspaces; /* A graph may be launched at any time, so these are never used again. */
};
static struct context *contexts;
static int running_calls;
static pid_t owner;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The call that this thread is in. A failure anywhere jumps back to its start. */
static _Thread_local struct {
  struct context *context;
  void *stream;
  struct block *workspace, *temporaries;
  int is_locked, status;
  int is_capturing, callers_capture_mode;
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
  this.status = status;
  longjmp(this.start, 1);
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

static void *allocate(size_t bytes) {
  void *memory = NULL;
  if (bytes) TRY(allocate, &memory, bytes);
  /* HIP has been seen to report success and return null. */
  if (bytes && !memory) fail(FAILED, "%s gave no memory for %zu bytes", driver.allocate.name, bytes);
  return memory;
}

static int is_alive(struct context *context) {
  unsigned long long id = 0; /* HIP writes only 32 bits. */
  return !driver.inspect.call(&id, BUFFER_ID, context->witness) && id == context->witness_id;
}

static void drop_workspaces(struct block *list, int has_memory) {
  for (struct block *block; (block = list); free(block)) {
    list = block->next;
    if (has_memory && block->last_use) driver.destroy_event.call(block->last_use);
    if (has_memory && block->memory) driver.release.call(block->memory);
  }
}

/* Frees the library's records of a context, and what they hold on the device if the context still has it. */
static void drop(struct context *context, int has_memory) {
  for (struct constant *constant; (constant = context->constants); free(constant)) {
    context->constants = constant->next;
    if (has_memory && constant->on_device) driver.release.call(constant->on_device);
  }
  drop_workspaces(context->idle_workspaces, has_memory);
  drop_workspaces(context->captured_workspaces, has_memory);
  if (has_memory && context->witness) driver.release.call(context->witness);
  if (has_memory && context->module) driver.unload_module.call(context->module);
  free(context->functions);
  free(context);
}

/* Makes a context current, and returns the one that was. */
static void *switch_to(void *handle) {
#ifdef HIP
  int before = 0;
  driver.get_device.call(&before);
  driver.set_device.call((intptr_t)handle);
  return (void *)(intptr_t)before;
#else
  void *before = NULL;
  driver.get_context.call(&before);
  driver.set_context.call(handle);
  return before;
#endif
}

/* Runs when the library is closed, or at exit while the driver still works. A forked child has no device. */
static void unload(void) {
  if (getpid() != owner || pthread_mutex_trylock(&lock)) return;
  for (struct context *context; !running_calls && (context = contexts);) {
    contexts = context->next;
    if (is_alive(context)) {
      void *before = switch_to(context->handle);
      driver.wait_for_device.call();
      drop(context, 1);
      switch_to(before);
    } else {
      drop(context, 0);
    }
  }
  pthread_mutex_unlock(&lock);
}

static void open_driver(void) {
  if (owner) return;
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
  owner = getpid();
  atexit(unload);
}

/* The current context's handle, and an id that unlike the handle is never used for another. */
static struct context current_context(void) {
  struct context current = {0};
#ifdef HIP
  int device;
  TRY(get_device, &device);
  current.handle = (void *)(intptr_t)(current.id = device);
#else
  static void *primary;
  TRY(get_context, &current.handle);
  if (!current.handle) {
    if (!primary) TRY(retain_primary, &primary, 0);
    TRY(set_context, current.handle = primary);
  }
  TRY(identify_context, current.handle, &current.id);
#endif
  return current;
}

/* If the stream is being captured in a graph, lets this thread allocate until the call ends. */
static void notice_capture(void) {
  int status = 0;
  if (this.stream) TRY(is_capturing, this.stream, &status);
  if (!status) return;
  this.callers_capture_mode = RELAXED_CAPTURE;
  TRY(exchange_capture_mode, &this.callers_capture_mode);
  this.is_capturing = 1;
}

static void refuse_capture(const char *reason) {
  if (this.is_capturing) fail(FAILED, "this call cannot be captured in a graph: %s", reason);
}

static void enter_context(void) {
  set_locked(1);
  open_driver();
  struct context current = current_context(), **link = &contexts;
  notice_capture();
  while (*link && (*link)->id != current.id) link = &(*link)->next;
  if (*link && !is_alive(*link)) {
    struct context *stale = *link;
    *link = stale->next;
    drop(stale, 0);
  }
  if (!*link || (*link)->id != current.id) {
    current.next = *link;
    current.witness = allocate(1);
    int status = driver.inspect.call(&current.witness_id, BUFFER_ID, current.witness);
    struct context *new = status ? NULL : malloc(sizeof current);
    if (!new) driver.release.call(current.witness);
    check(driver.inspect.name, status);
    *link = memcpy(present(new), &current, sizeof current);
  }
  if (!(*link)->module) TRY(load_module, &(*link)->module, ropt_gpu_image);
  this.context = *link;
  running_calls++;
  set_locked(0);
}

/* Allocates memory that lasts until `ropt_gpu_free` or the end of the call. */
void *ropt_gpu_malloc(size_t bytes) {
  refuse_capture("it allocates memory whose size depends on data");
  struct block *block = present(calloc(1, sizeof *block));
  block->next = this.temporaries;
  this.temporaries = block;
  return block->memory = allocate(bytes);
}

static void free_temporary(struct block **link) {
  struct block *block = *link;
  *link = block->next;
  if (block->memory) {
    driver.wait.call(this.stream);
    driver.release.call(block->memory);
  }
  free(block);
}

void ropt_gpu_free(void *memory) {
  struct block **link = &this.temporaries;
  while (*link && (*link)->memory != memory) link = &(*link)->next;
  if (*link) free_temporary(link);
}

/* A workspace is kept for later calls, so that a call on device memory allocates nothing and need not wait. The device
 * may still be using it on another stream, so this stream first waits for that use. */
static void *take_workspace(size_t bytes) {
  if (!bytes) return NULL;
  set_locked(1);
  if (this.is_capturing) {
    struct block *block = present(calloc(1, sizeof *block));
    block->next = this.context->captured_workspaces;
    this.context->captured_workspaces = block;
    set_locked(0);
    return block->memory = allocate(bytes);
  }
  if ((this.workspace = this.context->idle_workspaces)) this.context->idle_workspaces = this.workspace->next;
  set_locked(0);
  if (!this.workspace) this.workspace = present(calloc(1, sizeof *this.workspace));
  if (this.workspace->memory && this.workspace->bytes < bytes) {
    /* The sizes have grown, and may grow further. */
    void *old = this.workspace->memory;
    TRY(wait_for_device);
    this.workspace->memory = NULL;
    TRY(release, old);
    bytes += bytes / 4;
  }
  if (!this.workspace->memory) this.workspace->memory = allocate(this.workspace->bytes = bytes);
  if (this.workspace->last_use) TRY(follow_event, this.stream, this.workspace->last_use, 0);
  else TRY(create_event, &this.workspace->last_use, WITHOUT_TIMING);
  return this.workspace->memory;
}

/* Releases all that the call holds, whether it has failed or not. */
static void leave_context(void) {
  struct block *workspace = this.workspace;
  while (this.temporaries) free_temporary(&this.temporaries);
  if (workspace && workspace->last_use && driver.record_event.call(workspace->last_use, this.stream))
    driver.wait.call(this.stream);
  set_locked(1);
  if (workspace) {
    workspace->next = this.context->idle_workspaces;
    this.context->idle_workspaces = workspace;
  }
  running_calls--;
  set_locked(0);
}

void ropt_gpu_check(int status) {
  if (status) fail(FAILED_CHECK, "an index is outside its array, or an assertion does not hold");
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
    refuse_capture("its constants are not on the device yet; make one call before the capture");
    /* It stays a temporary until it is complete. Other streams will use it too, so this one waits. */
    char *on_device = ropt_gpu_malloc(bytes);
    if (bytes) TRY(upload, on_device, on_host, bytes, this.stream);
    TRY(wait, this.stream);
    constant = present(malloc(sizeof *constant));
    *constant = (struct constant){this.context->constants, on_host, on_device, bytes};
    this.context->constants = constant;
    this.temporaries->memory = NULL;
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
  refuse_capture("the host needs a value from the device, for a loop, a branch or the check of an index");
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
  call->body(arrays, arrays + signature->inputs, memory, call->sizes_and_weights);
  double elapsed = 0;
  for (int calls = 1; call->seconds && elapsed < TIMED_SECONDS && calls <= MAX_TIMED_CALLS; calls *= 2) {
    double start = now();
    for (int i = 0; i < calls; i++) call->body(arrays, arrays + signature->inputs, memory, call->sizes_and_weights);
    elapsed = now() - start;
    *call->seconds = elapsed / calls;
  }
  for (size_t i = signature->inputs; i < count; i++)
    if (bytes[i]) TRY(download, outputs[i - signature->inputs], arrays[i], bytes[i], this.stream);
  TRY(wait, this.stream);
}

static void run_or_fail(const struct call *call, int on_device) {
  const struct signature *signature = call->signature;
  void *const *inputs = call->inputs, *const *outputs = call->outputs;
  size_t bytes = padded(signature->workspace_bytes);
  for (size_t i = 0; i < signature->inputs + signature->outputs; i++) {
    uintptr_t address = (uintptr_t)(i < signature->inputs ? inputs[i] : outputs[i - signature->inputs]);
    if (!on_device) bytes += padded(signature->bytes[i]);
    else if (signature->bytes[i] && address % ALIGNMENT) fail(MISALIGNED, "array %zu is not aligned to %d bytes", i, ALIGNMENT);
  }
  enter_context();
  if (on_device) call->body(inputs, outputs, take_workspace(bytes), call->sizes_and_weights);
  else run_with_copies(call, ropt_gpu_malloc(bytes));
}

static void reset(void *stream) {
  this.stream = stream;
  this.context = NULL;
  this.workspace = NULL;
  this.error[0] = this.status = this.is_capturing = 0;
}

static int run(const struct call *call, void *stream, int on_device) {
  reset(stream);
  if (!setjmp(this.start)) run_or_fail(call, on_device);
  if (this.context) leave_context();
  if (this.is_capturing) driver.exchange_capture_mode.call(&this.callers_capture_mode);
  return this.status;
}

int ropt_gpu_run(const struct signature *signature, enqueue *body, void **inputs, void **outputs, double *seconds) {
  return run(&(struct call){signature, body, inputs, outputs, seconds, NULL}, NULL, 0);
}

int ropt_gpu_run_on_device(const struct signature *signature, enqueue *body, void **inputs, void **outputs, void *stream) {
  return run(&(struct call){signature, body, inputs, outputs, NULL, NULL}, stream, 1);
}

/* For a program with open sizes, weights or state. `last` is where to store the seconds, or the stream. */
int ropt_gpu_call(const struct signature *signature, enqueue *body, void **inputs, void **outputs, void *sizes_and_weights,
                  void *last, enum form form) {
  struct call call = {signature, body, inputs, outputs, form == TIMED ? last : NULL, sizes_and_weights};
  return run(&call, form == ON_DEVICE ? last : NULL, form == ON_DEVICE);
}

/* Records why a call's sizes were refused. */
void ropt_gpu_refuse(const char *reason) { snprintf(this.error, sizeof this.error, "%s", reason); }

/* Device memory that outlives the call, or NULL. */
void *ropt_gpu_new_weights(size_t bytes) {
  void *volatile memory = NULL;
  reset(NULL);
  if (!setjmp(this.start)) {
    enter_context();
    memory = allocate(bytes);
  }
  if (this.context) leave_context();
  return memory;
}

/* Calls on device memory may still be running. This keeps the thread's error, since a failed bind ends here. */
void ropt_gpu_free_weights(void *memory) {
  if (!memory) return;
  driver.wait_for_device.call();
  driver.release.call(memory);
}
