//! Compiling kernel by kernel: threads, the cache, and needing no other program.

use crate::shell::Shell;

/// A matmul for each width. None reads another's result, so each is a kernel.
fn matmuls(widths: &[usize]) -> String {
    let mut text = "ENTRY main {\n".to_owned();
    for (n, width) in widths.iter().enumerate() {
        text += &format!(
            "x{n} = f32[8,19] parameter({})
             w{n} = f32[19,{width}] parameter({})
             y{n} = f32[8,{width}] dot(x{n}, w{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n",
            2 * n,
            2 * n + 1
        );
    }
    let outputs = (0..widths.len()).map(|n| format!("y{n}")).collect::<Vec<_>>().join(", ");
    let shapes = widths.iter().map(|width| format!("f32[8,{width}]")).collect::<Vec<_>>().join(", ");
    text + &format!("ROOT all = ({shapes}) tuple({outputs})\n}}")
}

fn shell() -> Shell {
    Shell::with_files(&[("a.hlo", &matmuls(&[300, 23, 77])), ("b.hlo", &matmuls(&[5, 300, 23, 77]))])
}

const SETUP: &str = "export ROPT_CACHE_DIR=$PWD/cache
    entries() { find cache -type f | wc -l; }
    build() { ropt compile --threads 2 --emit so \"$@\"; }\n";

#[test]
fn the_library_is_the_same_on_one_core_and_from_the_cache() {
    shell().run(&format!(
        "{SETUP} build a.hlo --no-cache -o plain.so; test ! -e cache
         taskset -c $(taskset -cp $$ | grep -o '[0-9]*$') ropt compile --threads 2 --emit so a.hlo --no-cache -o one.so
         build a.hlo -o cold.so; build a.hlo -o warm.so
         test $(entries) -gt 1
         for other in one cold warm; do cmp plain.so $other.so; done"
    ));
}

#[test]
fn programs_share_kernels_and_targets_do_not() {
    shell().run(&format!(
        "{SETUP} build b.hlo; test $(entries) = 5; ropt cache --clear; test $(entries) = 0
         build a.hlo; test $(entries) = 4
         # One more kernel, and the library.
         build b.hlo -o shared.so; test $(entries) = 6; cmp b.so shared.so
         before=$(entries); build a.hlo --target x86:x86-64-v2; test $(entries) = $((before + 4))
         before=$(entries); build a.hlo --strict-math; test $(entries) = $((before + 4))
         ropt run b.hlo --threads 2 --check"
    ));
}

#[test]
fn a_damaged_entry_is_compiled_again() {
    shell().run(&format!(
        r#"{SETUP} build a.hlo -o good.so
           set -- $(find cache -type f); cp $1 first
           for damage in 'truncate -s 10' 'truncate -s -1' 'truncate -s 0' 'cp first' 'sed -i s/ELF/EMU/'; do
             for entry; do $damage $entry; done
             build a.hlo; cmp good.so a.so
           done
           cmp first $1"#
    ));
}

#[test]
fn processes_can_fill_and_clear_the_cache_at_once() {
    shell().run(&format!(
        "{SETUP} build a.hlo --no-cache -o good.so
         for n in 1 2 3 4; do build a.hlo -o $n.so & jobs[n]=$!; ropt cache --clear; done
         for n in 1 2 3 4; do wait ${{jobs[n]}}; cmp good.so $n.so; done"
    ));
}

#[test]
fn clearing_spares_the_users_files_and_a_cache_that_cannot_be_written_is_no_error() {
    let printed = shell().run(
        "ROPT_CACHE_DIR=. ropt compile a.hlo --emit so; ROPT_CACHE_DIR=. ropt cache --clear; ls a.hlo a.so
         ROPT_CACHE_DIR=a.hlo ropt compile b.hlo --emit so --remarks 2>&1",
    );
    assert!(printed.contains(": 0 entries") && printed.contains("kernels cannot be cached here"), "{printed}");
}

#[test]
fn nothing_else_is_needed_to_run_or_to_link() {
    let printed = shell().run(
        r#"ropt=$(command -v ropt); export PATH=
           "$ropt" run a.hlo --no-cache --check; "$ropt" run a.hlo --target nvptx --simulate --check
           "$ropt" compile a.hlo --emit so; "$ropt" compile a.hlo --emit so --target amdgpu"#,
    );
    assert_eq!(printed.matches("matches the reference").count(), 2, "{printed}");
}

#[test]
fn a_library_exports_only_its_interface() {
    let printed = shell().run("ropt compile a.hlo --threads 1 --emit so; nm -D --defined-only -j a.so");
    assert_eq!(printed, "ropt_main\n");
}

#[test]
fn a_cached_program_repeats_its_remarks_and_its_header_on_each_target() {
    let with_a_script = "module attributes {transform.with_named_sequence} {
          transform.named_sequence @__transform_main(%root: !transform.any_op) { transform.yield }
          func.func @main(%x: tensor<1000000xi32>) -> tensor<1000000xi32> {
            %y = arith.muli %x, %x : tensor<1000000xi32>
            return %y : tensor<1000000xi32>
          }
        }";
    Shell::with_files(&[("k.mlir", with_a_script)]).run(
        r#"export ROPT_CACHE_DIR=$PWD/cache
           for flags in '--emit so --threads 2' '--emit so --target nvptx' '--emit obj --target hvx'; do
             for run in cold warm; do ropt compile k.mlir $flags --remarks -o $run --header $run.h 2> $run.remarks; done
             cmp cold warm; cmp cold.h warm.h; cmp cold.remarks warm.remarks; grep -q remark warm.remarks
           done
           ropt run k.mlir --target hvx --check"#,
    );
}
