// RUN: ropt-opt %s --ropt-decompose
//
// A softmax is two reductions and two maps.

func.func @main(%x: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %y = linalg.softmax dimension(1) ins(%x : tensor<2x5xf32>) outs(%x : tensor<2x5xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}
