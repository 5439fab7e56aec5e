// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-schedule-loops
// RUN: ropt-opt %s --ropt-schedule-loops=grid
//
// On a CPU, tiles run in wavefronts, and most of each is a matmul. On a GPU, each step is two grids.

func.func @main(%a: memref<96x96xf64>) {
  affine.for %k = 0 to 96 {
    affine.for %i = affine_map<(k) -> (k + 1)>(%k) to 96 {
      %below = affine.load %a[%i, %k] : memref<96x96xf64>
      %pivot = affine.load %a[%k, %k] : memref<96x96xf64>
      %factor = arith.divf %below, %pivot : f64
      affine.store %factor, %a[%i, %k] : memref<96x96xf64>
      affine.for %j = affine_map<(k) -> (k + 1)>(%k) to 96 {
        %old = affine.load %a[%i, %j] : memref<96x96xf64>
        %above = affine.load %a[%k, %j] : memref<96x96xf64>
        %product = arith.mulf %factor, %above : f64
        %new = arith.subf %old, %product : f64
        affine.store %new, %a[%i, %j] : memref<96x96xf64>
      }
    }
  }
  return
}
