// RUN: ropt-opt %s --ropt-hvx-target --ropt-hvx-to-llvm --ropt-hvx-packets='body=4' --cse
// NO-EXECUTION: Code with intrinsics runs only on Hexagon. `tests/library/hvx/packets.rs` runs such loops under QEMU.
//
// The loop is unrolled twice, and carries a pointer for each buffer. Each `llvm.inline_asm` ends a packet.
// An add shares a packet with its second load and with the store of its sum.

func.func @main(%x: memref<65536xi32> {llvm.noalias}, %y: memref<32768xi32> {llvm.noalias}) {
  affine.for %i = 0 to 32768 step 32 {
    %even = affine.apply affine_map<(i) -> (2 * i)>(%i)
    %odd = affine.apply affine_map<(i) -> (2 * i + 32)>(%i)
    %a = vector.load %x[%even] {alignment = 128} : memref<65536xi32>, vector<32xi32>
    %b = vector.load %x[%odd] {alignment = 128} : memref<65536xi32>, vector<32xi32>
    %sum = "hvx.vaddw"(%a, %b) : (vector<32xi32>, vector<32xi32>) -> vector<32xi32>
    vector.store %sum, %y[%i] {alignment = 128} : memref<32768xi32>, vector<32xi32>
  }
  return
}
