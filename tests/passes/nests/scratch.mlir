// RUN: ropt-opt %s --ropt-expand-arrays
// RUN: ropt-opt %s --ropt-prepare --ropt-raise-loops
//
// Each row gets its own copy of the scratch array, and the caller gets the last. All statements are then tensor ops.

func.func @main(%a: memref<6x4xf32>, %w: memref<4x4xf32>, %scratch: memref<4xf32>) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to 6 {
    affine.for %j = 0 to 4 {
      %sum = affine.for %k = 0 to 4 iter_args(%partial = %zero) -> f32 {
        %x = affine.load %a[%i, %k] : memref<6x4xf32>
        %y = affine.load %w[%k, %j] : memref<4x4xf32>
        %product = arith.mulf %x, %y : f32
        %next = arith.addf %partial, %product : f32
        affine.yield %next : f32
      }
      affine.store %sum, %scratch[%j] : memref<4xf32>
    }
    affine.for %j = 0 to 4 {
      %x = affine.load %scratch[%j] : memref<4xf32>
      affine.store %x, %a[%i, %j] : memref<6x4xf32>
    }
  }
  return
}
