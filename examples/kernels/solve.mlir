// Solves L X = B in place, for a lower triangular L and many right-hand sides.
func.func @main(%L: memref<480x480xf64>, %B: memref<480x480xf64>) {
  affine.for %j = 0 to 480 {
    affine.for %i = 0 to 480 {
      %b = affine.load %B[%i, %j] : memref<480x480xf64>
      %rest = affine.for %k = 0 to affine_map<(i) -> (i)>(%i) iter_args(%sum = %b) -> f64 {
        %l = affine.load %L[%i, %k] : memref<480x480xf64>
        %x = affine.load %B[%k, %j] : memref<480x480xf64>
        %product = arith.mulf %l, %x : f64
        %next = arith.subf %sum, %product : f64
        affine.yield %next : f64
      }
      %diagonal = affine.load %L[%i, %i] : memref<480x480xf64>
      %x = arith.divf %rest, %diagonal : f64
      affine.store %x, %B[%i, %j] : memref<480x480xf64>
    }
  }
  return
}
