// RUN: ropt-opt %s --ropt-hvx-target --ropt-hvx-retarget --canonicalize
//
// An instruction on 64-byte registers becomes plain arithmetic for a machine with 128-byte ones.

func.func @main(%x: memref<16xi32>) {
  %c0 = arith.constant 0 : index
  %weights = arith.constant 0x0a0a0a0a : i32
  %words = vector.load %x[%c0] : memref<16xi32>, vector<16xi32>
  %scaled = "hvx.vmpyiwb"(%words, %weights) : (vector<16xi32>, i32) -> vector<16xi32>
  vector.store %scaled, %x[%c0] : memref<16xi32>, vector<16xi32>
  return
}
