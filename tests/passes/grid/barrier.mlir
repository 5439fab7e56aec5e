// RUN: ropt-opt %s --ropt-x86-target='cpu=haswell threads=1' --ropt-vectorize-grid --canonicalize --cse
//
// Sixteen work-items are two chunks of eight lanes. The barrier splits the kernel into two loops over them, and the
// branch becomes a mask.

module attributes {gpu.container_module} {
  gpu.module @ropt.kernels {
    gpu.func @differences(%x: memref<32xi32>) workgroup(%row: memref<16xi32, #gpu.address_space<workgroup>>) kernel {
      %c1 = arith.constant 1 : index
      %c16 = arith.constant 16 : index
      %own = gpu.thread_id x
      %group = gpu.block_id x
      %start = arith.muli %group, %c16 : index
      %at = arith.addi %start, %own : index
      %value = memref.load %x[%at] : memref<32xi32>
      memref.store %value, %row[%own] : memref<16xi32, #gpu.address_space<workgroup>>
      gpu.barrier
      %has_left = arith.cmpi uge, %own, %c1 : index
      scf.if %has_left {
        %before = arith.subi %own, %c1 : index
        %left = memref.load %row[%before] : memref<16xi32, #gpu.address_space<workgroup>>
        %difference = arith.subi %value, %left : i32
        memref.store %difference, %x[%at] : memref<32xi32>
      }
      gpu.return
    }
  }
  func.func @main(%x: memref<32xi32>) {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c16 = arith.constant 16 : index
    gpu.launch_func @ropt.kernels::@differences blocks in (%c2, %c1, %c1) threads in (%c16, %c1, %c1)
        args(%x : memref<32xi32>)
    return
  }
}
