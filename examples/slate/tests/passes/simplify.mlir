// RUN: slate-opt %s --slate-simplify

// The first product is smaller than its factors, so it is transposed in their place. The second is larger.
func.func @main(%a: tensor<64x2xf32>, %b: tensor<3x64xf32>, %c: tensor<2x64xf32>, %d: tensor<48x2xf32>)
    -> (tensor<2x3xf32>, tensor<64x48xf32>) {
  %at = slate.transpose %a : tensor<64x2xf32>
  %bt = slate.transpose %b : tensor<3x64xf32>
  %small = slate.matmul %at, %bt : tensor<2x64xf32>, tensor<64x3xf32>
  %ct = slate.transpose %c : tensor<2x64xf32>
  %dt = slate.transpose %d : tensor<48x2xf32>
  %large = slate.matmul %ct, %dt : tensor<64x2xf32>, tensor<2x48xf32>
  return %small, %large : tensor<2x3xf32>, tensor<64x48xf32>
}
