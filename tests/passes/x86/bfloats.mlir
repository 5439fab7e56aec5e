// RUN: ropt-opt %s --ropt-x86-target='cpu=znver4 threads=2' --ropt-x86-select
// RUN: ropt-opt %s --ropt-x86-target='cpu=znver4 threads=2' --ropt-x86-select --ropt-expand-ops
//
// A sum of packed products of bf16 as a ropt_x86 op, and by the reference expansion. The masks
// keep both halves of each word between 1 and 2 in size.

func.func @main(%sums: memref<4xf32>, %words: memref<4xi32>) {
  %c0 = arith.constant 0 : index
  %mask = arith.constant dense<0x807F807F> : vector<4xi32>
  %ones = arith.constant dense<0x3F803F80> : vector<4xi32>
  %sum = vector.load %sums[%c0] : memref<4xf32>, vector<4xf32>
  %bits = vector.load %words[%c0] : memref<4xi32>, vector<4xi32>
  %fractions = arith.andi %bits, %mask : vector<4xi32>
  %pairs = arith.ori %fractions, %ones : vector<4xi32>
  %products = fixed.packed_bf16_bf16 %pairs, %pairs : (vector<4xi32>, vector<4xi32>) -> vector<4xf32>
  %next = arith.addf %sum, %products : vector<4xf32>
  vector.store %next, %sums[%c0] : memref<4xf32>, vector<4xf32>
  return
}
