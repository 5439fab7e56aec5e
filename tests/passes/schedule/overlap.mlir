// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=1' --ropt-generate-loops --canonicalize --cse
//
// The first nest of a tile fetches the rows of the result that the second will write, and those of %b that it will read.

func.func @main(%a: tensor<4x64xf32>, %b: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %empty = tensor.empty() : tensor<4x64xf32>
  %e = linalg.exp {ropt.group = 0, ropt.schedule = {vector = 1, lanes = 8, unroll = [1, 2], overlap = true}}
      ins(%a : tensor<4x64xf32>) outs(%empty : tensor<4x64xf32>) -> tensor<4x64xf32>
  %sum = linalg.add {ropt.group = 0, ropt.schedule = {vector = 1, lanes = 8}, ropt.tiling = {sizes = [1, 64]}}
      ins(%e, %b : tensor<4x64xf32>, tensor<4x64xf32>) outs(%empty : tensor<4x64xf32>) -> tensor<4x64xf32>
  return %sum : tensor<4x64xf32>
}
