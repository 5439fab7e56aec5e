//! What `ropt-opt` has beyond `mlir-opt`.

use crate::support::{Folder, ROPT, ROPT_OPT, repository};

const SQUARE: &str = "ENTRY main {\n  x = f32[5,9] parameter(0)\n  ROOT y = f32[5,9] multiply(x, x)\n}\n";

fn examples() -> Vec<String> {
    let files = std::fs::read_dir(repository("examples/kernels")).unwrap();
    // The sources in C and OpenCL C are for clang.
    let files = files
        .map(|entry| entry.unwrap().path())
        .filter(|path| !matches!(path.extension(), Some(it) if it == "c" || it == "cl"));
    let paths: Vec<String> = files.map(|path| format!("'{}'", path.display())).collect();
    assert!(paths.len() >= 4);
    paths
}

#[test]
fn check_each_executes_every_level_of_every_example() {
    for example in examples() {
        let stderr = Folder::with(&[])
            .run(ROPT_OPT, &format!("{example} --ropt-x86 --check-each -o out.mlir"))
            .succeeds()
            .stderr;
        assert!(stderr.ends_with(" passes checked, 0 skipped\n"), "{example}: {stderr}");
    }
}

#[test]
fn one_pass_at_a_time_through_text_gives_the_same_ir() {
    let folder = Folder::with(&[("empty.mlir", "")]);
    let flags = "--ropt-x86='cpu=znver4 threads=4'";
    let compiler = ropt::Compiler::new().unwrap();
    let dumped = folder.run(ROPT_OPT, &format!("empty.mlir {flags} --dump-pass-pipeline")).stderr;
    let pipeline = compiler.pipeline(dumped.lines().next().unwrap()).unwrap();
    for example in examples() {
        folder.run(ROPT_OPT, &format!("{example} -o step.mlir")).succeeds();
        for step in pipeline.steps() {
            folder.run(ROPT_OPT, &format!("step.mlir -o step.mlir '--pass-pipeline={step}'")).succeeds();
        }
        let at_once = folder.run(ROPT_OPT, &format!("{example} {flags}")).succeeds().stdout;
        assert!(at_once.as_bytes() == folder.read("step.mlir"), "{example} differs");
    }
}

#[test]
fn a_misspelt_name_gets_a_caret_and_the_nearest_one() {
    let folder = Folder::with(&[("k.hlo", SQUARE)]);
    let run = |pipeline: &str| folder.run(ROPT_OPT, &format!("k.hlo '--pass-pipeline={pipeline}'"));
    run("builtin.module(cse,canonicalise)").fails(
        1,
        "<pipeline>:1:20: error: unknown pass 'canonicalise'; did you mean 'canonicalize'?\nbuiltin.module(cse,canonicalise)\n                   ^",
    );
    run("ropt-tlie").fails(1, "did you mean 'ropt-tile'?");
    run("ropt-tile{size=4}").fails(1, "1:11: error: 'ropt-tile' has no option 'size'; did you mean 'sizes'?");
    run("canonicalize{topdown=1}")
        .fails(1, "1:14: error: 'canonicalize' has no option 'topdown'; did you mean 'top-down'?");
    run("ropt-tile{sizes=4,0}").fails(1, "'4,0' is no value for option 'sizes': expected a positive integer");
    run("affine-loop-tile").fails(1, "write func.func(affine-loop-tile)");
    folder.run(ROPT_OPT, "k.hlo --canonicalise").fails(2, "Did you mean '--canonicalize'?");
}

#[test]
fn instrumentation_reports_each_pass() {
    let folder = Folder::with(&[("k.hlo", SQUARE)]);
    let run = |flags: &str| {
        folder
            .run(ROPT_OPT, &format!("k.hlo --cse --linalg-specialize-generic-ops --ropt-select-entry {flags}"))
            .succeeds()
            .stderr
    };
    let headings = |flags: &str| {
        run(flags)
            .lines()
            .filter_map(|line| line.strip_prefix("// -----// IR Dump ")?.split(" //").next().map(str::to_owned))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        headings("--mlir-print-ir-before=cse --mlir-print-ir-after ropt-select-entry"),
        ["Before CSE (cse)", "After ropt-select-entry (ropt-select-entry)"]
    );
    assert_eq!(headings("--mlir-print-ir-before-all --mlir-print-ir-after-all").len(), 6);
    assert!(!headings("--mlir-print-ir-after-change").contains(&"After CSE (cse)".into()));
    assert!(run("--mlir-timing").contains("%)  ropt-select-entry\n"));
    assert!(run("--mlir-pass-statistics").contains("ropt-select-entry: 7 ops before, 13 after"));
}

#[test]
fn a_failing_pass_leaves_a_reproducer_and_keeps_the_output() {
    let folder = Folder::with(&[("k.hlo", SQUARE), ("out.mlir", "precious")]);
    folder.run(ROPT_OPT, "k.hlo --cse --reproducer=r.mlir").succeeds();
    assert!(!folder.path("r.mlir").exists());
    let failure = "there is no function @absent";
    folder
        .run(ROPT_OPT, "k.hlo --cse --ropt-select-entry=name=absent --reproducer=r.mlir -o out.mlir")
        .fails(1, failure);
    assert_eq!(folder.read("out.mlir"), b"precious");
    folder.run(ROPT_OPT, "r.mlir --run-reproducer").fails(1, failure);
}

