// The workspace of the last call is kept for the next, which then allocates nothing and touches no new page.
// A call takes it out of the slot while it runs, so calls at the same time each get their own.
// The first cache line of a block holds its size.
llvm.func @aligned_alloc(i64, i64) -> !llvm.ptr
llvm.func @free(!llvm.ptr)

llvm.mlir.global internal @ropt.spare() : !llvm.ptr {
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.return %null : !llvm.ptr
}

// A block of at least this size, or null.
llvm.func @ropt.acquire(%size: i64) -> !llvm.ptr {
  %null = llvm.mlir.zero : !llvm.ptr
  %slot = llvm.mlir.addressof @ropt.spare : !llvm.ptr
  %spare = llvm.atomicrmw xchg %slot, %null acq_rel : !llvm.ptr, !llvm.ptr
  %is_empty = llvm.icmp "eq" %spare, %null : !llvm.ptr
  llvm.cond_br %is_empty, ^allocate, ^measure
^measure:
  %room = llvm.load %spare : !llvm.ptr -> i64
  %fits = llvm.icmp "uge" %room, %size : i64
  llvm.cond_br %fits, ^done(%spare : !llvm.ptr), ^allocate
^allocate:
  llvm.call @free(%spare) : (!llvm.ptr) -> ()
  %line = llvm.mlir.constant(64 : i64) : i64
  %new = llvm.call @aligned_alloc(%line, %size) : (i64, i64) -> !llvm.ptr
  %failed = llvm.icmp "eq" %new, %null : !llvm.ptr
  llvm.cond_br %failed, ^done(%null : !llvm.ptr), ^label
^label:
  llvm.store %size, %new : i64, !llvm.ptr
  llvm.br ^done(%new : !llvm.ptr)
^done(%block: !llvm.ptr):
  llvm.return %block : !llvm.ptr
}

llvm.func @ropt.release(%block: !llvm.ptr) {
  %slot = llvm.mlir.addressof @ropt.spare : !llvm.ptr
  %other = llvm.atomicrmw xchg %slot, %block acq_rel : !llvm.ptr, !llvm.ptr
  llvm.call @free(%other) : (!llvm.ptr) -> ()
  llvm.return
}

llvm.func @ropt.unload() {
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.call @ropt.release(%null) : (!llvm.ptr) -> ()
  llvm.return
}

llvm.mlir.global_dtors dtors = [@ropt.unload], priorities = [65535 : i32], data = [#llvm.zero]
