//! An op with a reference expansion runs on every target.

use ropt::Array;

use super::lab;
use crate::support::{TARGETS, options};

/// Pairs go through calls.
const PROGRAM: &str = "
func.func private @step(%p: !lab.pair<i32>) -> !lab.pair<i32> {
  %a, %b = lab.split %p : !lab.pair<i32>
  %c = lab.int.sum %a(%b) : i32
  %q = lab.join %b, %c : i32, i32
  return %q : !lab.pair<i32>
}
func.func @main(%x: tensor<70xi32>) -> tensor<70xi32> {
  %y = linalg.map ins(%x : tensor<70xi32>) outs(%x : tensor<70xi32>) (%e: i32, %unused: i32) {
    %one = lab.literal 1 : i32
    %p = lab.join %e, %one : i32, i32
    %q = func.call @step(%p) : (!lab.pair<i32>) -> !lab.pair<i32>
    %r = func.call @step(%q) : (!lab.pair<i32>) -> !lab.pair<i32>
    %a, %b = lab.split %r : !lab.pair<i32>
    %s = lab.int.sum %a(%b, %e) times 3 : i32
    linalg.yield %s : i32
  }
  return %y : tensor<70xi32>
}";

#[test]
fn declared_ops_and_types_run_on_every_target() {
    let (compiler, x) = (lab::compiler(), (-30..40).collect::<Vec<i32>>());
    let expected: Vec<i32> = x.iter().map(|e| ((e + 1) + (e + 2) + e) * 3).collect();
    for flags in TARGETS.into_iter().chain(["x86 reference"]) {
        let mut compiled = compiler.compile(compiler.parse("t.mlir", PROGRAM).unwrap(), &options(flags)).unwrap();
        let outputs = compiled.load().unwrap().run(&[Array::from_slice(&[70], &x).unwrap()]).unwrap();
        assert_eq!(outputs[0].as_slice::<i32>().unwrap(), expected, "on {flags}");
    }
}

#[test]
fn an_op_without_an_expansion_is_refused_at_its_place() {
    let compiler = lab::compiler();
    let source = "func.func @main() -> tensor<i32> {\n%x = lab.opaque : tensor<i32>\nreturn %x : tensor<i32> }";
    for flags in TARGETS {
        let error = compiler.compile(compiler.parse("t.mlir", source).unwrap(), &options(flags)).err().unwrap();
        let error = error.to_string();
        assert!(error.starts_with("t.mlir:2:") && error.contains("lab.opaque"), "on {flags}: {error}");
    }
}
