//! Upstream's passes see what a declaration says.

use super::lab;
use crate::support::{assert_contains, transform};

/// The lines of a function's body after a pipeline.
fn body_after(pipeline: &str, body: &str) -> String {
    let source = format!("func.func @f(%x: i32, %m: memref<4xi32>) -> i32 {{ {body} }}");
    let text = transform(&lab::compiler(), &source, pipeline).unwrap();
    let lines: Vec<&str> = text.trim_end().lines().map(str::trim).collect();
    lines[2..lines.len() - 2].join("\n")
}

#[test]
fn cse_merges_pure_ops_and_reads_with_no_write_between() {
    let twice = |op: &str, between: &str| {
        let body = format!("%a = {op}  {between}  %b = {op}  %c = arith.muli %a, %b : i32  return %c : i32");
        body_after("cse", &body).matches(op.split(' ').next().unwrap()).count()
    };
    let peek = "lab.peek %m : memref<4xi32> -> i32";
    assert_eq!(twice("lab.int.sum %x(%x) : i32", ""), 1);
    assert_eq!(twice(peek, ""), 1);
    assert_eq!(twice(peek, "lab.poke %m : memref<4xi32>"), 2);
    assert_eq!(twice("lab.opaque : i32", ""), 2);
}

#[test]
fn canonicalize_removes_unused_ops_unless_they_or_their_regions_write() {
    let unused = |op: &str| body_after("canonicalize", &format!("%a = {op}  return %x : i32")).lines().count() > 1;
    assert!(!unused("lab.peek %m : memref<4xi32> -> i32"));
    assert!(!unused("lab.cases : i32 { lab.give %x : i32 }"));
    assert!(unused("lab.cases : i32 { lab.poke %m : memref<4xi32>  lab.give %x : i32 }"));
    assert!(unused("lab.opaque : i32"));
}

#[test]
fn folders_and_patterns_run_and_constants_become_the_dialects_own() {
    let constants = "%a = arith.constant 2 : i32  %b = lab.literal 5 : i32
        %c = lab.int.sum %a(%b, %b) times 2 : i32  return %c : i32";
    for pipeline in ["canonicalize", "sccp, cse"] {
        assert_eq!(body_after(pipeline, constants), "%0 = lab.literal 24 : i32\nreturn %0 : i32");
    }
    assert_eq!(body_after("canonicalize", "%a = lab.int.sum %x() : i32  return %a : i32"), "return %arg0 : i32");
    let nested = "%a = lab.int.sum %x(%x) : i32  %b = lab.int.sum %a(%x) times 2 : i32  return %b : i32";
    assert_contains(&body_after("canonicalize", nested), "%0 = lab.int.sum %arg0(%arg0, %arg0) times 2 : i32\nreturn");
    let upstream = "%a = lab.literal 5 : i32  %b = arith.addi %a, %a : i32  return %b : i32";
    assert_contains(&body_after("canonicalize", upstream), "arith.constant 10 : i32");
}

#[test]
fn pure_ops_leave_loops() {
    let body = "%zero = arith.constant 0 : i32  %one = arith.constant 1 : i32
        %r = scf.for %i = %zero to %x step %one iter_args(%s = %x) -> i32 : i32 {
          %a = lab.int.sum %x(%x) : i32
          %b = lab.peek %m : memref<4xi32> -> i32
          %c = arith.addi %a, %b : i32
          scf.yield %c : i32
        }
        return %r : i32";
    let text = body_after("loop-invariant-code-motion", body);
    assert!(["lab.int.sum", "scf.for", "lab.peek"].map(|op| text.find(op).unwrap()).is_sorted(), "{text}");
}

#[test]
fn constants_pass_through_declared_branches() {
    let body = "%a = lab.literal 5 : i32  lab.jump ^next(%a : i32)
        ^next(%b: i32):  %c = arith.addi %b, %b : i32  return %c : i32";
    assert_contains(&body_after("sccp", body), "arith.constant 10 : i32");
}

#[test]
fn declared_ops_are_inlined_and_keep_the_symbols_that_they_name() {
    let source = "func.func private @named() { return }
        func.func private @inner(%x: i32) -> i32 { lab.mention @named  %y = lab.int.sum %x(%x) : i32  return %y : i32 }
        func.func @outer(%x: i32) -> i32 { %y = call @inner(%x) : (i32) -> i32  return %y : i32 }";
    let text = transform(&lab::compiler(), source, "inline, symbol-dce").unwrap();
    assert!(!text.contains("@inner") && text.contains("lab.int.sum") && text.contains("private @named"), "{text}");
}
