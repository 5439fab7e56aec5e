/* Calls a kernel once, in an emulator: runner LIBRARY SYMBOL
 *
 * Standard input has 64-bit numbers and bytes: the number of inputs and of outputs; for each input, its rank, its
 * dimensions, its size and its bytes; and the size of each output. Standard output gets the call's status and then the
 * outputs. Each array ends just before a page that cannot be touched, and the inputs cannot be written. */

#include <stddef.h>
#include <stdint.h>

enum { FENCE = 64 << 10, NO_ACCESS = 0, READ = 1, READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22, RTLD_NOW = 2 };

/* This file is compiled without the target's headers. */
void *dlopen(const char *path, int flags), *dlsym(void *library, const char *name);
char *dlerror(void);
void *mmap(void *address, size_t bytes, int access, int flags, int file, long offset);
int mprotect(void *address, size_t bytes, int access);
long read(int file, void *bytes, size_t count), write(int file, const void *bytes, size_t count);
int dprintf(int file, const char *format, ...), snprintf(char *text, size_t size, const char *format, ...);
_Noreturn void _exit(int status);

static _Noreturn void fail(const char *problem) {
  dprintf(2, "%s\n", problem);
  _exit(1);
}

static void transfer(int is_output, void *start, size_t count) {
  for (char *bytes = start, *end = bytes + count; bytes < end;) {
    long done = is_output ? write(1, bytes, end - bytes) : read(0, bytes, end - bytes);
    if (done <= 0) fail("the arrays could not be passed");
    bytes += done;
  }
}

static int64_t number(void) {
  int64_t value;
  transfer(0, &value, sizeof value);
  return value;
}

/* An array that ends at a fence. An input is read into it. */
static void *array(size_t bytes, int is_input) {
  size_t pages = (bytes + FENCE - 1) / FENCE * FENCE;
  char *start = mmap(NULL, FENCE + pages + FENCE, NO_ACCESS, PRIVATE_ANONYMOUS, -1, 0), *end = start + FENCE + pages;
  if (start == (void *)-1 || (pages && mprotect(start + FENCE, pages, READ_WRITE))) fail("out of memory");
  if (is_input) {
    transfer(0, end - bytes, bytes);
    mprotect(start + FENCE, pages, READ);
  }
  return end - bytes;
}

__attribute__((used)) static _Noreturn void run(char **stack) {
  const char *path = stack[2], *symbol = stack[3];
  char name[4096];
  void *library = dlopen(path, RTLD_NOW);
  if (!library) fail(dlerror());
  snprintf(name, sizeof name, "%s_call", symbol);
  int (*call)(void *handle, void **inputs, void **outputs, void **shapes) = dlsym(library, name);
  int (*plain)(void **inputs, void **outputs) = dlsym(library, symbol);

  int64_t input_count = number(), output_count = number(), *sizes = array(8 * output_count, 0);
  void **inputs = array(8 * input_count, 0), **shapes = array(8 * input_count, 0), **outputs = array(8 * output_count, 0);
  for (int64_t at = 0; at < input_count; at++) {
    shapes[at] = array(8 * number(), 1);
    inputs[at] = array(number(), 1);
  }
  for (int64_t at = 0; at < output_count; at++) outputs[at] = array(sizes[at] = number(), 0);
  int32_t status = call ? call(NULL, inputs, outputs, shapes) : plain(inputs, outputs);
  transfer(1, &status, sizeof status);
  for (int64_t at = 0; at < output_count; at++) transfer(1, outputs[at], sizes[at]);
  _exit(0);
}

/* The stack starts with the number of arguments, and then has the arguments. The loader has set up the C library. */
__asm__(".globl _start\n_start: mov x0, sp\nb run");
