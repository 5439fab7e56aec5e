// A matrix product in linalg, with sizes that no register tile divides.
func.func @main(%a: tensor<250x301xf32>, %b: tensor<301x203xf32>) -> tensor<250x203xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<250x203xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<250x203xf32>) -> tensor<250x203xf32>
  %product = linalg.matmul ins(%a, %b : tensor<250x301xf32>, tensor<301x203xf32>)
      outs(%zeros : tensor<250x203xf32>) -> tensor<250x203xf32>
  return %product : tensor<250x203xf32>
}
