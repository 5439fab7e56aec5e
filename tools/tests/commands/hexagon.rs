//! Hexagon objects, and what `ropt` says of that target.

use crate::support::{Folder, ROPT, llvm_tool};

const SUM: &str = "ENTRY main {\n x = u8[200] parameter(0)\n ROOT y = u8[200] add(x, x)\n}";

/// Needs all that LLVM would take from a library: divisions, `f64`, 16-bit floats, math functions and a copy.
const NEEDY: &str = "ENTRY main {
  i = s64[9] parameter(0)
  x = f64[9] parameter(1)
  big = f32[300,300] parameter(2)
  square = s64[9] multiply(i, i)
  quotient = s64[9] divide(square, i)
  y = f64[9] convert(quotient)
  ratio = f64[9] divide(x, y)
  root = f64[9] sqrt(ratio)
  power = f64[9] power(root, x)
  half = f16[9] convert(power)
  sine = f16[9] sine(half)
  ROOT results = (f16[9], f32[300,300]) tuple(sine, big)
}";

/// Exits with 0 if an aligned call gives the sum, and a misaligned one fails and writes nothing.
const CALLER: &str = r#"#include "sum.h"
static _Alignas(128) unsigned char x[256] = {[199] = 21}, y[256], untouched[256];
void _start(void) {
    int aligned = ropt_main((const void *[]){x}, (void *[]){y});
    int misaligned = ropt_main((const void *[]){x}, (void *[]){untouched + 1});
    int is_right = aligned == 0 && y[199] == 42 && misaligned == 2 && untouched[200] == 0;
    register int status __asm__("r0") = !is_right, call __asm__("r6") = 93;
    __asm__ volatile("trap0(#1)" : : "r"(status), "r"(call));
}
"#;

#[test]
fn an_object_needs_no_other_symbol() {
    let folder = Folder::with(&[("needy.hlo", NEEDY)]);
    for target in ["hvx:v66", "hvx:v66-64b"] {
        folder.run(ROPT, &format!("compile needy.hlo --target {target} --emit obj -o needy.o")).succeeds();
        assert_eq!(folder.run(&llvm_tool("llvm-nm"), "-u needy.o").succeeds().stdout, "");
    }
}

#[test]
fn c_calls_a_kernel_whose_arrays_are_aligned() {
    let folder = Folder::with(&[("sum.hlo", SUM), ("caller.c", CALLER)]);
    folder.run(ROPT, "compile sum.hlo --target hvx --emit obj -o sum.o --header sum.h").succeeds();
    let flags = "--target=hexagon-unknown-linux-musl -mv66 -O1 -G0 -ffreestanding -fno-pic -c caller.c";
    folder.run(&llvm_tool("clang"), flags).succeeds();
    folder.run(&llvm_tool("ld.lld"), "-static caller.o sum.o -o caller").succeeds();
    folder.run("qemu-hexagon", "caller").succeeds();
}

#[test]
fn bench_counts_packets_and_says_what_they_are() {
    let report = Folder::with(&[("sum.hlo", SUM)]).run(ROPT, "bench sum.hlo --target hvx --check").succeeds().stdout;
    assert!(report.contains(" packets, ") && report.contains("Packets are not cycles"), "{report}");
}

#[test]
fn short_vectors_run_only_in_simulation() {
    let folder = Folder::with(&[("sum.hlo", SUM)]);
    folder.run(ROPT, "run sum.hlo --target hvx:v66-64b").fails(1, "use --simulate");
    folder.run(ROPT, "run sum.hlo --target hvx:v66-64b --simulate --check").succeeds();
}

#[test]
fn what_hexagon_lacks_is_refused() {
    let folder = Folder::with(&[("sum.hlo", SUM)]);
    folder.run(ROPT, "compile sum.hlo --target hvx --emit so -o sum.so").fails(1, "emit an object");
    folder.run(ROPT, "run sum.hlo --target hvx --threads 2").fails(1, "one thread");
    folder.run(ROPT, "run sum.hlo --target hvx:v5").fails(1, "choose from v66, v66-64b");
}
