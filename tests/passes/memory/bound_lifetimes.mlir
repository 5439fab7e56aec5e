// RUN: ropt-opt %s --ropt-prepare --ropt-bufferize-entry --one-shot-bufferize="allow-return-allocs-from-loops unknown-type-conversion=identity-layout-map" --ropt-bound-lifetimes
//
// What an iteration allocates is copied into the buffer that the loop carries.

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %last = scf.for %i = %c0 to %c3 step %c1 iter_args(%now = %x) -> tensor<2x2xf32> {
    %empty = tensor.empty() : tensor<2x2xf32>
    %next = linalg.transpose ins(%now : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) permutation = [1, 0]
    scf.yield %next : tensor<2x2xf32>
  }
  return %last : tensor<2x2xf32>
}
