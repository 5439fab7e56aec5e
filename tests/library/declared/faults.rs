//! A mistake in a declaration or a hook is an error, and never a crash.

use ropt::Compiler;
use ropt::dialects::dialect;
use ropt::ir::{Attr, Context, Folded, Pattern, Scalar};

use crate::support::{assert_contains, transform};

/// The error of loading a dialect.
macro_rules! refusal {
    ($name:literal; $($items:tt)*) => {{
        dialect! { static FAULTY = $name; $($items)* }
        Context::new().load_dialect(&FAULTY).unwrap_err().to_string()
    }};
}

#[test]
fn a_faulty_declaration_is_refused_when_it_is_loaded() {
    for (found, expected) in [
        (refusal!("quant"; op A = "a"();), "in the dialect 'quant': MLIR has a dialect of that name"),
        (refusal!("d"; op A = "a"(); op B = "a"();), "is declared twice"),
        (refusal!("d"; op A = "a"() pure: true, effects: [Write];), "cannot both be pure and have effects"),
        (refusal!("d"; op A = "a"(x) traits: [Constant];), "is a constant, and so needs"),
        (refusal!("d"; op A = "a"() -> () traits: [Symbol];), "needs the attribute 'sym_name'"),
        (refusal!("d"; op A = "a"(input) -> () syntax: "$inpt attr-dict";), "did you mean 'input'?"),
        (refusal!("d"; op A = "a"(input) -> () syntax: "$input attr-dict";), "it must have type($input) once"),
        (refusal!("d"; op A = "a"() -> () syntax: "`x`";), "it must have attr-dict once"),
    ] {
        assert_contains(&found, expected);
    }
}

dialect! {
    static BAD = "bad";

    op PanickingVerifier = "panicking_verifier"(x)
    verify: |_| panic!("oh no");

    op EditingFolder = "editing_folder"(x)
    fold: |op, _| {
        op.op().erase();
        None
    };

    op MistypedFolder = "mistyped_folder"(x)
    fold: |_, _| Some(Folded::Constant(Attr::Number(ropt::ir::Number::int(Scalar::I8, 1))));

    op EditingPattern = "editing_pattern"(x)
    canonicalize: || vec![Pattern::new("edit", |_, op| {
        op.parent()?.erase();
        None
    })];

    op InvalidPattern = "invalid_pattern"(x)
    canonicalize: || vec![Pattern::new("invalid", |b, op| Some(b.op("arith.addi").value(op.result().ty())))];

    op CyclicPattern = "cyclic_pattern"(x)
    canonicalize: || vec![Pattern::new("cyclic", |b, op| Some(b.op("math.absi").operands(&op.results()).value(Scalar::I32)))];
}

#[test]
fn a_faulty_hook_fails_the_pass_at_its_op() {
    let mut registry = ropt::registry();
    registry.dialect(&BAD);
    let compiler = Compiler::with_registry(registry).unwrap();
    for (op, expected) in [
        ("panicking_verifier", "a panic at 'bad.panicking_verifier': oh no"),
        ("editing_folder", "a verifier, folder or printer cannot change the IR"),
        ("mistyped_folder", "the folder must give, for each result of 'bad.mistyped_folder', a value of its type"),
        ("editing_pattern", "a canonicalisation pattern can change only the ops that it builds"),
        ("invalid_pattern", "the pattern 'invalid' built an invalid 'arith.addi'"),
        ("cyclic_pattern", "the pattern 'cyclic' built an invalid 'math.absi'"),
    ] {
        let source =
            format!("func.func @f(%x: i32) -> i32 {{\n%y = \"bad.{op}\"(%x) : (i32) -> i32\nreturn %y : i32 }}");
        let found = transform(&compiler, &source, "canonicalize").unwrap_err();
        assert!(found.starts_with("t.mlir:2:") && found.contains(expected), "{op}: {found}");
    }
}

#[test]
fn a_branch_out_of_its_region_is_invalid() {
    let mut module = super::lab::compiler().parse("t.mlir", super::lab::EVERYTHING).unwrap();
    let copied = module.edit(|root| {
        let jump = root.walk().into_iter().rfind(|op| op.name() == "lab.jump").unwrap();
        ropt::ir::Builder::at_end(root.body()).copy(jump);
        Ok(())
    });
    assert_contains(&copied.and_then(|()| module.verify()).unwrap_err().to_string(), "a block of another region");
}
