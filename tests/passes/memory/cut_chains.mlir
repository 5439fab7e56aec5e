// RUN: ropt-opt %s --ropt-cut-chains
//
// The thirty-third update goes into a copy.

func.func @main(%v0: tensor<2xf32>) -> tensor<2xf32> {
  %at = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %v1 = tensor.insert %one into %v0[%at] : tensor<2xf32>
  %v2 = tensor.insert %one into %v1[%at] : tensor<2xf32>
  %v3 = tensor.insert %one into %v2[%at] : tensor<2xf32>
  %v4 = tensor.insert %one into %v3[%at] : tensor<2xf32>
  %v5 = tensor.insert %one into %v4[%at] : tensor<2xf32>
  %v6 = tensor.insert %one into %v5[%at] : tensor<2xf32>
  %v7 = tensor.insert %one into %v6[%at] : tensor<2xf32>
  %v8 = tensor.insert %one into %v7[%at] : tensor<2xf32>
  %v9 = tensor.insert %one into %v8[%at] : tensor<2xf32>
  %v10 = tensor.insert %one into %v9[%at] : tensor<2xf32>
  %v11 = tensor.insert %one into %v10[%at] : tensor<2xf32>
  %v12 = tensor.insert %one into %v11[%at] : tensor<2xf32>
  %v13 = tensor.insert %one into %v12[%at] : tensor<2xf32>
  %v14 = tensor.insert %one into %v13[%at] : tensor<2xf32>
  %v15 = tensor.insert %one into %v14[%at] : tensor<2xf32>
  %v16 = tensor.insert %one into %v15[%at] : tensor<2xf32>
  %v17 = tensor.insert %one into %v16[%at] : tensor<2xf32>
  %v18 = tensor.insert %one into %v17[%at] : tensor<2xf32>
  %v19 = tensor.insert %one into %v18[%at] : tensor<2xf32>
  %v20 = tensor.insert %one into %v19[%at] : tensor<2xf32>
  %v21 = tensor.insert %one into %v20[%at] : tensor<2xf32>
  %v22 = tensor.insert %one into %v21[%at] : tensor<2xf32>
  %v23 = tensor.insert %one into %v22[%at] : tensor<2xf32>
  %v24 = tensor.insert %one into %v23[%at] : tensor<2xf32>
  %v25 = tensor.insert %one into %v24[%at] : tensor<2xf32>
  %v26 = tensor.insert %one into %v25[%at] : tensor<2xf32>
  %v27 = tensor.insert %one into %v26[%at] : tensor<2xf32>
  %v28 = tensor.insert %one into %v27[%at] : tensor<2xf32>
  %v29 = tensor.insert %one into %v28[%at] : tensor<2xf32>
  %v30 = tensor.insert %one into %v29[%at] : tensor<2xf32>
  %v31 = tensor.insert %one into %v30[%at] : tensor<2xf32>
  %v32 = tensor.insert %one into %v31[%at] : tensor<2xf32>
  %v33 = tensor.insert %one into %v32[%at] : tensor<2xf32>
  %v34 = tensor.insert %one into %v33[%at] : tensor<2xf32>
  return %v34 : tensor<2xf32>
}
