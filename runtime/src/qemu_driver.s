// The driver of a kernel under qemu-hexagon. Words after a dollar sign are filled in for each kernel.
// A system call takes its number in r6.
.text
.p2align 4
.globl ropt.start
ropt.start:
r16 = ##.Lropt.buffers
r29 = add(r16, ##$STACK)
$BEFORE
// QEMU counts packets, instructions and HVX instructions in c20 to c22, which LLVM has no names for.
// These words copy them to r0 to r2.
.word 0x6a14c000, 0x6a15c001, 0x6a16c002
{ r17 = r0; r18 = r1; r19 = r2 }
{ r0 = ##.Lropt.pointers; r1 = ##.Lropt.pointers + $OUTPUTS }
call .Lropt.kernel
r3 = r0
.word 0x6a14c000, 0x6a15c001, 0x6a16c002
{ r17 = sub(r0, r17); r18 = sub(r1, r18); r19 = sub(r2, r19) }
r0 = ##.Lropt.report
memw(r0 + #0) = r3
memw(r0 + #4) = r17
memw(r0 + #8) = r18
memw(r0 + #12) = r19
r1 = #16
call .Lropt.write
$AFTER
r0 = #0
.Lropt.exit:
r6 = #93
trap0(#1)

// Each of these takes an address in r0 and a length in r1.
.Lropt.forbid:
{ r2 = #0; jump .Lropt.mprotect }
.Lropt.protect:
r2 = #1
.Lropt.mprotect:
r6 = #226
trap0(#1)
jumpr r31

.Lropt.read:
{ r20 = #63; r21 = #0; jump .Lropt.transfer }
.Lropt.write:
{ r20 = #64; r21 = #1 }
.Lropt.transfer:
{ r22 = r0; r23 = r1 }
.Lropt.more:
p0 = cmp.eq(r23, #0)
if (p0) jumpr r31
{ r0 = r21; r1 = r22; r2 = r23; r6 = r20 }
trap0(#1)
p0 = cmp.gt(r0, #0)
{ r22 = add(r22, r0); r23 = sub(r23, r0); r0 = #1 }
if (p0) jump .Lropt.more
jump .Lropt.exit

// Quoted, since a kernel's name may be that of a register.
.set .Lropt.kernel, "$KERNEL"

.data
.p2align 2
.Lropt.report:
.space 16
.Lropt.pointers:
$POINTERS

.bss
.p2align 16
.Lropt.buffers:
.space $BYTES
.text
