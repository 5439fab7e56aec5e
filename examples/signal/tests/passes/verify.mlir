// RUN: signal-opt %s --split-input-file --verify-diagnostics

func.func @floats(%x: tensor<4xf32>) {
  // expected-error @below {{works on one-dimensional i32 tensors}}
  %y = "signal.gain"(%x) {factor = 2} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @no_samples(%x: tensor<4xi32>) {
  // expected-error @below {{requires attribute 'samples'}}
  %y = "signal.delay"(%x) : (tensor<4xi32>) -> tensor<4xi32>
  return
}
