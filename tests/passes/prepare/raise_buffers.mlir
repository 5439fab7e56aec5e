// RUN: ropt-opt %s --ropt-select-entry --symbol-dce --ropt-raise-buffers
//
// The written buffer becomes an input and a result, and the ops on it become ops on tensors.

func.func @main(%a: memref<3x4xf32>, %x: memref<4xf32>, %y: memref<3xf32>) {
  linalg.matvec ins(%a, %x : memref<3x4xf32>, memref<4xf32>) outs(%y : memref<3xf32>)
  return
}
