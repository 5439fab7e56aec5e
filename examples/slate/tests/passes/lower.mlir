// RUN: slate-opt %s --slate-to-linalg
// NO-EXECUTION: records get their meaning from this pass. tests/programs.rs executes whole programs.

!pair = !slate.record<["a", "b"], [tensor<2xf32>, tensor<2xf32>]>

slate.func @main(%start: !pair) -> !pair {
  %end = slate.repeat 10 from %start : !pair {
  ^bb0(%pair: !pair):
    %a = slate.field "a" of %pair : !pair
    %b = slate.field "b" of %pair : !pair
    %sum = slate.add %a, %b : tensor<2xf32>, tensor<2xf32>
    %next = slate.pack ["a", "b"](%b, %sum) : tensor<2xf32>, tensor<2xf32>
    slate.yield %next : !pair
  }
  slate.return %end : !pair
}
