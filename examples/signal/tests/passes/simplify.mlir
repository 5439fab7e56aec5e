// RUN: signal-opt %s --signal-simplify

!signal = tensor<100xi32>

func.func @echo_becomes_one_filter(%x: !signal) -> !signal {
  %late = "signal.delay"(%x) {samples = 3} : (!signal) -> !signal
  %inverted = "signal.gain"(%late) {factor = -1} : (!signal) -> !signal
  %loud = "signal.gain"(%x) {factor = 2} : (!signal) -> !signal
  %both = "signal.mix"(%loud, %inverted) : (!signal, !signal) -> !signal
  return %both : !signal
}

func.func @two_channels_share_a_filter(%x: !signal, %y: !signal) -> !signal {
  %same = "signal.gain"(%y) {factor = 1} : (!signal) -> !signal
  %left = "signal.filter"(%x) {taps = array<i64: 1, 2, 1>} : (!signal) -> !signal
  %right = "signal.filter"(%same) {taps = array<i64: 1, 2, 1>} : (!signal) -> !signal
  %both = "signal.mix"(%left, %right) : (!signal, !signal) -> !signal
  return %both : !signal
}

// Merged, these would have 16 taps instead of 8.
func.func @sparse_filters_stay_apart(%x: !signal) -> !signal {
  %near = "signal.filter"(%x) {taps = array<i64: 1, 2, 3, 4>} : (!signal) -> !signal
  %far = "signal.filter"(%near) {taps = array<i64: 1, 0, 0, 0, 5, 0, 0, 0, 7, 0, 0, 0, 9>} : (!signal) -> !signal
  return %far : !signal
}
