// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-x86-select
// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-x86-select --ropt-x86-to-llvm
// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-x86-select --ropt-expand-ops
//
// IEEE's maximum from x86's, as ropt_x86 ops, as intrinsics, and by the reference expansion.

func.func @main(%x: memref<4xf32>, %y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %a = vector.load %x[%c0] : memref<4xf32>, vector<4xf32>
  %b = vector.load %y[%c0] : memref<4xf32>, vector<4xf32>
  %r = arith.maximumf %a, %b : vector<4xf32>
  vector.store %r, %y[%c0] : memref<4xf32>, vector<4xf32>
  return
}
