// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-x86-shuffles
//
// A reduction folds its halves together.

func.func @main(%x: memref<8xf32>, %y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %a = vector.load %x[%c0] : memref<8xf32>, vector<8xf32>
  %sum = vector.reduction <add>, %a : vector<8xf32> into f32
  %r = vector.broadcast %sum : f32 to vector<8xf32>
  vector.store %r, %y[%c0] : memref<8xf32>, vector<8xf32>
  return
}
