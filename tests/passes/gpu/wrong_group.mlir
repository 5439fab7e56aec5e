// RUN: not ropt-opt %s --ropt-gpu-target --ropt-generate-kernels

// Each row of the result needs the sums of all rows.
func.func @main(%x: tensor<40x40xf32>, %start: tensor<40xf32>) -> tensor<40x40xf32> {
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<40x40xf32>) outs(%start : tensor<40xf32>) dimensions = [1] {ropt.group = 0}
  %y = linalg.broadcast ins(%sums : tensor<40xf32>) outs(%x : tensor<40x40xf32>) dimensions = [0] {ropt.group = 0}
  return %y : tensor<40x40xf32>
}
