// RUN: ropt-opt %s --ropt-raise-affine
//
// The first loop was unrolled by two, and has its last iteration after it. The second looks alike, but in one loop each
// iteration would read what the one before has stored.

func.func @unrolled(%a: memref<9xf32>, %b: memref<9xf32>) {
  affine.for %i = 0 to 8 step 2 {
    %0 = affine.load %a[%i] : memref<9xf32>
    %1 = affine.load %a[%i + 1] : memref<9xf32>
    affine.store %0, %b[%i] : memref<9xf32>
    affine.store %1, %b[%i + 1] : memref<9xf32>
  }
  %last = affine.load %a[8] : memref<9xf32>
  affine.store %last, %b[8] : memref<9xf32>
  return
}

func.func @out_of_order(%a: memref<9xf32>) {
  affine.for %i = 0 to 8 step 2 {
    %1 = affine.load %a[%i + 1] : memref<9xf32>
    affine.store %1, %a[%i + 2] : memref<9xf32>
    %0 = affine.load %a[%i] : memref<9xf32>
    affine.store %0, %a[%i + 1] : memref<9xf32>
  }
  return
}
