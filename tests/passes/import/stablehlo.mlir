// RUN: ropt-opt %s --split-input-file

// Custom syntax, with names, a donation, a call and a hexadecimal constant.
#x = loc("x")
module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
  func.func public @main(%x: tensor<2x2xf32> {tf.aliasing_output = 0 : i32} loc(#x)) -> (tensor<2x2xf32> {jax.result_info = "result.y"}) {
    %w = stablehlo.constant dense<"0x0000803F000000400000404000008040"> : tensor<2x2xf32>
    %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32> loc(unknown)
    %1 = call @relu(%0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
    return %1 : tensor<2x2xf32>
  }
  func.func private @relu(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
    %zero = stablehlo.constant dense<0.0> : tensor<2x2xf32>
    %0 = stablehlo.compare GT, %x, %zero, FLOAT : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
    %1 = stablehlo.select %0, %x, %zero : tensor<2x2xi1>, tensor<2x2xf32>
    return %1 : tensor<2x2xf32>
  }
}

// -----

// The generic form, with a region that uses a value from outside it.
"func.func"() <{function_type = (tensor<4x3xui8>, tensor<2x1xi32>) -> tensor<1x3xui8>, sym_name = "main"}> ({
^bb0(%x: tensor<4x3xui8>, %at: tensor<2x1xi32>):
  %one = "stablehlo.constant"() <{value = dense<1> : tensor<ui8>}> : () -> tensor<ui8>
  %rows = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 3>}> : (tensor<4x3xui8>, tensor<2x1xi32>) -> tensor<2x3xui8>
  %0 = "stablehlo.reduce_window"(%rows, %one) <{padding = dense<0> : tensor<2x2xi64>, window_dimensions = array<i64: 2, 1>}> ({
  ^bb0(%a: tensor<ui8>, %b: tensor<ui8>):
    %1 = "stablehlo.clamp"(%a, %b, %one) : (tensor<ui8>, tensor<ui8>, tensor<ui8>) -> tensor<ui8>
    "stablehlo.return"(%1) : (tensor<ui8>) -> ()
  }) : (tensor<2x3xui8>, tensor<ui8>) -> tensor<1x3xui8>
  "func.return"(%0) : (tensor<1x3xui8>) -> ()
}) : () -> ()

// -----

// The ops with a syntax of their own.
func.func @main(%x: tensor<1x5x2xf32>, %w: tensor<2x2x1xf32>) -> tensor<f32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xf32>, tensor<2x2x1xf32>) -> tensor<1x3x1xf32>
  %1 = stablehlo.slice %0 [0:1, 0:3:2, 0:1] : (tensor<1x3x1xf32>) -> tensor<1x2x1xf32>
  %limit = stablehlo.constant dense<2.5> : tensor<f32>
  %2 = stablehlo.reduce(%1 init: %limit) across dimensions = [0, 1, 2] : (tensor<1x2x1xf32>, tensor<f32>) -> tensor<f32>
   reducer(%a: tensor<f32>, %b: tensor<f32>) {
    %greater = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %greater : tensor<f32>
  }
  %3 = stablehlo.while(%value = %2) : tensor<f32>
   cond {
    %more = stablehlo.compare GT, %value, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %less = chlo.erf %value : tensor<f32> -> tensor<f32>
    stablehlo.return %less : tensor<f32>
  }
  return %3 : tensor<f32>
}
