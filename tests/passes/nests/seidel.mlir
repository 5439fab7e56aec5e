// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-schedule-loops
// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-schedule-loops='tile=false'
//
// No loop of Gauss-Seidel is parallel. Tiles in time and space run in wavefronts, and in each, skewed rows run side by side.

func.func @main(%a: memref<400x400xf32>) {
  affine.for %t = 0 to 40 {
    affine.for %i = 1 to 399 {
      affine.for %j = 1 to 399 {
        %above = affine.load %a[%i - 1, %j] : memref<400x400xf32>
        %left = affine.load %a[%i, %j - 1] : memref<400x400xf32>
        %below = affine.load %a[%i + 1, %j] : memref<400x400xf32>
        %0 = arith.addf %above, %left : f32
        %1 = arith.divf %0, %below : f32
        affine.store %1, %a[%i, %j] : memref<400x400xf32>
      }
    }
  }
  return
}
