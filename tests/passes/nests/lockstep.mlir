// RUN: ropt-opt %s --ropt-vectorize-loops --cse
//
// Two rows of a triangle share the columns that both have, with their sums in vectors. Each then finishes by itself.

func.func @main(%a: memref<16x16xf32>, %y: memref<16xf32>) {
  affine.for %i = 0 to 16 {
    affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
      %sum = affine.load %y[%i] : memref<16xf32>
      %x = affine.load %a[%i, %j] : memref<16x16xf32>
      %next = arith.addf %sum, %x : f32
      affine.store %next, %y[%i] : memref<16xf32>
    } {ropt.lanes = 4, ropt.reduces}
  } {ropt.copies = 2, ropt.independent}
  return
}
