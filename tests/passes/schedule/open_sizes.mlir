// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-specialize --ropt-prepare --ropt-optimize
//
// The rows are open. The main schedule packs the weights, and the variants for few rows do not.

func.func @main(%x: tensor<?x256xf32>, %w: tensor<256x256xf32>, %y: tensor<?x256xf32>) -> tensor<?x256xf32> {
  %sums = linalg.matmul ins(%x, %w : tensor<?x256xf32>, tensor<256x256xf32>) outs(%y : tensor<?x256xf32>) -> tensor<?x256xf32>
  return %sums : tensor<?x256xf32>
}
