// RUN: ropt-opt %s --ropt-hvx-target=cpu=v68 --ropt-hvx-floats --ropt-hvx-select --canonicalize --cse
//
// The product and the sum are instructions, and the absolute value is an op on bits.

func.func @main(%x: memref<32xf32>) {
  %loaded = affine.vector_load %x[0] : memref<32xf32>, vector<32xf32>
  %half = arith.constant dense<0.5> : vector<32xf32>
  %size = math.absf %loaded : vector<32xf32>
  %scaled = arith.mulf %size, %half : vector<32xf32>
  %sum = arith.addf %scaled, %loaded : vector<32xf32>
  affine.vector_store %sum, %x[0] : memref<32xf32>, vector<32xf32>
  return
}
