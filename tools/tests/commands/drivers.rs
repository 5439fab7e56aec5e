//! A GPU kernel's library, against a mock of each vendor's driver.

use crate::support::{Folder, Outcome, ROPT};

/// Two kernels, a workspace and a constant.
const KERNEL: &str = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[4,4] parameter(0)
  k = f32[4] constant({1, 2, 3, 4})
  zero = f32[] constant(0)
  sums = f32[4] reduce(x, zero), dimensions={1}, to_apply=add
  scaled = f32[4] multiply(sums, k)
  wide = f32[4,4] broadcast(scaled), dimensions={1}
  ROOT y = f32[4,4] add(x, wide)
}";

const CALLER: &str = r#"#include "kernel.h"
#include <stdio.h>
int main(void) {
  _Alignas(16) static float x[17], y[16];
  for (int call = 0; call < 3; call++) {
    puts("call");
    int status = ropt_main_device((const void *[]){x + call / 2}, (void *[]){y}, (void *)7);
    printf("%d: %s\n", status, status ? ropt_main_error() : "done");
  }
}"#;

fn with_mocks() -> Folder {
    let folder =
        Folder::with(&[("kernel.hlo", KERNEL), ("mock.c", include_str!("mock_driver.c")), ("caller.c", CALLER)]);
    folder.run("cc", "-shared -fPIC mock.c -o libcuda.so.1").succeeds();
    folder.write("libamdhip64.so", folder.read("libcuda.so.1"));
    folder
}

fn run(folder: &Folder, target: &str, failing: &str) -> Outcome {
    folder.run("env", &format!("LD_LIBRARY_PATH=. FAIL={failing} '{ROPT}' run kernel.hlo --target={target}"))
}

#[test]
fn a_call_on_device_memory_only_enqueues() {
    let folder = with_mocks();
    for target in ["nvptx", "amdgpu"] {
        folder.run(ROPT, &format!("compile kernel.hlo --target={target} --emit=so --header")).succeeds();
        folder.run("cc", "caller.c ./kernel.so -o caller").succeeds();
        let calls = folder.run("env", "LD_LIBRARY_PATH=. ./caller").succeeds().stdout;
        insta::assert_snapshot!(target, calls);
    }
}

#[test]
fn every_call_that_fails_is_named_and_frees_the_workspace() {
    let folder = with_mocks();
    for target in ["nvptx", "amdgpu"] {
        let calls = run(&folder, target, "nothing").succeeds().stdout;
        let mut names: Vec<&str> =
            calls.split_whitespace().filter(|word| word.starts_with("cu") || word.starts_with("hip")).collect();
        names.sort_unstable();
        names.dedup();
        assert!(names.len() >= 9, "{calls}");
        for name in names.into_iter().filter(|name| !name.contains("Free")) {
            let calls = run(&folder, target, name)
                .fails(1, &format!("{name} failed with error 100: as the test wished"))
                .stdout;
            assert_eq!(calls.contains("FreeAsync"), calls.contains("HtoD"), "{calls}");
        }
    }
}

#[test]
fn a_benchmark_copies_its_arrays_once() {
    let folder = with_mocks();
    let calls =
        folder.run("env", &format!("LD_LIBRARY_PATH=. '{ROPT}' bench kernel.hlo --target=nvptx")).succeeds().stdout;
    assert_eq!(calls.matches("cuMemcpyHtoDAsync_v2 64").count(), 1);
    assert!(calls.matches("cuLaunchKernel").count() > 4 && calls.contains(" microseconds\n"));
}

#[test]
fn a_driver_that_is_broken_or_too_old_is_an_error() {
    let folder = with_mocks();
    folder.run("cc", "-shared -fPIC -DcuCtxGetId=absent mock.c -o libcuda.so.1").succeeds();
    run(&folder, "nvptx", "").fails(1, "the driver is too old: it lacks cuCtxGetId");
    folder.write("libcuda.so.1", "");
    run(&folder, "nvptx", "").fails(1, "there is no CUDA driver");
}
