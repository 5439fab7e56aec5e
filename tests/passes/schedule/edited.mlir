// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-generate-loops --canonicalize --cse
//
// A schedule written by hand is followed: tiles of two rows, a packed operand, and a vector of 8 with one of 3 after it.

func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x11xf32>, %c: tensor<4x11xf32>) -> tensor<4x11xf32> {
  %d = linalg.matmul {ropt.group = 0, ropt.tiling = {sizes = [2, 11], parallel = true},
      ropt.schedule = {vector = 1, lanes = 8, unroll = [2, 1, 1], pack = [1]}}
      ins(%a, %b : tensor<4x6xf32>, tensor<6x11xf32>) outs(%c : tensor<4x11xf32>) -> tensor<4x11xf32>
  return %d : tensor<4x11xf32>
}
