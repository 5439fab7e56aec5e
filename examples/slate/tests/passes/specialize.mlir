// RUN: slate-opt %s --inline --symbol-dce
// RUN: slate-opt %s --pass-pipeline='builtin.module(inline, symbol-dce, slate.func(slate-infer-shapes, canonicalize))'
// NO-EXECUTION: a value of unknown shape has no meaning yet. tests/programs.rs executes whole programs.

slate.func @gram(%r: !slate.unknown) -> !slate.unknown attributes {sym_visibility = "private"} {
  %x = slate.field "x" of %r : !slate.unknown
  %turned = slate.transpose %x : !slate.unknown
  %product = slate.matmul %turned, %x : !slate.unknown, !slate.unknown
  slate.return %product : !slate.unknown
}

slate.func @main(%x: tensor<5x2xf32>) -> !slate.unknown {
  %r = slate.pack ["x"](%x) : tensor<5x2xf32>
  %gram = slate.call @gram(%r) : (!slate.record<["x"], [tensor<5x2xf32>]>) -> !slate.unknown
  slate.return %gram : !slate.unknown
}
