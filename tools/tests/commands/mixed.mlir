#rows = affine_map<(i, j) -> (i, j)>

func.func private @twice(%x: i32) -> i32 {
  %two = arith.constant 2 : i32
  %y = arith.muli %x, %two : i32
  return %y : i32
}

func.func private @unused() {
  return
}

func.func @scalars(%x: i32, %n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%s = %zero) -> i32 {
    %a = arith.addi %x, %zero : i32
    %b = arith.addi %x, %zero : i32
    %c = func.call @twice(%a) : (i32) -> i32
    %d = arith.ceildivsi %b, %c : i32
    %e = arith.addi %s, %d : i32
    scf.yield %e : i32
  }
  return %sum : i32
}

func.func @loops(%a: memref<32x32xf32>, %b: memref<32x32xf32>) {
  affine.for %i = 0 to 32 {
    affine.for %j = 0 to 32 {
      %x = affine.load %a[%i, %j] : memref<32x32xf32>
      %y = math.exp %x : f32
      affine.store %y, %b[%i, %j] : memref<32x32xf32>
    }
  }
  return
}

func.func @tensors(%a: tensor<8x4xf32>, %b: tensor<4x8xf32>, %c: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %p = linalg.matmul ins(%a, %b : tensor<8x4xf32>, tensor<4x8xf32>) outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
  %q = arith.addf %p, %c : tensor<8x8xf32>
  %r = linalg.generic {indexing_maps = [#rows, #rows], iterator_types = ["parallel", "parallel"]}
      ins(%q : tensor<8x8xf32>) outs(%c : tensor<8x8xf32>) {
  ^bb0(%x: f32, %_: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

module @inner {
  func.func @folds() -> i32 {
    %one = arith.constant 1 : i32
    %two = arith.addi %one, %one : i32
    return %two : i32
  }
}
