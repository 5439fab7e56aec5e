// RUN: ropt-opt %s

// The message gives the size its formula, the assertion gives it a range, and the shape arithmetic disappears.
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?x2xf32> {
  %two = stablehlo.constant dense<2> : tensor<i32>
  %size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %n = stablehlo.divide %size, %two : tensor<i32>
  %is_long = stablehlo.compare GE, %n, %two, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%is_long, %n) {error_message = "Expected n >= 2, but found {0}. Using the following polymorphic shapes specifications: args[0].shape = (2*n,),args[1].shape = (m,). Obtained", has_side_effect = true} : (tensor<i1>, tensor<i32>) -> ()
  %rows = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %columns = stablehlo.broadcast_in_dim %two, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %columns, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %pairs = stablehlo.dynamic_reshape %x, %shape : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %end = stablehlo.add %rows, %one : tensor<1xi32>
  %part = stablehlo.real_dynamic_slice %y, %one, %end, %one : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  %wide = stablehlo.dynamic_broadcast_in_dim %part, %shape, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x2xf32>
  %sum = stablehlo.add %pairs, %wide : tensor<?x2xf32>
  return %sum : tensor<?x2xf32>
}
