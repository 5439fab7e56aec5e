// Multiplies rows by the square of a matrix, and writes the products into a history from a given row on.
func.func @main(%x: tensor<?x2xf32> {ropt.name = "x"},
                %w: tensor<2x2xf32> {ropt.name = "w"},
                %history: tensor<?x2xf32> {ropt.name = "history", ropt.aliases = 0},
                %first: i64 {ropt.name = "first"}) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %square = linalg.matmul ins(%w, %w : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  %empty = tensor.empty(%rows) : tensor<?x2xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x2xf32>) -> tensor<?x2xf32>
  %y = linalg.matmul ins(%x, %square : tensor<?x2xf32>, tensor<2x2xf32>) outs(%start : tensor<?x2xf32>) -> tensor<?x2xf32>
  %at = arith.index_cast %first : i64 to index
  %new = tensor.insert_slice %y into %history[%at, 0] [%rows, 2] [1, 1] : tensor<?x2xf32> into tensor<?x2xf32>
  return %new : tensor<?x2xf32>
}
