// RUN: ropt-opt %s --ropt-hvx-target='cpu=v66-64b' --ropt-hvx-slide --ropt-lift-fixed-point --ropt-hvx-select --ropt-hvx-carry
//
// A 2 × 2 mean. The sum of two rows is computed once and carried to the next iteration, its neighbour comes from
// `valign`, and the lanes stay dealt from the widening add to the narrowing shift, so no shuffle is left.

func.func @main(%x: memref<640xi8> {llvm.noalias}, %y: memref<256xi8> {llvm.noalias}) {
  %two = arith.constant dense<2> : vector<64xi32>
  affine.for %i = 0 to 256 step 64 {
    %a = affine.vector_load %x[%i] : memref<640xi8>, vector<64xi8>
    %b = affine.vector_load %x[%i + 320] : memref<640xi8>, vector<64xi8>
    %c = affine.vector_load %x[%i + 1] : memref<640xi8>, vector<64xi8>
    %d = affine.vector_load %x[%i + 321] : memref<640xi8>, vector<64xi8>
    %wide_a = arith.extui %a : vector<64xi8> to vector<64xi32>
    %wide_b = arith.extui %b : vector<64xi8> to vector<64xi32>
    %wide_c = arith.extui %c : vector<64xi8> to vector<64xi32>
    %wide_d = arith.extui %d : vector<64xi8> to vector<64xi32>
    %left = arith.addi %wide_a, %wide_b : vector<64xi32>
    %right = arith.addi %wide_c, %wide_d : vector<64xi32>
    %sum = arith.addi %left, %right : vector<64xi32>
    %mean = arith.shrsi %sum, %two : vector<64xi32>
    %bytes = arith.trunci %mean : vector<64xi32> to vector<64xi8>
    affine.vector_store %bytes, %y[%i] : memref<256xi8>, vector<64xi8>
  }
  return
}
