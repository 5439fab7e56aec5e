// RUN: signal-opt %s --signal-to-linalg
// RUN: not signal-opt %s --signal-to-linalg=max-taps=1

func.func @main(%x: tensor<100xi32>) -> tensor<100xi32> {
  %y = "signal.filter"(%x) {taps = array<i64: 3, 0, -1>} : (tensor<100xi32>) -> tensor<100xi32>
  return %y : tensor<100xi32>
}
