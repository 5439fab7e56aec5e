//! Rewrite rules that users write.

use ropt::egraph::{Rewriter, Rule, pattern_rules, rule};
use ropt::testing::check_rule;
use ropt::{Array, Compiler};

use crate::declared::lab;
use crate::support::{TARGETS, assert_contains, options, transform, whole_numbers};

fn compiler_with(rule: &Rule) -> Compiler {
    let mut registry = ropt::registry();
    rule.clone().add_to(&mut registry);
    Compiler::with_registry(registry).unwrap()
}

#[test]
fn a_faulty_rule_is_refused_when_it_is_defined() {
    for (from, to, expected) in [
        ("(linalg.matmull ?a ?b)", "?a", "did you mean 'linalg.matmul'?"),
        ("(arith.addf ?x)", "?x", "takes 2 arguments, but has 1"),
        ("(arith.negf ?x)", "?y", "?y is not in the first pattern"),
        ("?x", "(arith.negf (arith.negf ?x))", "the first pattern needs an op and a variable"),
        ("(arith.addi (arith.negf ?x) ?y)", "?y", "would be both an integer and a float"),
        ("(arith.muli ?x 0.5)", "?x", "integer"),
        ("(linalg.matmul (linalg.matvec ?a ?b) ?c)", "?c", "rank"),
        ("(arith.addf ?x", "?x", ""),
    ] {
        let found = Rule::new("r", from, to).err().unwrap_or_else(|| panic!("{from} is accepted")).to_string();
        assert!(found.starts_with("error: in rule 'r': ") && found.contains(expected), "{from}: {found}");
    }
}

#[test]
fn a_rewriters_rule_is_checked_against_the_declarations() {
    let compiler = lab::compiler();
    for (from, expected) in [
        ("(lab.joinn ?x ?x)", "did you mean 'lab.join'?"),
        ("(lab.join ?x)", "takes 2 operands and 0 attributes, but has 1"),
        ("(arith.addff ?x ?x)", "did you mean 'arith.addf'?"),
        ("(arith.addf ?x)", "takes 2 "),
    ] {
        let checked = rule("r", from, "?x").and_then(|rule| Rewriter::new([rule]).check(compiler.context()));
        assert_contains(&checked.unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_number_in_a_rewriters_rule_matches_in_any_type() {
    let source = "func.func @f(%x: f32) -> f32 { %two = arith.constant 2.0 : f32
        %y = arith.mulf %x, %two : f32  return %y : f32 }";
    let mut module = Compiler::new().unwrap().parse("t.mlir", source).unwrap();
    let double = rule("double", "(arith.mulf ?x (arith.constant 2.0))", "(arith.addf ?x ?x)").unwrap();
    module.edit(|root| Rewriter::new([double]).run(root)).unwrap();
    assert_contains(&module.to_string(), "arith.addf %arg0, %arg0");
}

#[test]
fn a_rewriter_without_rules_changes_nothing() {
    let source = "func.func @f(%x: f32, %i: i32) -> (f32, f32, i32, !lab.pair<f32>) {
        %a = arith.addf %x, %x fastmath<fast> : f32
        %b = arith.addf %x, %x : f32
        %c = arith.addi %i, %i overflow<nsw> : i32
        %d = lab.join %a, %b {undeclared} : f32, f32
        return %a, %b, %c, %d : f32, f32, i32, !lab.pair<f32> }";
    let mut module = lab::compiler().parse("t.mlir", source).unwrap();
    let before = module.to_string();
    module.edit(|root| Rewriter::new([]).run(root)).unwrap();
    assert_eq!(module.to_string(), before);
}

#[test]
fn the_built_in_patterns_hold_on_edge_values() {
    assert!(pattern_rules().len() > 5);
    pattern_rules().iter().for_each(|rule| check_rule(rule).unwrap());
}

#[test]
fn one_call_finds_a_wrong_rule() {
    for (from, to) in [
        ("(arith.subf ?x ?x)", "0.0"),
        ("(arith.divsi (arith.muli ?x 2) 2)", "?x"),
        ("(arith.addf (arith.addf ?x ?y) ?z)", "(arith.addf ?x (arith.addf ?y ?z))"),
        ("(linalg.transpose (linalg.matmul ?a ?b))", "(linalg.matmul (linalg.transpose ?a) (linalg.transpose ?b))"),
    ] {
        let found = check_rule(&Rule::new("r", from, to).unwrap()).err().unwrap_or_else(|| panic!("{from} passes"));
        assert_contains(&found.to_string(), "rule 'r' is wrong");
    }
}

/// Asserts that a program has one `op` fewer with the rule than without, and computes the same on every target.
fn assert_removes(rule: &Rule, source: &str, op: &str) {
    check_rule(rule).unwrap();
    let compilers = [Compiler::new().unwrap(), compiler_with(rule)];
    let optimized = |compiler| transform(compiler, source, "ropt-x86-target, ropt-prepare, ropt-optimize").unwrap();
    let [without, with] = compilers.each_ref().map(optimized);
    assert!(with.matches(op).count() < without.matches(op).count(), "{with}");
    let run = |compiler: &Compiler, flags: &str| {
        let mut compiled = compiler.compile(compiler.parse("t.mlir", source).unwrap(), &options(flags)).unwrap();
        let inputs: Vec<Array> =
            compiled.signature().inputs.iter().zip(0..).map(|(it, seed)| whole_numbers(it, seed)).collect();
        compiled.load().unwrap().run(&inputs).unwrap()[0].values().collect::<Vec<_>>()
    };
    let expected = run(&compilers[0], "x86 reference");
    TARGETS.into_iter().for_each(|flags| assert_eq!(run(&compilers[1], flags), expected, "on {flags}"));
}

#[test]
fn a_rule_joins_the_tensor_egraph() {
    let rule = Rule::new("cancel-signs", "(linalg.matmul (linalg.negf ?a) (linalg.negf ?b))", "(linalg.matmul ?a ?b)");
    let source = "ENTRY main {
        a = f32[9,20] parameter(0)  b = f32[20,33] parameter(1)
        c = f32[9,20] negate(a)  d = f32[20,33] negate(b)
        ROOT e = f32[9,33] dot(c, d), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
    assert_removes(&rule.unwrap(), &Compiler::new().unwrap().parse("t.hlo", source).unwrap().to_string(), "arith.negf");
}

#[test]
fn a_rule_joins_the_scalar_egraph_where_its_condition_holds() {
    let rule =
        Rule::new("and-plus-or", "(arith.addi (arith.andi ?x ?y) (arith.ori ?x ?y))", "(arith.addi ?x ?y)").unwrap();
    let source = "ENTRY main {
        x = s32[50] parameter(0)  y = s32[50] parameter(1)
        a = s32[50] and(x, y)  o = s32[50] or(x, y)
        ROOT z = s32[50] add(a, o) }";
    let source = Compiler::new().unwrap().parse("t.hlo", source).unwrap().to_string();
    assert_removes(&rule, &source, "arith.ori");
    let narrow = compiler_with(&rule.when(|found| found.element("?x").bits() < 32));
    assert_contains(&transform(&narrow, &source, "ropt-x86-target, ropt-prepare, ropt-optimize").unwrap(), "arith.ori");
}
