// An emulator of gfx1100 that stands in for the HIP runtime, libamdhip64.so. So it runs what users get: the library's own host
// code, and the machine code of its linked code object. `./dev emulator` builds it.

#include <mutex>

#include "execute.h"

namespace {

enum { SUCCESS = 0, FAILURE = 1 };
std::mutex one_call_at_a_time;
thread_local std::string last_problem;

template <class F> int attempt(F call) {
  std::lock_guard lock(one_call_at_a_time);
  try {
    return call(), SUCCESS;
  } catch (const std::exception &problem) {
    return last_problem = problem.what(), FAILURE;
  }
}

} // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))
// Every call ends before it returns, so streams and events have nothing to do.
#define DOES_NOTHING(name) EXPORT int name() { return SUCCESS; }

DOES_NOTHING(hipInit) DOES_NOTHING(hipSetDevice) DOES_NOTHING(hipDeviceSynchronize) DOES_NOTHING(hipStreamSynchronize)
DOES_NOTHING(hipEventCreateWithFlags) DOES_NOTHING(hipEventRecord) DOES_NOTHING(hipEventDestroy) DOES_NOTHING(hipStreamWaitEvent)
DOES_NOTHING(hipStreamIsCapturing) DOES_NOTHING(hipThreadExchangeStreamCaptureMode)

EXPORT int hipGetDevice(int *device) { return *device = 0, SUCCESS; }
EXPORT int hipDrvGetErrorString(int, const char **text) { return *text = last_problem.c_str(), SUCCESS; }
EXPORT int hipModuleLoadData(CodeObject **code, const char *elf) { return attempt([&] { *code = new CodeObject(elf); }); }
EXPORT int hipModuleUnload(CodeObject *code) { return attempt([&] { delete code; }); }
EXPORT int hipModuleGetFunction(Kernel **kernel, CodeObject *code, const char *name) { return attempt([&] { *kernel = &code->kernels.at(name); }); }

EXPORT int hipModuleLaunchKernel(Kernel *kernel, u32 x, u32 y, u32 z, u32 width, u32 height, u32 depth, u32, void *, void **arguments, void **) {
  return attempt([&] { launch(*kernel, {x, y, z}, {width, height, depth}, arguments); });
}

// New memory holds NaNs, so that a result that is never written shows.
EXPORT int hipMalloc(void **memory, size_t bytes) {
  return attempt([&] {
    size_t whole = (bytes + 255) / 256 * 256;
    if (!(*memory = std::aligned_alloc(256, whole + 256))) fail("out of memory");
    allocations[reinterpret_cast<u64>(std::memset(*memory, -1, whole))] = whole;
  });
}

EXPORT int hipFree(void *memory) { return attempt([&] { allocations.erase(reinterpret_cast<u64>(memory)), std::free(memory); }); }
EXPORT int hipPointerGetAttribute(u32 *id, int, u64 address) { return attempt([&] { in_global_memory(address, 1), *id = address; }); }
EXPORT int hipMemcpyHtoDAsync(u64 to, void *from, size_t bytes, void *) { return attempt([&] { std::memcpy(in_global_memory(to, bytes), from, bytes); }); }
EXPORT int hipMemcpyDtoHAsync(void *to, u64 from, size_t bytes, void *) { return attempt([&] { std::memcpy(to, in_global_memory(from, bytes), bytes); }); }

// For the test against AMD's pseudocode: runs one instruction on the first four vector registers.
EXPORT int emulate_instruction(const char *text, u32 (*registers)[LANES]) {
  return attempt([&] {
    auto wave = std::make_unique<Wave>();
    Instruction it;
    it.text = text, wave->scalars[EXEC] = -1;
    decode(it);
    std::memcpy(wave->vectors, registers, 4 * sizeof *registers);
    it.meaning(*wave, it);
    std::memcpy(registers, wave->vectors, 4 * sizeof *registers);
  });
}
