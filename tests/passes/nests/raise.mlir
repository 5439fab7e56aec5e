// RUN: ropt-opt %s --ropt-raise-affine
//
// An `scf` loop on one long row becomes `affine` loops on the matrix. The sum is in `y[i]` throughout, so it needs no
// temporary. The loop of step 3 counts from 0. The size comes at run time, so the new loops run only if it is in range.

func.func @main(%a: memref<8x8xf32>, %y: memref<8xf32>, %size: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %n = arith.minsi %size, %c8 : index
  %flat = memref.collapse_shape %a [[0, 1]] : memref<8x8xf32> into memref<64xf32>
  scf.for %i = %c1 to %n step %c3 {
    %first = memref.load %y[%i] : memref<8xf32>
    %row = arith.muli %i, %c8 : index
    %last = scf.for %j = %c0 to %i step %c1 iter_args(%sum = %first) -> f32 {
      %at = arith.addi %row, %j : index
      %x = memref.load %flat[%at] : memref<64xf32>
      %next = arith.addf %sum, %x : f32
      memref.store %next, %y[%i] : memref<8xf32>
      scf.yield %next : f32
    }
  }
  return
}
