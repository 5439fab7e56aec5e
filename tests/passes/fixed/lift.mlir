// RUN: ropt-opt %s --ropt-lift-fixed-point
// RUN: ropt-opt %s --ropt-lift-fixed-point --ropt-x86-target='cpu=x86-64-v2 threads=1' --ropt-x86-fixed
//
// Arithmetic in 32 bits becomes a rounding average of bytes, and a dot product that is rounded and saturated.

func.func @main(%x: memref<32xi8>, %y: memref<32xi8>) {
  %one = arith.constant dense<1> : vector<16xi32>
  %three = arith.constant dense<3> : vector<16xi32>
  %four = arith.constant dense<4> : vector<16xi32>
  %zero = arith.constant dense<0> : vector<16xi32>
  %top = arith.constant dense<255> : vector<16xi32>
  %weight = arith.constant dense<11> : vector<16xi32>
  %first = affine.vector_load %x[0] : memref<32xi8>, vector<16xi8>
  %second = affine.vector_load %x[16] : memref<32xi8>, vector<16xi8>
  %a = arith.extui %first : vector<16xi8> to vector<16xi32>
  %b = arith.extui %second : vector<16xi8> to vector<16xi32>

  %sum = arith.addi %a, %b : vector<16xi32>
  %biased = arith.addi %sum, %one : vector<16xi32>
  %mean = arith.shrsi %biased, %one : vector<16xi32>
  %mean_bytes = arith.trunci %mean : vector<16xi32> to vector<16xi8>
  affine.vector_store %mean_bytes, %y[0] : memref<32xi8>, vector<16xi8>

  %plus = arith.muli %a, %weight : vector<16xi32>
  %minus = arith.muli %b, %three : vector<16xi32>
  %sharp = arith.subi %plus, %minus : vector<16xi32>
  %rounded = arith.addi %sharp, %four : vector<16xi32>
  %scaled = arith.shrsi %rounded, %three : vector<16xi32>
  %positive = arith.maxsi %scaled, %zero : vector<16xi32>
  %clamped = arith.minsi %positive, %top : vector<16xi32>
  %sharp_bytes = arith.trunci %clamped : vector<16xi32> to vector<16xi8>
  affine.vector_store %sharp_bytes, %y[16] : memref<32xi8>, vector<16xi8>
  return
}
