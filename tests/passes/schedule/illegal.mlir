// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-tile --split-input-file --verify-diagnostics
//
// A schedule that cannot be followed is refused, with the reason.

func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x11xf32>, %c: tensor<4x11xf32>) -> tensor<4x11xf32> {
  // expected-error @below {{'sizes' must be 2 positive integers}}
  %d = linalg.matmul {ropt.group = 0, ropt.tiling = {sizes = [0, 4]}}
      ins(%a, %b : tensor<4x6xf32>, tensor<6x11xf32>) outs(%c : tensor<4x11xf32>) -> tensor<4x11xf32>
  return %d : tensor<4x11xf32>
}

// -----

func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x11xf32>, %c: tensor<4x11xf32>) -> tensor<4x11xf32> {
  // expected-error @below {{'order' must list each of the 2 dimensions once}}
  %d = linalg.matmul {ropt.group = 0, ropt.tiling = {order = [1, 1]}}
      ins(%a, %b : tensor<4x6xf32>, tensor<6x11xf32>) outs(%c : tensor<4x11xf32>) -> tensor<4x11xf32>
  return %d : tensor<4x11xf32>
}

// -----

func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x11xf32>, %c: tensor<4x11xf32>) -> tensor<4x11xf32> {
  // expected-error @below {{'lanes' must be a power of two}}
  %d = linalg.matmul {ropt.group = 0, ropt.schedule = {vector = 1, lanes = 6}}
      ins(%a, %b : tensor<4x6xf32>, tensor<6x11xf32>) outs(%c : tensor<4x11xf32>) -> tensor<4x11xf32>
  return %d : tensor<4x11xf32>
}

// -----

func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x11xf32>, %c: tensor<4x11xf32>) -> tensor<4x11xf32> {
  // expected-error @below {{'pack' may name only inputs that vary along}}
  %d = linalg.matmul {ropt.group = 0, ropt.schedule = {vector = 1, lanes = 8, pack = [0]}}
      ins(%a, %b : tensor<4x6xf32>, tensor<6x11xf32>) outs(%c : tensor<4x11xf32>) -> tensor<4x11xf32>
  return %d : tensor<4x11xf32>
}
