// RUN: ropt-opt %s --ropt-x86-target="cpu=haswell threads=1" --ropt-prepare --ropt-generate-loops
//
// A tile of the pad has as many rows as its source. The sum and its epilogue are computed into that tile, so only the
// tile that holds a row may write it.

#same = affine_map<(i, j) -> (i, j)>

func.func @main(%x: tensor<2x8x3xi32>) -> tensor<100000x8xi32> {
  %zero = arith.constant 0 : i32
  %small = tensor.empty() : tensor<2x8xi32>
  %zeros = linalg.fill ins(%zero : i32) outs(%small : tensor<2x8xi32>) -> tensor<2x8xi32>
  %sum = linalg.generic {
    indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (i, j)>],
    iterator_types = ["parallel", "parallel", "reduction"]
  } ins(%x : tensor<2x8x3xi32>) outs(%zeros : tensor<2x8xi32>)
    attrs = {ropt.group = 0, ropt.schedule = {lanes = 8, unroll = [1, 1, 1], vector = 1}} {
  ^bb0(%in: i32, %out: i32):
    %next = arith.addi %out, %in : i32
    linalg.yield %next : i32
  } -> tensor<2x8xi32>
  %twice = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
    ins(%sum : tensor<2x8xi32>) outs(%small : tensor<2x8xi32>) attrs = {ropt.group = 0} {
  ^bb0(%in: i32, %out: i32):
    %next = arith.addi %in, %in : i32
    linalg.yield %next : i32
  } -> tensor<2x8xi32>
  %padded = tensor.pad %twice low[49999, 0] high[49999, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : i32
  } {ropt.group = 0, ropt.schedule = {lanes = 8, unroll = [1, 1], vector = 1}} : tensor<2x8xi32> to tensor<100000x8xi32>
  %large = tensor.empty() : tensor<100000x8xi32>
  %square = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
    ins(%padded : tensor<100000x8xi32>) outs(%large : tensor<100000x8xi32>) attrs = {
      ropt.group = 0, ropt.schedule = {lanes = 8, unroll = [1, 1], vector = 1},
      ropt.tiling = {order = [0, 1], parallel = false, sizes = [2, 8]}
    } {
  ^bb0(%in: i32, %out: i32):
    %next = arith.muli %in, %in : i32
    linalg.yield %next : i32
  } -> tensor<100000x8xi32>
  return %square : tensor<100000x8xi32>
}
