// RUN: ropt-opt %s --split-input-file --ropt-specialize
//
// NO-EXECUTION: tests/library/inference.rs runs such programs at many sizes.

// The contracted dimensions become one symbol.
func.func @matmul(%a: tensor<?x?xf32>, %b: tensor<?x2xf32> {ropt.name = "w"}) -> tensor<?x2xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %c0 : tensor<?x?xf32>
  %init = tensor.splat %zero[%rows] : tensor<?x2xf32>
  %c = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x2xf32>) outs(%init : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %c : tensor<?x2xf32>
}

// -----

// Assertions give a divisor and a range.
func.func @rows_of_four(%x: tensor<?xf32> {ropt.name = "x"}) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %four = arith.constant 4 : i64
  %zero = arith.constant 0 : i64
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %n = arith.index_cast %size : index to i64
  %rest = arith.remsi %n, %four : i64
  %divides = arith.cmpi eq, %rest, %zero : i64
  cf.assert %divides, "a multiple of 4"
  %is_long = arith.cmpi sgt, %n, %four : i64
  cf.assert %is_long, "more than one row"
  %rows = arith.divsi %n, %four : i64
  %shape = tensor.from_elements %rows, %four : tensor<2xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// -----

// What no range can say becomes a requirement.
func.func @prefix(%x: tensor<?xf32>, %like: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %like, %c0 : tensor<?xf32>
  %part = tensor.extract_slice %x[0] [%m] [1] : tensor<?xf32> to tensor<?xf32>
  %half = affine.apply affine_map<()[s0] -> (s0 ceildiv 2)>()[%m]
  %padded = tensor.pad %part low[%half] high[1] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<?xf32> to tensor<?xf32>
  %y = tensor.concat dim(0) %padded, %like : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// One carried tensor keeps its size, and the other stays dynamic.
func.func @loop(%x: tensor<?xf32>) -> (tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%same = %x, %growing = %x) -> (tensor<?xf32>, tensor<?xf32>) {
    %sum = arith.addf %same, %x : tensor<?xf32>
    %longer = tensor.concat dim(0) %growing, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %sum, %longer : tensor<?xf32>, tensor<?xf32>
  }
  %n = tensor.dim %r#1, %c0 : tensor<?xf32>
  return %r#0, %n : tensor<?xf32>, index
}
