/* A program around the kernel, with the little of a C library that generated code calls.
   INPUT_BYTES and OUTPUT_BYTES list the arrays' sizes, each with a comma after it. */
#include <stddef.h>

enum { READ = 63, WRITE = 64, EXIT = 93, MMAP = 222 };

int KERNEL(const void *const *inputs, void *const *outputs);

static long system_call(long number, long a, long b, long c, long d) {
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = -1, x5 __asm__("x5") = 0, x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
    return x0;
}

void *aligned_alloc(size_t alignment, size_t size) {
    enum { READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
    long pages = system_call(MMAP, 0, size + alignment, READ_WRITE, PRIVATE_ANONYMOUS);
    return pages < 0 ? NULL : (void *)pages;
}

/* The program ends after one call. */
void free(void *block) {}

void *memcpy(void *to, const void *from, size_t size) {
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    while (size--) ((char *)to)[size] = byte;
    return to;
}

static void transfer(long direction, char *bytes, size_t size) {
    for (long done; size > 0; bytes += done, size -= done) {
        done = system_call(direction, direction == WRITE, (long)bytes, size, 0);
        if (done <= 0) system_call(EXIT, 2, 0, 0, 0);
    }
}

/* Each list ends in a spare entry, since C has no empty arrays. */
static const size_t input_bytes[] = {INPUT_BYTES 0}, output_bytes[] = {OUTPUT_BYTES 0};
enum { INPUTS = sizeof input_bytes / sizeof(size_t), OUTPUTS = sizeof output_bytes / sizeof(size_t) };

void _start(void) {
    void *inputs[INPUTS], *outputs[OUTPUTS];
    for (int at = 0; at < INPUTS; at++) transfer(READ, inputs[at] = aligned_alloc(16, input_bytes[at]), input_bytes[at]);
    for (int at = 0; at < OUTPUTS; at++) outputs[at] = aligned_alloc(16, output_bytes[at]);
    int status = KERNEL((const void *const *)inputs, outputs);
    for (int at = 0; at < OUTPUTS; at++) transfer(WRITE, outputs[at], output_bytes[at]);
    system_call(EXIT, status, 0, 0, 0);
}
