// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=2' --ropt-outline-workers
//
// The first two loops differ only in their buffers, and share a function. The third has another number of tiles.

func.func private @double(%first: index, %end: index, %x: memref<8xi32>) {
  %c1 = arith.constant 1 : index
  scf.for %i = %first to %end step %c1 {
    %a = memref.load %x[%i] : memref<8xi32>
    %b = arith.addi %a, %a : i32
    memref.store %b, %x[%i] : memref<8xi32>
  }
  return
}

func.func @main(%x: memref<8xi32>, %y: memref<8xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %workers = ropt.workers at_most 2 : index
  scf.parallel (%worker) = (%c0) to (%workers) step (%c1) {
    %first = ropt.first_tile %worker of %workers tiles 8 : index
    %end = ropt.end_tile %worker of %workers tiles 8 : index
    func.call @double(%first, %end, %x) : (index, index, memref<8xi32>) -> ()
  }
  scf.parallel (%worker) = (%c0) to (%workers) step (%c1) {
    %first = ropt.first_tile %worker of %workers tiles 8 : index
    %end = ropt.end_tile %worker of %workers tiles 8 : index
    func.call @double(%first, %end, %y) : (index, index, memref<8xi32>) -> ()
  }
  scf.parallel (%worker) = (%c0) to (%workers) step (%c1) {
    %first = ropt.first_tile %worker of %workers tiles 5 : index
    %end = ropt.end_tile %worker of %workers tiles 5 : index
    func.call @double(%first, %end, %x) : (index, index, memref<8xi32>) -> ()
  }
  return
}