#[test]
fn check_each_says_what_it_cannot_execute() {
    let folder = Folder::with(&[(
        "k.mlir",
        "func.func @main(%x: f32) -> f32 { %y = \"a.b\"(%x) : (f32) -> f32\n return %y : f32 }",
    )]);
    let outcome =
        folder.run(ROPT_OPT, "k.mlir --allow-unregistered-dialect --cse --check-each").fails(1, "could check nothing");
    assert!(
        outcome.stderr.contains("warning: the IR after 'cse' cannot be executed, and is not checked: 'a.b'"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn lists_have_own_and_upstream_names() {
    let folder = Folder::with(&[]);
    let passes = folder.run(ROPT_OPT, "--list-passes").succeeds().stdout;
    assert!(passes.contains("--ropt-tile ") && passes.contains("--canonicalize\n"));
    assert!(folder.run(ROPT_OPT, "--show-dialects").succeeds().stdout.contains(",rocdl,ropt,"));
}

#[test]
fn errors_show_their_line_with_a_caret() {
    let bad_hlo = SQUARE.replace("(x, x)", "(x, z)");
    let folder = Folder::with(&[("k.mlir", "func.func @f() {\n  return %x : i32\n}\n"), ("k.hlo", &bad_hlo)]);
    for (tool, command) in [(ROPT_OPT, ""), (ROPT, "run")] {
        folder.run(tool, &format!("{command} k.mlir")).fails(1, "\n  return %x : i32\n         ^\n");
        folder.run(tool, &format!("{command} k.hlo")).fails(1, &format!("multiply(x, z)\n{}^\n", " ".repeat(32)));
    }
}

#[test]
fn diagnostics_are_verified_in_pieces_of_hlo() {
    let bad = SQUARE.replace("(x, x)", "(x, z) // expected-error {{z}}");
    let folder = Folder::with(&[("k.hlo", &format!("{SQUARE}// -----\n{bad}"))]);
    assert!(
        folder.run(ROPT_OPT, "k.hlo --split-input-file --verify-diagnostics").succeeds().stdout.contains("arith.mulf")
    );
    folder.run(ROPT_OPT, "k.hlo --split-input-file").fails(1, "k.hlo:8:");
}

#[test]
fn a_crash_names_the_pass_and_leaves_a_reproducer() {
    // Upstream's vectoriser crashes on this loop nest.
    let triangle = "func.func @f(%m: memref<64x64xf32>) {
      affine.for %i = 0 to 64 { affine.for %k = 0 to 64 { affine.for %j = 0 to affine_map<(i) -> (i + 1)>(%i) {
        %x = affine.load %m[%i, %k] : memref<64x64xf32>
        affine.store %x, %m[%i, %j] : memref<64x64xf32>
      } } }
      return
    }";
    let folder = Folder::with(&[("k.mlir", triangle)]);
    let command = "k.mlir --affine-loop-tile=tile-size=32 --affine-super-vectorize=virtual-vector-size=16";
    let message =
        "k.mlir:1:1: error: pass 'affine-super-vectorize' crashed on 'func.func'\nnote: run again with --reproducer";
    let crash = folder.run(ROPT_OPT, command);
    assert!(crash.status.is_none() && crash.stderr.contains(message), "{crash:?}");
    let crash = folder.run(ROPT_OPT, &format!("{command} --reproducer=r.mlir"));
    assert!(crash.status.is_none() && crash.stderr.contains("reproducer generated at `r.mlir`"), "{crash:?}");
    assert!(folder.run(ROPT_OPT, "r.mlir --run-reproducer").stderr.contains("'affine-super-vectorize' crashed"));
}

#[test]
fn each_targets_output_can_be_compiled() {
    // Large enough that vectors pay for their code on every processor.
    let folder = Folder::with(&[("k.hlo", &SQUARE.replace("5,9", "50,90"))]);
    for (target, product) in [("x86", "mulps"), ("hvx", "mpy"), ("amdgpu", "mul_f32"), ("nvptx", "mul.")] {
        folder.run(ROPT_OPT, &format!("k.hlo --ropt-{target} -o lowered.mlir")).succeeds();
        let assembly =
            folder.run(ROPT, &format!("compile lowered.mlir --target {target} --emit asm -o -")).succeeds().stdout;
        assert!(assembly.contains(product), "{assembly}");
    }
}

#[test]
fn a_file_with_a_transform_script_runs() {
    let source = r#"module attributes {transform.with_named_sequence} {
      func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
        %y = linalg.mul ins(%x, %x : tensor<8x6xf32>, tensor<8x6xf32>) outs(%x : tensor<8x6xf32>) -> tensor<8x6xf32>
        return %y : tensor<8x6xf32>
      }
      transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
        %op = transform.structured.match ops{["linalg.mul"]} in %root : (!transform.any_op) -> !transform.any_op
        %tiled, %loop = transform.structured.tile_using_for %op tile_sizes [4]
            : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
        transform.yield
      }
    }"#;
    let folder = Folder::with(&[("k.mlir", source)]);
    let checked = folder.run(ROPT_OPT, "k.mlir --transform-interpreter --check-each -o tiled.mlir").succeeds();
    assert!(checked.stderr.ends_with(" 0 skipped\n"), "{checked:?}");
    assert!(String::from_utf8(folder.read("tiled.mlir")).unwrap().contains("scf.for"));
    folder.save("x.npy", &[8, 6], &[3f32; 48]);
    for file in ["k.mlir", "tiled.mlir"] {
        folder.run(ROPT, &format!("run {file} --input x.npy --output y.npy")).succeeds();
        assert_eq!(folder.load::<f32>("y.npy"), [9.0; 48]);
    }
}
