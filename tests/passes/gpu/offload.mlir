// RUN: ropt-opt %s --ropt-prepare --ropt-bufferize-tensors --convert-linalg-to-parallel-loops --ropt-offload --cse

// The loop hands its count back through memory, and the strided copy gets a thread for each element.
func.func @main(%x: tensor<8xf32>, %row: tensor<4xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %count = scf.for %i = %c0 to %c4 step %c1 iter_args(%before = %c0) -> index {
    %element = tensor.extract %x[%i] : tensor<8xf32>
    %is_positive = arith.cmpf ogt, %element, %zero : f32
    %more = arith.addi %before, %c1 : index
    %after = arith.select %is_positive, %more, %before : index
    scf.yield %after : index
  }
  %y = tensor.insert_slice %row into %x[%count] [4] [1] : tensor<4xf32> into tensor<8xf32>
  return %y : tensor<8xf32>
}
