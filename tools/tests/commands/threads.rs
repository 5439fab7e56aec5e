//! The thread pool in a kernel's library, as hosts use and abuse it.

use crate::shell::Shell;

const SQUARE: &str = "ENTRY main {
  x = f32[256,256] parameter(0)
  ROOT y = f32[256,256] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}";

/// A named processor is tuned for four threads, however many this machine has.
fn with_host() -> Shell {
    let shell = Shell::with_files(&[("kernel.hlo", SQUARE), ("host.c", include_str!("host.c"))]);
    shell.run("ropt compile kernel.hlo --target x86:x86-64 --emit so; cc -pthread host.c -ldl -o host");
    shell
}

#[test]
fn the_pool_survives_what_a_host_does() {
    let shell = with_host();
    for (scenario, report) in [
        ("calls", "3 threads\n"),
        ("fork", "3 threads\n"),
        ("dlclose", "3 threads\n"),
        ("flush", "3 threads\n"),
        ("memory", "1 threads\n"),
        ("parallel_for", "3 tasks, 3 threads\n"),
    ] {
        assert_eq!(shell.run(&format!("ulimit -s 8192; OMP_NUM_THREADS=3 ./host {scenario}")), report, "{scenario}");
    }
}

#[test]
fn the_number_of_threads_follows_affinity_and_omp_num_threads() {
    let shell = with_host();
    let first_core = r"$(sed -n 's/Cpus_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)";
    assert_eq!(shell.run(&format!("env -u OMP_NUM_THREADS taskset -c {first_core} ./host calls")), "1 threads\n");
    assert_eq!(shell.run("OMP_NUM_THREADS=1 ./host calls"), "1 threads\n");
    assert_eq!(shell.run("OMP_NUM_THREADS=4,2 ./host calls"), "4 threads\n");
    assert_eq!(shell.run("OMP_NUM_THREADS=junk ./host calls"), shell.run("env -u OMP_NUM_THREADS ./host calls"));
}

fn with_pool_test(compiler: &str) -> Shell {
    let shell = Shell::with_files(&[("test.c", include_str!("pool.c"))]);
    shell.run(&format!(r#"{compiler} -O1 -g -pthread -I "$REPOSITORY/lowering/src/cpu/runtime" test.c -o test"#));
    shell
}

#[test]
fn thread_sanitizer_finds_no_race() {
    let shell = with_pool_test(&format!("{} -fsanitize=thread", crate::support::llvm_tool("clang")));
    assert_eq!(shell.run("TSAN_OPTIONS=halt_on_error=1 ./test"), "7 helpers\n");
}

#[test]
fn the_least_quota_of_any_enclosing_control_group_counts() {
    let shell = with_pool_test("cc");
    shell.run(
        "mkdir -p 2/a/b/c 1/cpu/a
         echo '900000 100000' > 2/cpu.max; echo '250000 100000' > 2/a/cpu.max; echo 'max 100000' > 2/a/b/cpu.max
         echo 50000 > 1/cpu/a/cpu.cfs_quota_us; echo -1 > 1/cpu/cpu.cfs_quota_us
         echo 100000 | tee 1/cpu/a/cpu.cfs_period_us > 1/cpu/cpu.cfs_period_us",
    );
    for (memberships, groups, cores) in [
        (r"0::/a/b/c", 2, 3),
        (r"0::/", 2, 9),
        (r"0::/outside/this/container", 2, 9),
        (r"3:cpuset:/\n2:cpu,cpuacct:/a", 1, 1),
        (r"3:cpuset:/a\n2:cpu,cpuacct:/\njunk", 1, 1024),
    ] {
        let report = shell.run(&format!("printf '{memberships}\\n' > memberships; ./test memberships {groups}"));
        assert_eq!(report, format!("{cores}\n"), "{memberships}");
    }
}

#[test]
fn objects_assembly_and_llvm_ir_each_carry_a_pool_of_their_own() {
    let caller = r#"#include "a.h"
        #include "b.h"
        #include "c.h"
        static float x[256 * 256] = {3}, y[256 * 256];
        int main(void) {
          const void *in_x[] = {x}, *in_y[] = {y};
          void *out_x[] = {x}, *out_y[] = {y};
          b_set_parallel_for(0, 0, 0);
          return a(in_x, out_y) || b(in_y, out_x) || c(in_x, out_y) || y[0] != 6561;
        }"#;
    let shell = Shell::with_files(&[("kernel.hlo", SQUARE), ("caller.c", caller)]);
    shell.run(&format!(
        "for output in a.o:obj b.s:asm c.ll:llvm; do
           ropt compile kernel.hlo --threads 3 --name ${{output%.*}} --emit ${{output#*:}} -o ${{output%:*}} --header
         done
         {} -march=native -pthread caller.c a.o b.s c.ll -o caller; ./caller",
        crate::support::llvm_tool("clang")
    ));
}

#[test]
fn an_older_processor_gets_a_status_and_no_illegal_instruction() {
    let caller = r#"#include <stdio.h>
        #include "kernel.h"
        static float x[256 * 256], y[256 * 256];
        int main(void) {
          for (int call = 0; call < 2; call++) printf("%d", ropt_main((const void *[]){x}, (void *[]){y}));
        }"#;
    let shell = Shell::with_files(&[("kernel.hlo", SQUARE), ("caller.c", caller)]);
    // QEMU has no AVX-512.
    let expected =
        [("x86-64", "00 00 00 "), ("nehalem", "44 00 00 "), ("haswell", "44 44 00 "), ("znver4", "44 44 44 ")];
    for (target, statuses) in expected {
        let script = format!(
            "ropt compile kernel.hlo --target x86:{target} --emit so --header; cc caller.c ./kernel.so -o caller
             for cpu in core2duo Nehalem Haswell; do qemu-x86_64 -cpu $cpu ./caller; echo -n ' '; done"
        );
        assert_eq!(shell.run(&script), statuses, "{target}");
    }
}

#[test]
fn no_function_that_a_library_calls_can_name_its_kernel() {
    let shell = with_host();
    shell.run("for target in nvptx 'amdgpu --simulate'; do ropt compile kernel.hlo --target $target --emit so -o \"$target.so\"; done");
    let imports = shell.run(r"nm -D --undefined-only *.so | sed -n 's/^ *U \([a-z][^@]*\).*/\1/p' | sort -u");
    assert!(imports.contains("sched_yield") && imports.contains("dlopen"), "{imports}");
    shell.run(r"echo 'ENTRY e { ROOT x = f32[] parameter(0) }' > tiny.hlo");
    let accepted = format!(
        "for name in {}; do if ropt compile tiny.hlo --emit mlir --name $name &> /dev/null; then echo $name; fi; done",
        imports.replace('\n', " ")
    );
    assert_eq!(shell.run(&accepted), "");
}

#[test]
fn the_pool_takes_no_name_that_a_program_may_have() {
    let shell = Shell::with_files(&[("kernel.hlo", SQUARE)]);
    shell.run("ropt compile kernel.hlo --threads 3 --name work --emit obj -o work.o");
    let symbols = shell.run("nm --defined-only --just-symbols work.o");
    let identifiers: Vec<&str> =
        symbols.lines().filter(|name| !name.contains('.') && !name.starts_with("ropt_pool_")).collect();
    assert_eq!(identifiers, ["work", "work_set_parallel_for"]);
}
