// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-lower-stencil-loops=min-bytes=0 --canonicalize
//
// The state gets two slots. Its ends never change, so the steps do not copy them.

func.func @main(%first: tensor<64xf32>) -> tensor<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %last = scf.for %t = %c0 to %c9 step %c1 iter_args(%u = %first) -> tensor<64xf32> {
    %left = tensor.extract_slice %u[0] [62] [1] : tensor<64xf32> to tensor<62xf32>
    %empty = tensor.empty() : tensor<62xf32>
    %inner = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i + 2)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]
    } ins(%left, %u : tensor<62xf32>, tensor<64xf32>) outs(%empty : tensor<62xf32>) {
    ^bb0(%x: f32, %y: f32, %out: f32):
      %sum = arith.addf %x, %y : f32
      linalg.yield %sum : f32
    } -> tensor<62xf32>
    %next = tensor.insert_slice %inner into %u[1] [62] [1] : tensor<62xf32> into tensor<64xf32>
    scf.yield %next : tensor<64xf32>
  }
  return %last : tensor<64xf32>
}
