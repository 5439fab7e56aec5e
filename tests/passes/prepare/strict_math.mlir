// RUN: ropt-opt %s --ropt-strict-math
//
// No later pass reorders or fuses a marked op. A named op has no body to mark, so it becomes a generic one.

func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>, %sum: tensor<f32>) -> tensor<f32> {
  %dot = linalg.dot ins(%a, %b : tensor<4xf32>, tensor<4xf32>) outs(%sum : tensor<f32>) -> tensor<f32>
  return %dot : tensor<f32>
}
