// What LLVM would take from the C library. Copies in bulk go through the vector loops, so this one is plain.
llvm.func @ropt.copy(%to: !llvm.ptr, %from: !llvm.ptr, %size: i64) {
  %count = llvm.trunc %size : i64 to i32
  %zero = llvm.mlir.constant(0 : i32) : i32
  %one = llvm.mlir.constant(1 : i32) : i32
  llvm.br ^test(%zero : i32)
^test(%done: i32):
  %more = llvm.icmp "ult" %done, %count : i32
  llvm.cond_br %more, ^copy, ^end
^copy:
  %source = llvm.getelementptr %from[%done] : (!llvm.ptr, i32) -> !llvm.ptr, i8
  %target = llvm.getelementptr %to[%done] : (!llvm.ptr, i32) -> !llvm.ptr, i8
  %byte = llvm.load %source : !llvm.ptr -> i8
  llvm.store %byte, %target : i8, !llvm.ptr
  %next = llvm.add %done, %one : i32
  llvm.br ^test(%next : i32)
^end:
  llvm.return
}
