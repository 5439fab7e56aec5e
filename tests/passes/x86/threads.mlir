// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-prepare --ropt-bufferize --ropt-outline-workers --ropt-to-llvm --ropt-c-interface --canonicalize
//
// A loop over workers becomes a call of the thread pool, behind the C interface.

func.func @main(%x: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %workers = "ropt.workers"() {limit = 2} : () -> index
  scf.parallel (%worker) = (%c0) to (%workers) step (%c1) {
    scf.for %i = %worker to %c2 step %workers {
      %a = memref.load %x[%i] : memref<2xf32>
      %b = math.sin %a : f32
      memref.store %b, %x[%i] : memref<2xf32>
    }
  }
  return
}
