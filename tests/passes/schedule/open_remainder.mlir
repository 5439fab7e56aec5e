// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=1' --ropt-prepare --ropt-generate-loops --cse
//
// Whole steps of two vectors, and then single vectors, of which the last moves back to end with the tile. A tile that is
// shorter than one vector runs as scalar code.

!row = tensor<?xf32, "n">
func.func @main(%x: !row) -> !row {
  %n = ropt.size "n" : index
  %empty = tensor.empty(%n) : !row
  %y = linalg.negf {
    ropt.group = 0, ropt.tiling = {sizes = [4096], order = [0], parallel = false},
    ropt.schedule = {vector = 0, lanes = 8, unroll = [2]}
  } ins(%x : !row) outs(%empty : !row) -> !row
  return %y : !row
}
