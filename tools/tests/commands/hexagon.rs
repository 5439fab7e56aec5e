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
const CALLER: &str = r#"#include "kernel.h"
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

/// Exits with the number of the first step that goes wrong.
const SIZED_CALLER: &str = r#"#include "kernel.h"
enum { ROWS = 140000 };
static _Alignas(128) float x[ROWS][2] = {{1, 2}}, w[32] = {1, 1, 0, 1}, past[ROWS][2];
static _Alignas(128) char weights[ROPT_MAIN_BOUND_BYTES], workspace[2 << 20];
static _Alignas(128) int64_t first[16], rows[] = {1, 2}, room[] = {ROWS, 2};
static const void *inputs[] = {x, w, past, first};
static const int64_t *shapes[] = {rows, 0, room, 0};
static int call(void) { return ropt_main_call(weights, inputs, (void *[]){past}, shapes); }
static int steps(void) {
    if (ropt_main_bind_into(inputs, weights + 1) != 2 || ropt_main_bind_into(inputs, weights)) return 1;
    inputs[1] = (void *)1;
    if (call() || past[0][1] != 4) return 2;
    rows[0] = ROWS, x[ROWS - 1][0] = 3;
    int64_t bytes = ropt_main_workspace_bytes(weights, shapes);
    if (bytes <= 1 << 20 || bytes > sizeof workspace || call() != 1) return 3;
    if (ropt_main_set_workspace(workspace, bytes - 1) || call() != 1) return 4;
    if (ropt_main_set_workspace(workspace, bytes) || call() || past[ROWS - 1][1] != 6) return 5;
    room[0] = 1 << 28;
    if (call() != 5 || ropt_main_workspace_bytes(weights, shapes) != -1 || ropt_main_shapes_error(shapes)[9] != '2') return 6;
    return 0;
}
void _start(void) {
    int step = steps();
    register int status __asm__("r0") = step, call __asm__("r6") = 93;
    __asm__ volatile("trap0(#1)" : : "r"(status), "r"(call));
}
"#;

#[test]
fn c_calls_a_kernel_whose_arrays_are_aligned() {
    call_from_c(("sum.hlo", SUM), "", CALLER);
}

#[test]
fn c_provides_the_memory_for_weights_and_for_large_sizes() {
    call_from_c(("history.mlir", include_str!("../../../examples/calling/history.mlir")), "--weights w", SIZED_CALLER);
}

/// Stands in for a pool: it runs the tasks last first, and leaves one out when asked to.
const THREADED_CALLER: &str = r#"#include "kernel.h"
enum { BYTES = 1001 * 1920 };
static _Alignas(128) unsigned char x[BYTES], y[BYTES];
static int tasks;
static void parallel_for(void *skipped, int count, void (*task)(void *, int), void *argument) {
    for (int index = tasks = count; index--;)
        if (index != *(int *)skipped) task(argument, index);
}
static int wrong_bytes(int skipped) {
    int wrong = 0;
    for (int at = 0; at < BYTES; at++) x[at] = at | 1, y[at] = 0;
    ropt_main_set_parallel_for(skipped == -2 ? 0 : parallel_for, &skipped, 3);
    ropt_main((const void *[]){x}, (void *[]){y});
    for (int at = 0; at < BYTES; at++) wrong += y[at] != (unsigned char)(2 * x[at]);
    return wrong;
}
void _start(void) {
    int alone = !wrong_bytes(-2) && !tasks, shared = !wrong_bytes(-1) && tasks == 3, part = wrong_bytes(1);
    register int status __asm__("r0") = !(alone && shared && part > BYTES / 5 && part < BYTES / 2), call __asm__("r6") = 93;
    __asm__ volatile("trap0(#1)" : : "r"(status), "r"(call));
}
"#;

#[test]
fn the_hosts_parallel_for_shares_the_work() {
    call_from_c(("sum.hlo", &SUM.replace("200", "1001,1920")), "--threads 3", THREADED_CALLER);
}

fn call_from_c(source: (&str, &str), flags: &str, caller: &str) {
    let folder = Folder::with(&[source, ("caller.c", caller)]);
    folder.run(ROPT, &format!("compile {} {flags} --target hvx --emit obj -o kernel.o --header", source.0)).succeeds();
    let flags = "--target=hexagon-unknown-linux-musl -mv66 -O1 -G0 -ffreestanding -fno-pic -c caller.c";
    folder.run(&llvm_tool("clang"), flags).succeeds();
    folder.run(&llvm_tool("ld.lld"), "-static caller.o kernel.o -o caller").succeeds();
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
    folder.run(ROPT, "run sum.hlo --target hvx:v5").fails(1, "choose from v66, v66-64b");
}

