//! Compiling kernel by kernel: threads, the cache, and needing no other program.

use crate::shell::Shell;

/// Layers of the given widths, each of which has a matmul. Equal widths give equal kernels.
fn layers(widths: &[usize]) -> String {
    let mut text = format!("ENTRY main {{\n x0 = f32[8,{}] parameter(0)\n", widths[0]);
    for (n, pair) in widths.windows(2).enumerate() {
        let (shape, next) = (format!("f32[8,{}]", pair[1]), n + 1);
        text += &format!(
            "w{n} = f32[{},{}] parameter({next})
             d{n} = {shape} dot(x{n}, w{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
             x{next} = {shape} tanh(d{n})\n",
            pair[0], pair[1]
        );
    }
    let outputs = (1..widths.len()).map(|n| format!("x{n}")).collect::<Vec<_>>().join(", ");
    let shapes = widths[1..].iter().map(|width| format!("f32[8,{width}]")).collect::<Vec<_>>().join(", ");
    text + &format!("ROOT all = ({shapes}) tuple({outputs})\n}}")
}

fn shell() -> Shell {
    Shell::with_files(&[("a.hlo", &layers(&[19, 300, 23, 77])), ("b.hlo", &layers(&[5, 19, 300, 23, 77]))])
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
        "{SETUP} build b.hlo; alone=$(entries); ropt cache --clear; test $(entries) = 0
         build a.hlo; first=$(entries); build b.hlo -o shared.so
         test $(entries) -lt $((first + alone)); cmp b.so shared.so
         before=$(entries); build a.hlo --target x86:x86-64-v2; test $(entries) -gt $before
         before=$(entries); build a.hlo --strict-math; test $(entries) -gt $before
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
    let sort = "less { a = f32[] parameter(0) b = f32[] parameter(1) c = pred[] compare(a, b), direction=LT }
        ENTRY main { x = f32[100000] parameter(0) y = f32[100000] exponential(x) z = f32[100000] sort(y), dimensions={0}, to_apply=less }";
    Shell::with_files(&[("k.hlo", sort)]).run(
        r#"export ROPT_CACHE_DIR=$PWD/cache
           for flags in '--emit so --threads 2' '--emit so --target nvptx' '--emit obj --target hvx'; do
             for run in cold warm; do ropt compile k.hlo $flags --remarks -o $run --header $run.h 2> $run.remarks; done
             cmp cold warm; cmp cold.h warm.h; cmp cold.remarks warm.remarks; cat cold.remarks >> all
           done
           grep -q remark all
           ropt run k.hlo --target hvx --check"#,
    );
}
