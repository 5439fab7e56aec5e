// RUN: ropt-opt %s --ropt-specialize=shapes=7 --ropt-select-entry --symbol-dce
//
// NO-EXECUTION: the input has no sizes; tests/library/linalg.rs runs such kernels.

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
