// RUN: ropt-opt %s --ropt-select-entry
// RUN: ropt-opt %s --ropt-select-entry --ropt-bind-stored-weights
//
// A stored weight is no input. It becomes a constant, and then an array that is bound once.

func.func @main(%x: tensor<2xf32>, %w: tensor<2xf32> {ropt.value = dense<[1.0, 2.0]> : tensor<2xf32>}) -> tensor<2xf32> {
  %y = arith.mulf %x, %w : tensor<2xf32>
  return %y : tensor<2xf32>
}
