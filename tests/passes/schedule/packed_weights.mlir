// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=1' --ropt-prepare --ropt-bind-weights --ropt-pack-weights --ropt-bind-weights
//
// The weights become panels as wide as the register tile, once.

func.func @main(%x: tensor<96x128xf32>, %w: tensor<128x100xf32> {ropt.weight}, %y: tensor<96x100xf32>) -> tensor<96x100xf32> {
  %sums = linalg.matmul ins(%x, %w : tensor<96x128xf32>, tensor<128x100xf32>) outs(%y : tensor<96x100xf32>) -> tensor<96x100xf32>
  return %sums : tensor<96x100xf32>
}
