// RUN: ropt-opt %s --ropt-define-arithmetic
//
// The shift by data is guarded; the one by a small constant needs no guard.

func.func @main(%x: i32, %y: i32) -> i32 {
  %three = arith.constant 3 : i32
  %a = arith.shli %x, %three overflow<nsw> : i32
  %b = arith.shrsi %a, %y : i32
  return %b : i32
}
