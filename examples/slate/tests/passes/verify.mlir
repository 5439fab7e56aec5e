// RUN: slate-opt %s --split-input-file --verify-diagnostics -o %t

// expected-error @below {{needs a name for each field}}
func.func private @f(!slate.record<["a", "b"], [tensor<f32>]>)

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{cannot multiply the shapes [2, 3] and [2, 3]}}
  %0 = slate.matmul %x, %x : tensor<2x3xf32>, tensor<2x3xf32>
  return
}

// -----

slate.func @f(%x: tensor<2xf32>) -> tensor<3xf32> {
  // expected-error @below {{returns (tensor<2xf32>), but must have (tensor<3xf32>)}}
  slate.return %x : tensor<2xf32>
}
