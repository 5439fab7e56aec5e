// RUN: ropt-opt %s --ropt-decompose

// A sum that keeps its dimension, and a scalar from outside the body.
func.func @main(%x: tensor<3x5xf32>, %init: tensor<3x1xf32>) -> tensor<3x1xf32> {
  %c0 = arith.constant 0 : index
  %scale = tensor.extract %x[%c0, %c0] : tensor<3x5xf32>
  %sum = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<3x5xf32>) outs(%init : tensor<3x1xf32>) {
  ^bb0(%element: f32, %partial: f32):
    %scaled = arith.mulf %element, %scale : f32
    %next = arith.addf %scaled, %partial : f32
    linalg.yield %next : f32
  } -> tensor<3x1xf32>
  return %sum : tensor<3x1xf32>
}
