//! `ropt-opt` stands in for `mlir-opt`: the same command gives the same bytes and the same exit status.

use ropt::ir::Registry;

use crate::support::{Folder, ROPT_OPT, llvm_tool};

const PIECES: &str =
    "func.func @a() { return }\n// -----\nfunc.func @b() { return %x : i32 }\n// -----\nfunc.func @c() { return }\n";
const ANNOUNCED: &str = "func.func @a() -> i32 {
  // expected-error @below {{use of undeclared SSA value}}
  return %x : i32
}
// -----
func.func @b(%x: i64) -> i32 {
  return %x : i64 // expected-error-re {{type of return operand {{[0-9]+}} ('i64')}}
}
// -----
func.func @c() { return } // expected-note {{see existing symbol}}
// expected-error@+1 {{redefinition}}
func.func @c() { return }
// -----
func.func @fine() { return }
";
const IRDL: &str =
    "irdl.dialect @toy { irdl.operation @id { %t = irdl.is i32 irdl.operands(x: %t) irdl.results(y: %t) } }";

fn folder() -> Folder {
    Folder::with(&[
        ("in.mlir", include_str!("mixed.mlir")),
        ("pieces.mlir", PIECES),
        ("announced.mlir", ANNOUNCED),
        ("unmet.mlir", "// expected-warning {{never}}\n"),
        ("empty.mlir", ""),
        ("toy.irdl", IRDL),
        ("toy.mlir", "func.func @f(%x: i32) { %y = \"toy.id\"(%x) : (i32) -> i32\n return }"),
    ])
}

fn compare(folder: &Folder, arguments: &str, status: i32) {
    let (ours, theirs) = (folder.run(ROPT_OPT, arguments), folder.run(&llvm_tool("mlir-opt"), arguments));
    assert_eq!(
        (ours.status, theirs.status),
        (Some(status), Some(status)),
        "{arguments}\n{}{}",
        ours.stderr,
        theirs.stderr
    );
    assert_eq!(ours.stdout, theirs.stdout, "{arguments}");
}

#[test]
fn pipelines_give_the_same_output() {
    let folder = folder();
    for passes in [
        "",
        "cse",
        "canonicalize",
        "canonicalize{ top-down=false  max-iterations=1 }, cse",
        "inline,symbol-dce",
        "inline{default-pipeline=cse}",
        "func.func(cse)",
        "any(canonicalize)",
        "builtin.module(func.func(canonicalize))",
        " func.func( loop-invariant-code-motion ,\n cse ) , sccp ",
        "func.func(affine-loop-tile{tile-sizes=8,4})",
        "func.func(affine-loop-tile{tile-sizes={16,2}},affine-loop-unroll{unroll-factor=2})",
        "func.func(affine-super-vectorize{virtual-vector-size=8})",
        "func.func(affine-parallelize),lower-affine",
        "lower-affine,convert-scf-to-cf",
        "arith-expand,int-range-optimizations",
        "linalg-generalize-named-ops,convert-elementwise-to-linalg,linalg-fuse-elementwise-ops",
        "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries},convert-linalg-to-affine-loops",
        "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries},buffer-deallocation-pipeline",
        "convert-math-to-libm",
        "linalg-generalize-named-ops,convert-arith-to-llvm{index-bitwidth=32}",
        "symbol-privatize{exclude=scalars,loops},symbol-dce",
        "composite-fixed-point-pass{name=\"tidy\" pipeline=\"any(canonicalize,cse)\"}",
        "strip-debuginfo",
    ] {
        compare(&folder, &format!("in.mlir '--pass-pipeline=builtin.module({passes})'"), 0);
    }
}

#[test]
fn bad_pipelines_fail_alike() {
    let folder = folder();
    for passes in [
        "no-such-pass",
        "cse{what=1}",
        "canonicalize{max-iterations=many}",
        "func.func(cse",
        "affine-loop-tile",
        "one-shot-bufferize",
    ] {
        compare(&folder, &format!("in.mlir '--pass-pipeline=builtin.module({passes})'"), 1);
    }
}

#[test]
fn flags_give_the_same_output() {
    let folder = folder();
    for (arguments, status) in [
        ("in.mlir", 0),
        ("- --cse < in.mlir", 0),
        ("-canonicalize -symbol-dce in.mlir", 0),
        ("in.mlir --affine-loop-tile='tile-size=8 separate' --lower-affine", 0),
        ("in.mlir --mlir-print-op-generic", 0),
        ("in.mlir --inline --mlir-print-debuginfo", 0),
        ("in.mlir --cse --emit-bytecode", 0),
        ("empty.mlir", 0),
        ("missing.mlir", 1),
        ("pieces.mlir --split-input-file", 1),
        ("announced.mlir --split-input-file --verify-diagnostics", 0),
        ("pieces.mlir --split-input-file --verify-diagnostics", 1),
        ("unmet.mlir --verify-diagnostics", 1),
        ("toy.mlir", 1),
        ("toy.mlir --allow-unregistered-dialect", 0),
        ("toy.mlir --irdl-file=toy.irdl", 0),
    ] {
        compare(&folder, arguments, status);
    }
    folder.run(&llvm_tool("mlir-opt"), "in.mlir --emit-bytecode -o in.mlirbc").succeeds();
    compare(&folder, "in.mlirbc --canonicalize", 0);
}

#[test]
fn the_lists_of_upstream_names_are_true() {
    let (folder, compiler) = (Folder::with(&[]), ropt::Compiler::new().unwrap());
    let help = folder.run(&llvm_tool("mlir-opt"), "--help").stdout;
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let is_linked =
        |name: &&str| compiler.pipeline(name).err().is_none_or(|error| !error.to_string().contains("unknown pass"));
    let mut linked: Vec<&str> = flags.filter(is_linked).collect();
    linked.sort_unstable();
    assert_eq!(linked, Registry::upstream_passes().collect::<Vec<_>>());

    let shown = folder.run(&llvm_tool("mlir-opt"), "--show-dialects").stdout;
    let dialects = shown.trim().rsplit(' ').next().unwrap().split(',').filter(|name| !name.starts_with("test"));
    assert!(dialects.eq(Registry::upstream_dialects()));
}
