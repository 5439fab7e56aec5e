// RUN: ropt-opt %s --ropt-convert-tosa
//
// TOSA becomes linalg.

func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = tosa.abs %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
