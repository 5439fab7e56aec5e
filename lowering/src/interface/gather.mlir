// Checks the static dimensions of a call's shapes, and collects the open ones. Each entry is an input, one of its
// dimensions, and either the size or the complement of a position in `open`. A shape that has no open size may be null.
// Returns 0, or 1 more than the position of the first input that is wrong.
llvm.func @ropt.gather_sizes(%shapes: !llvm.ptr, %entries: !llvm.ptr, %count: i32, %open: !llvm.ptr) -> i64 {
  %first = llvm.mlir.constant(0 : i32) : i32
  %step = llvm.mlir.constant(1 : i32) : i32
  %zero = llvm.mlir.constant(0 : i64) : i64
  %one = llvm.mlir.constant(1 : i64) : i64
  %all_bits = llvm.mlir.constant(-1 : i64) : i64
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.br ^test(%first : i32)
^test(%number: i32):
  %is_done = llvm.icmp "eq" %number, %count : i32
  llvm.cond_br %is_done, ^exit(%zero : i64), ^entry
^entry:
  %input_at = llvm.getelementptr %entries[%number, 0] : (!llvm.ptr, i32) -> !llvm.ptr, !llvm.array<3 x i64>
  %dim_at = llvm.getelementptr %input_at[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %wanted_at = llvm.getelementptr %input_at[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %input = llvm.load %input_at : !llvm.ptr -> i64
  %dim = llvm.load %dim_at : !llvm.ptr -> i64
  %wanted = llvm.load %wanted_at : !llvm.ptr -> i64
  %is_open = llvm.icmp "slt" %wanted, %zero : i64
  %failure = llvm.add %input, %one : i64
  %next = llvm.add %number, %step : i32
  %has_shapes = llvm.icmp "ne" %shapes, %null : !llvm.ptr
  llvm.cond_br %has_shapes, ^shape, ^absent
^shape:
  %shape_at = llvm.getelementptr %shapes[%input] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.ptr
  %shape = llvm.load %shape_at : !llvm.ptr -> !llvm.ptr
  %has_shape = llvm.icmp "ne" %shape, %null : !llvm.ptr
  llvm.cond_br %has_shape, ^size, ^absent
^absent:
  llvm.cond_br %is_open, ^exit(%failure : i64), ^test(%next : i32)
^size:
  %size_at = llvm.getelementptr %shape[%dim] : (!llvm.ptr, i64) -> !llvm.ptr, i64
  %size = llvm.load %size_at : !llvm.ptr -> i64
  llvm.cond_br %is_open, ^collect, ^compare
^collect:
  %position = llvm.xor %wanted, %all_bits : i64
  %open_at = llvm.getelementptr %open[%position] : (!llvm.ptr, i64) -> !llvm.ptr, i64
  llvm.store %size, %open_at : i64, !llvm.ptr
  llvm.br ^test(%next : i32)
^compare:
  %is_right = llvm.icmp "eq" %size, %wanted : i64
  llvm.cond_br %is_right, ^test(%next : i32), ^exit(%failure : i64)
^exit(%result: i64):
  llvm.return %result : i64
}
