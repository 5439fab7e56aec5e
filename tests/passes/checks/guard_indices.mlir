// RUN: ropt-opt %s --ropt-guard-indices --canonicalize
//
// The row is data, so it is checked before the op, in a reduction of its own. The column is a counter, and is not.

func.func @main(%table: tensor<11x6xf32>, %ids: tensor<5xf32>) -> tensor<5x6xf32> {
  %empty = tensor.empty() : tensor<5x6xf32>
  %found = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<5xf32>) outs(%empty : tensor<5x6xf32>) {
  ^bb0(%id: f32, %old: f32):
    %size = math.absf %id : f32
    %number = arith.fptosi %size : f32 to i64
    %row = arith.index_cast %number : i64 to index
    %column = linalg.index 1 : index
    %x = tensor.extract %table[%row, %column] : tensor<11x6xf32>
    linalg.yield %x : f32
  } -> tensor<5x6xf32>
  return %found : tensor<5x6xf32>
}
