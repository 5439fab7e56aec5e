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
    int status = ropt_main_device((const void *[]){x + call / 2}, (void *[]){y}, (void *)(7L + call));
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
        assert!(calls.ends_with("\n0 leaks\n"), "{calls}");
        // What follows the last copy only cleans up, and its failure is no reason to withhold the results.
        let calls = calls.rsplit_once("StreamSynchronize").unwrap().0.rsplit_once('\n').unwrap().0;
        let mut names: Vec<&str> =
            calls.split_whitespace().filter(|word| word.starts_with("cu") || word.starts_with("hip")).collect();
        names.sort_unstable();
        names.dedup();
        assert!(names.len() >= 9, "{calls}");
        for name in names {
            let failure = format!("{name} failed with error 100: as the test wished");
            let calls = run(&folder, target, name).fails(1, &failure).stdout;
            assert!(calls.ends_with("\n0 leaks\n"), "{calls}");
        }
    }
}

#[test]
fn null_from_the_allocator_is_a_failure_whatever_it_reports() {
    run(&with_mocks(), "amdgpu", "null").fails(1, "hipMalloc gave no memory");
}

/// Loads and unloads the library, with calls of both kinds before and after a reset of the device.
const LIFE_CYCLE: &str = r#"#include <assert.h>
#include <dlfcn.h>
void mock_reset(void);
int mock_leaks(void);
int main(void) {
  _Alignas(16) static float x[16], y[16];
  for (int round = 0; round < 4; round++) {
    void *library = dlopen("./kernel.so", RTLD_NOW), *inputs[] = {x}, *outputs[] = {y};
    int (*on_host)(void **, void **) = dlsym(library, "ropt_main");
    int (*on_device)(void **, void **, void *) = dlsym(library, "ropt_main_device");
    assert(!on_host(inputs, outputs) && !on_device(inputs, outputs, 0));
    int held = mock_leaks();
    if (round & 1) mock_reset();
    assert(!on_host(inputs, outputs) && !on_device(inputs, outputs, 0) && mock_leaks() == held);
    if (round & 2) mock_reset();
    dlclose(library);
    assert(mock_leaks() == 0);
  }
}"#;

#[test]
fn a_library_survives_a_reset_and_frees_all_when_it_is_closed() {
    let folder = with_mocks();
    folder.write("life.c", LIFE_CYCLE);
    for (target, driver) in [("nvptx", "libcuda.so.1"), ("amdgpu", "libamdhip64.so")] {
        folder.run(ROPT, &format!("compile kernel.hlo --target={target} --emit=so")).succeeds();
        folder.run("cc", &format!("life.c -L. -l:{driver} -ldl -o life")).succeeds();
        folder.run("env", "LD_LIBRARY_PATH=. ./life").succeeds();
    }
}

#[test]
fn a_failed_check_ends_the_call_and_frees_its_memory() {
    let folder = with_mocks();
    let lookup = "func.func @main(%x: tensor<4xf32>, %at: index) -> f32 {
      %y = tensor.extract %x[%at] : tensor<4xf32>
      return %y : f32
    }";
    folder.write("lookup.mlir", lookup);
    let command = format!("LD_LIBRARY_PATH=. '{ROPT}' run lookup.mlir --target=nvptx");
    let calls = folder.run("env", &command).fails(1, "lookup.mlir:2:12: error: a check failed").stdout;
    assert!(!calls.contains("Launch") && calls.ends_with("\n0 leaks\n"), "{calls}");
}

#[test]
fn amd_code_objects_are_of_a_version_that_every_rocm_6_loads() {
    let folder = with_mocks();
    for gpu in ["gfx1100", "gfx942"] {
        folder.run(ROPT, &format!("compile kernel.hlo --target=amdgpu:{gpu} --emit=obj -o k.hsaco")).succeeds();
        // The ELF header's ABI version is the code object's, less 2.
        assert_eq!(folder.read("k.hsaco")[8], 5 - 2);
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

const UPDATE: &str = "ENTRY main {
  cache = f32[64,4] parameter(0)
  row = f32[1,4] parameter(1)
  at = s32[] parameter(2)
  zero = s32[] constant(0)
  square = f32[1,4] multiply(row, row)
  ROOT updated = f32[64,4] dynamic-update-slice(cache, square, at, zero)
}";

/// Calls on a plain stream unless it is given an argument, and then on the one that is being captured.
const CAPTURER: &str = r#"#include "kernel.h"
#include <stdio.h>
int main(int count, char **arguments) {
  _Alignas(16) static float x[256], y[256];
  const void *inputs[] = {x, x, x};
  if (count == 1) ropt_main_device(inputs, (void *[]){y}, (void *)7L);
  puts("capture");
  if (ropt_main_device(inputs, (void *[]){y}, (void *)99L)) puts(ropt_main_error());
}"#;

#[test]
fn launches_can_be_captured_in_a_graph() {
    let folder = with_mocks();
    folder.write("capture.c", CAPTURER);
    let capture = |source: &str, target: &str, arguments: &str| {
        folder.write("kernel.hlo", source);
        folder.run(ROPT, &format!("compile kernel.hlo --target={target} --emit=so --header")).succeeds();
        folder.run("cc", "capture.c ./kernel.so -o capture").succeeds();
        let calls = folder.run("env", &format!("LD_LIBRARY_PATH=. ./capture {arguments}")).succeeds().stdout;
        assert!(calls.ends_with("\n0 leaks\n"), "{calls}");
        calls.split_once("capture\n").unwrap().1.to_owned()
    };
    for target in ["nvptx", "amdgpu"] {
        for source in [KERNEL, UPDATE] {
            let calls = capture(source, target, "");
            assert!(calls.contains("Kernel") && !calls.contains("cannot") && !calls.contains("DtoH"), "{calls}");
        }
        assert!(capture(KERNEL, target, "cold").contains("make one call before the capture"));
    }
}
