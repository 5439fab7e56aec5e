// Calls ropt.deep on a static stack, at which calls take turns. Words after a dollar sign are filled in.
// allocframe faults below the address in framelimit, so that moves with the stack.
.text
.p2align 4
.globl "$KERNEL"
.type "$KERNEL", @function
"$KERNEL":
allocframe(#16)
memd(r29 + #0) = r17:16
memd(r29 + #8) = r19:18
r18 = add(pc, ##.Lropt.stack_lock@PCREL)
r7 = #1
.Lropt.take_stack:
r6 = memw_locked(r18)
p0 = cmp.eq(r6, #0)
if (!p0) jump .Lropt.take_stack
memw_locked(r18, p0) = r7
if (!p0) jump .Lropt.take_stack
r16 = r29
r17 = framelimit
r6 = add(pc, ##.Lropt.stack@PCREL)
framelimit = r6
r29 = add(r6, ##$BYTES)
call ropt.deep
r29 = r16
framelimit = r17
barrier
memw(r18 + #0) = #0
r17:16 = memd(r29 + #0)
r19:18 = memd(r29 + #8)
dealloc_return
.bss
.p2align 7
.Lropt.stack:
.space $BYTES
.Lropt.stack_lock:
.space 4
.text
