// Gives lld, which has only a C++ interface, a function that Rust can call.

#include "lld/Common/Driver.h"

LLD_HAS_DRIVER(elf)

using Sink = void (*)(void *sink, const char *text, size_t length);

// Returns whether the link succeeded. lld's messages go to `sink`.
extern "C" bool ropt_lld_link(const char *const *arguments, size_t count, Sink write, void *sink) {
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  lld::Result result = lld::lldMain({arguments, count}, stream, stream, {{lld::Gnu, &lld::elf::link}});
  write(sink, messages.data(), messages.size());
  return result.retCode == 0;
}

// lld starts by resetting all of LLVM's and MLIR's global options. The build script makes it call this instead.
extern "C" void ropt_lld_keep_options() {}
