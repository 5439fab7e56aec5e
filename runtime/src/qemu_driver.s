// The driver of a kernel under qemu-hexagon. Words after a dollar sign are filled in for each kernel.
// It reads commands from standard input until that ends. Each has five words: a routine, and r0 to r3 for it.
// A system call takes its number in r6.
.text
.p2align 4
.globl ropt.start
ropt.start:
.Lropt.next:
r16 = ##.Lropt.command
{ r0 = r16; r1 = #20; r20 = #63; r21 = #0 }
call .Lropt.transfer
r4 = memw(r16 + #0)
r4 = memw(r4 << #2 + ##.Lropt.routines)
{ r0 = memw(r16 + #4); r1 = memw(r16 + #8) }
{ r2 = memw(r16 + #12); r3 = memw(r16 + #16) }
jumpr r4

// Each of these four takes an address and a length. `protect` also takes the access that is left.
.Lropt.map:
{ r2 = #3; r3 = ##0x4032 }
{ r4 = #-1; r5 = #0; r6 = #222 }
trap0(#1)
r29 = ##$STACK
jump .Lropt.next
.Lropt.protect:
r6 = #226
trap0(#1)
jump .Lropt.next
.Lropt.read:
{ r20 = #63; r21 = #0; jump .Lropt.move }
.Lropt.write:
{ r20 = #64; r21 = #1 }
.Lropt.move:
call .Lropt.transfer
jump .Lropt.next

// Takes the handle, the shapes, and an address. Gives the kernel as much workspace as it asks for, ending there.
.Lropt.workspace:
{ r24 = r2; r27 = ##.Lropt.workspace_bytes }
callr r27
r0 = add(r0, #127)
r2 = and(r0, #-128)
{ r0 = sub(r24, r2); r3 = #0; r27 = ##.Lropt.set_workspace }
callr r27
jump .Lropt.next

// These call the kernel, and write its status and QEMU's counters.
.Lropt.bind:
r27 = ##.Lropt.bind_into
jump .Lropt.counted
.Lropt.call:
r27 = ##.Lropt.kernel
.Lropt.counted:
{ r25:24 = r1:0; r26 = r2 }
// QEMU counts packets, instructions and HVX instructions in c20 to c22, which LLVM has no names for.
// These words copy them to r0 to r2.
.word 0x6a14c000, 0x6a15c001, 0x6a16c002
{ r17 = r0; r18 = r1; r19 = r2 }
{ r1:0 = r25:24; r2 = r26 }
callr r27
r3 = r0
.word 0x6a14c000, 0x6a15c001, 0x6a16c002
{ r17 = sub(r0, r17); r18 = sub(r1, r18); r19 = sub(r2, r19) }
r0 = ##.Lropt.command
memw(r0 + #0) = r3
memw(r0 + #4) = r17
memw(r0 + #8) = r18
memw(r0 + #12) = r19
r1 = #16
jump .Lropt.write

// Moves r1 bytes at r0 by the system call r20, through the descriptor r21. Exits if there are no more.
.Lropt.transfer:
{ r22 = r0; r23 = r1 }
.Lropt.more:
p0 = cmp.eq(r23, #0)
if (p0) jumpr r31
{ r0 = r21; r1 = r22; r2 = r23; r6 = r20 }
trap0(#1)
p0 = cmp.gt(r0, #0)
{ r22 = add(r22, r0); r23 = sub(r23, r0) }
if (p0) jump .Lropt.more
r6 = #93
trap0(#1)

// Quoted, since a kernel's name may be that of a register. A function that the kernel lacks is never called.
.set .Lropt.kernel, "$KERNEL"
.set .Lropt.bind_into, "$BIND_INTO"
.set .Lropt.workspace_bytes, "$WORKSPACE_BYTES"
.set .Lropt.set_workspace, "$SET_WORKSPACE"

.data
.p2align 2
.Lropt.command:
.space 20
.Lropt.routines:
.word .Lropt.map, .Lropt.protect, .Lropt.read, .Lropt.write, .Lropt.workspace, .Lropt.bind, .Lropt.call
.text
