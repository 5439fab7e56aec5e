// RUN: ropt-opt %s --ropt-x86-target='cpu=skylake-avx512 threads=1' --ropt-prepare --ropt-bufferize --ropt-convert-to-llvm --canonicalize
//
// The accesses of a row share one pointer, and the three lanes at its end are one masked access.

func.func @main(%x: memref<80xf32>, %y: memref<80xf32>) {
  affine.for %i = 0 to 2 {
    affine.for %j = 0 to 2 {
      affine.for %k = 0 to 2 {
        %a = affine.vector_load %x[%i * 40 + %j * 20 + %k * 8] : memref<80xf32>, vector<4xf32>
        %b = affine.vector_load %x[%i * 40 + %j * 20 + %k * 8 + 4] : memref<80xf32>, vector<3xf32>
        affine.vector_store %a, %y[%i * 40 + %j * 20 + %k * 8] : memref<80xf32>, vector<4xf32>
        affine.vector_store %b, %y[%i * 40 + %j * 20 + %k * 8 + 4] : memref<80xf32>, vector<3xf32>
      }
    }
  }
  return
}
