//! Compiled kernels, called from other programs.

use std::fs;

use crate::shell::Shell;

/// Runs the commands of docs/calling.md that compile the example, and then those under `heading`.
fn follow_the_manual(shell: &Shell, heading: &str) {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/calling.md")).unwrap();
    let commands = |text: &str| text.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.to_owned();
    shell.run(r#"cp "$REPOSITORY"/examples/calling/* ."#);
    shell.run(&commands(&page));
    assert_eq!(shell.run(&commands(page.split_once(heading).unwrap().1)), "1 2 6 0\n4 5 15 0\n");
}

#[test]
fn c_calls_a_kernel() {
    follow_the_manual(&Shell::with_files(&[]), "## From C\n");
}

#[test]
fn rust_calls_a_kernel() {
    follow_the_manual(&Shell::with_files(&[]), "## From Rust\n");
}

#[test]
fn python_calls_a_kernel() {
    let shell = Shell::with_files(&[]);
    if shell.has("python3 -c 'import numpy'") {
        follow_the_manual(&shell, "## From Python\n");
    }
}

const TYPES: &str = "ENTRY main {
  a = pred[] parameter(0)
  b = bf16[2,0] parameter(1)
  c = s64[3,5] parameter(2)
  d = f64[3,5] convert(c)
  ROOT results = (f64[3,5], pred[]) tuple(d, a)
}";

#[test]
fn a_header_describes_each_array_in_c_and_cpp() {
    let check = r#"#include "types.h"
        #include "types.h"
        #include <assert.h>
        static_assert(ROPT_MAIN_INPUTS == 3 && ROPT_MAIN_OUTPUTS == 2, "counts");
        static_assert(ROPT_MAIN_INPUT0_RANK == 0 && ROPT_MAIN_INPUT0_BYTES == 1, "scalar");
        static_assert(ROPT_MAIN_INPUT1_ELEMENTS == 0 && sizeof(ropt_main_input1_t) == 2, "empty");
        static_assert(ROPT_MAIN_INPUT2_DIM1 == 5 && ROPT_MAIN_INPUT2_BYTES == 120, "matrix");
        static_assert((ropt_main_input2_t)-1 < 0 && sizeof(ropt_main_output0_t) == 8, "types");"#;
    let shell = Shell::with_files(&[("types.hlo", TYPES), ("check.c", check)]);
    shell.run("ropt compile types.hlo --header");
    shell.run("for language in c c++; do cc -x $language -Wall -Wextra -Wpedantic -Werror -fsyntax-only check.c; done");
}

#[test]
fn a_header_never_replaces_the_code() {
    let shell = Shell::with_files(&[("types.hlo", TYPES)]);
    let message = shell.run("ropt compile types.hlo --emit so -o k.h --header 2>&1 && exit 1; test ! -e k.h");
    assert_eq!(message, "k.h: error: this output would overwrite another output\n");
}

/// Every element needs the sum of all, so the kernel has a workspace as large as its input.
fn stress(length: usize, threads: u32, calls: u32) {
    let kernel = format!(
        "add {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT sum = f32[] add(a, b)\n}}
        ENTRY main {{
          x = f32[{length}] parameter(0)
          zero = f32[] constant(0)
          e = f32[{length}] exponential(x)
          sum = f32[] reduce(e, zero), dimensions={{0}}, to_apply=add
          sums = f32[{length}] broadcast(sum), dimensions={{}}
          ROOT y = f32[{length}] divide(e, sums)
        }}"
    );
    let shell = Shell::with_files(&[("kernel.hlo", &kernel), ("stress.c", include_str!("stress.c"))]);
    shell.run(&format!("ropt compile kernel.hlo --threads {threads} --emit so --header"));
    let imports = shell.run("nm --dynamic --undefined-only kernel.so");
    assert!(imports.contains("aligned_alloc") && imports.contains("pthread_create") == (threads > 1), "{imports}");
    let report = shell.run(&format!("cc -O1 -pthread stress.c ./kernel.so -o stress; ./stress {calls}"));
    assert_eq!(report, format!("{calls} calls, 0 wrong, no leak\n"));
}

#[test]
fn a_million_calls_from_eight_threads_are_right_and_leak_nothing() {
    stress(4200, 1, 1_000_000);
}

#[test]
fn calls_that_each_use_threads_may_overlap() {
    stress(200_000, 3, 400);
}

#[test]
fn c_binds_weights_and_updates_state_at_open_sizes() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/calling.md")).unwrap();
    let section = page.split_once("## All three together\n").unwrap().1;
    let block = |kind: &str| section.split_once(kind).unwrap().1.split_once("```").unwrap().0;
    let shell = Shell::with_files(&[]);
    shell.run(r#"cp "$REPOSITORY"/examples/calling/* ."#);
    assert_eq!(shell.run(block("```sh\n")), block("```text\n"));
}
