// RUN: ropt-opt %s --ropt-raise-affine
//
// What cannot be proved stays as it is, with the reason.

func.func @product_of_counters(%a: memref<64xf32>) {
  affine.for %i = 0 to 8 {
    %square = arith.muli %i, %i : index
    %x = affine.load %a[%i] : memref<64xf32>
    memref.store %x, %a[%square] : memref<64xf32>
  }
  return
}

func.func @overlapping_views(%a: memref<64xi8>) {
  %c1 = arith.constant 1 : index
  %shifted = memref.view %a[%c1][] : memref<64xi8> to memref<63xi8>
  affine.for %i = 0 to 63 {
    %x = affine.load %a[%i] : memref<64xi8>
    affine.store %x, %shifted[%i] : memref<63xi8>
  }
  return
}

func.func @wrapping_index(%a: memref<512xf32>, %x: f32) {
  affine.for %i = 0 to 300 {
    %byte = arith.index_cast %i : index to i8
    %wide = arith.extui %byte : i8 to i32
    %at = arith.index_cast %wide : i32 to index
    memref.store %x, %a[%at] : memref<512xf32>
  }
  return
}