#[test]
fn arrays_beyond_32_bit_addresses_are_refused() {
    let slice =
        |size: u64| format!("x = u8[{size}] parameter(0)\nr = u8[128] slice(x), slice={{[{}:{size}]}}", size - 128);
    let three = "x = u8[1500000000] parameter(0)\ny = u8[1500000000] parameter(1)\nr = u8[1500000000] add(x, y)";
    for body in [&slice((1 << 32) + 128), &slice(1 << 31), three] {
        let folder = Folder::with(&[("k.hlo", &format!("ENTRY main {{\n{body}\n}}"))]);
        let refusal = folder.run(ROPT, "compile k.hlo --target hvx --emit asm").fails(1, "addresses have 32 bits");
        assert!(refusal.stderr.starts_with("k.hlo:1:1: error"), "{}", refusal.stderr);
    }
}

/// Reverses an array through one of that many bytes on the stack.
fn through_the_stack(bytes: usize) -> String {
    format!(
        "func.func @main(%x: memref<{bytes}xi8>) {{
           %copy = memref.alloca() : memref<{bytes}xi8>
           %five = arith.constant 5 : index
           affine.for %at = 0 to {bytes} {{
             %byte = affine.load %x[%at] : memref<{bytes}xi8>
             // With an affine index, the copy would become a tensor and leave the stack.
             %shuffled = arith.xori %at, %five : index
             memref.store %byte, %copy[%shuffled] : memref<{bytes}xi8>
           }}
           affine.for %at = 0 to {bytes} {{
             %byte = affine.load %copy[%at] : memref<{bytes}xi8>
             affine.store %byte, %x[%at] : memref<{bytes}xi8>
           }}
           return
         }}"
    )
}

/// A sum of bytes times weights that are known only at run time, each of which LLVM keeps as a spilled vector.
fn with_spills(weights: usize) -> String {
    let term = |n: usize| {
        format!(
            "w{n} = s32[1] slice(w), slice={{[{n}:{}]}}\n s{n} = s32[] reshape(w{n})\n b{n} = s32[8,512] broadcast(s{n})
             m{n} = s32[8,512] xor(t{n}, b{n})\n t{} = s32[8,512] add(m{n}, t0)\n",
            n + 1,
            n + 1
        )
    };
    let terms: String = (0..weights).map(term).collect();
    format!("ENTRY main {{\n t0 = s32[8,512] parameter(0)\n w = s32[{weights}] parameter(1)\n{terms}}}")
}

/// The driver under QEMU has a DSP thread's stack, above a page that cannot be touched.
#[test]
fn a_call_keeps_within_the_stack_that_its_header_states() {
    let cases = [
        ("k.mlir", through_the_stack(1000), false),
        ("k.mlir", through_the_stack(40_000), true),
        ("k.hlo", with_spills(200), false),
    ];
    for (name, source, is_deep) in cases {
        let folder = Folder::with(&[(name, &source)]);
        folder.run(ROPT, &format!("run {name} --target hvx --check")).succeeds();
        if is_deep {
            // Several entry points then share the static stack.
            folder.run(ROPT, &format!("run {name} --target hvx --weights 0 --check")).succeeds();
        }
        let assembly =
            folder.run(ROPT, &format!("compile {name} --target hvx --emit asm --header k.h")).succeeds().stdout;
        assert!(String::from_utf8(folder.read("k.h")).unwrap().contains("#define ROPT_MAIN_STACK_BYTES 12288\n"));
        assert_eq!(assembly.contains("framelimit"), is_deep, "{name}");
    }
}

#[test]
fn recursion_has_no_bound_on_its_stack_and_is_refused() {
    let source = "func.func private @again(%n: i32) -> i32 {
      %m = func.call @again(%n) : (i32) -> i32
      %sum = arith.addi %m, %n : i32
      return %sum : i32
    }
    func.func @main(%n: i32) -> i32 {
      %m = func.call @again(%n) : (i32) -> i32
      return %m : i32
    }";
    Folder::with(&[("k.mlir", source)]).run(ROPT, "compile k.mlir --target hvx --emit obj").fails(1, "with recursion");
}
