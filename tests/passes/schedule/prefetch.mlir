// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=1' --ropt-generate-loops --canonicalize --cse
//
// While one block of a packed operand is used, the next is fetched; during the last block, the next tile's first.

func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x32xf32>, %c: tensor<4x32xf32>) -> tensor<4x32xf32> {
  %d = linalg.matmul {ropt.group = 0, ropt.tiling = {sizes = [4, 16], parallel = false},
      ropt.schedule = {vector = 1, lanes = 8, block = 4, pack = [1], prefetch = true}}
      ins(%a, %b : tensor<4x8xf32>, tensor<8x32xf32>) outs(%c : tensor<4x32xf32>) -> tensor<4x32xf32>
  return %d : tensor<4x32xf32>
}
