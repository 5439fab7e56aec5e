// RUN: ropt-opt %s --ropt-select-entry=name=scale
// RUN: not ropt-opt %s --ropt-select-entry
//
// Scalars become tensors of rank 0, and the interface is recorded.

func.func @scale(%x: f32, %by: f32) -> f32 {
  %y = arith.mulf %x, %by : f32
  return %y : f32
}

func.func @other(%x: i8 {ropt.type = "u8"}) -> i8 {
  return %x : i8
}
