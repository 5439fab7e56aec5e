// RUN: ropt-opt %s --ropt-select-entry --ropt-lower-asserts
//
// The kernel's own function just leaves. A callee first sets a flag, which its caller tests.

func.func private @halve(%n: i32, %is_even: i1) -> i32 attributes {no_inline} {
  cf.assert %is_even, "the number is odd"
  %one = arith.constant 1 : i32
  %half = arith.shrsi %n, %one : i32
  return %half : i32
}

func.func @main(%n: i32, %is_small: i1, %is_even: i1) -> i32 {
  cf.assert %is_small, "the number is too large"
  %half = func.call @halve(%n, %is_even) : (i32, i1) -> i32
  return %half : i32
}
