// The bridge forwards between Rust and the parts of MLIR that have no C API. It decides nothing itself.
//
// Functions named `bridge_*` are declared for Rust in `src/bridge.rs`. Those named `hook_*` are written in Rust.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"

using namespace mlir;

// The address of a Rust static, such as a `Dialect` or an `OpDefinition`. It also serves as MLIR's type id.
using Definition = const void *;

// A `SmallVectorImpl` that Rust appends to through `bridge_push_*`.
using List = void *;

template <typename T, typename Raw> SmallVector<T> unwrapped(const Raw *items, size_t count) {
  return llvm::map_to_vector(ArrayRef(items, count), [](Raw item) -> T { return unwrap(item); });
}

template <typename Range> auto wrapped(Range &&items) {
  return llvm::map_to_vector(items, [](auto item) { return wrap(item); });
}

ParseResult parseDeclaredOp(OpAsmParser &parser, OperationState &state);
ParseResult parseParameters(Definition definition, AsmParser &parser, SmallVectorImpl<Attribute> &parameters);
