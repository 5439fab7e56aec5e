// RUN: slate-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: @main
// CHECK-DAG: %[[C:.*]] = slate.constant dense<[-1.000000e+00, 2.000000e+00]>
// CHECK: %[[SUM:.*]] = slate.add %arg0, %[[C]]
// CHECK-NEXT: slate.mul %[[SUM]], %[[SUM]]
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %turned = slate.transpose %x : tensor<3x2xf32>
  %back = slate.transpose %turned : tensor<2x3xf32>
  %c = slate.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %minus_c = slate.neg %c : tensor<2xf32>
  %a = slate.add %minus_c, %back : tensor<2xf32>, tensor<3x2xf32>
  %b = slate.add %x, %minus_c : tensor<3x2xf32>, tensor<2xf32>
  %square = slate.mul %a, %b : tensor<3x2xf32>, tensor<3x2xf32>
  return %square : tensor<3x2xf32>
}
