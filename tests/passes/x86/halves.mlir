// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-select-entry --symbol-dce --ropt-expand-halves
//
// bf16 is computed in f32 and stored as i16.

func.func @main(%x: memref<4xbf16>, %y: memref<4xbf16>) {
  %c0 = arith.constant 0 : index
  %a = vector.load %x[%c0] : memref<4xbf16>, vector<4xbf16>
  %r = arith.mulf %a, %a : vector<4xbf16>
  vector.store %r, %y[%c0] : memref<4xbf16>, vector<4xbf16>
  return
}
