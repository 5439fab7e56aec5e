//! The example of a target from outside the crate.

#[path = "../../examples/neon/backend.rs"]
mod backend;
#[path = "../../examples/neon/emulator.rs"]
mod emulator;
#[path = "../../examples/neon/select.rs"]
mod select;

use ropt::{Compiler, Options, Output};

fn compiler() -> Compiler {
    let mut compiler = Compiler::new().unwrap();
    compiler.add_backend(&backend::Neon).unwrap();
    compiler
}

/// Checks that a product of matrices, and then `last`, uses the instruction and matches the reference.
fn check(operand: &str, result: &str, last: &str, instruction: &str) {
    let source = format!(
        "ENTRY main {{
           x = {operand}[19,67] parameter(0)
           y = {operand}[67,35] parameter(1)
           p = {result}[19,35] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
           ROOT r = {result}[19,35] {last}(p)
         }}"
    );
    let (compiler, mut options) = (compiler(), Options::default());
    options.target = "neon".parse().unwrap();
    let compile = |options| compiler.compile(compiler.parse("k.hlo", &source).unwrap(), options).unwrap();
    let mut compiled = compile(&options);
    let assembly = String::from_utf8(compiled.emit(Output::Assembly).unwrap()).unwrap();
    assert!(assembly.contains(&format!("\t{instruction}\tv")), "{assembly}");

    let inputs = compiled.signature().random_inputs(1).unwrap();
    let [got, expected] =
        [compiled, compile(&options.for_reference())].map(|mut kernel| kernel.load().unwrap().run(&inputs).unwrap());
    assert_eq!(got[0].mismatch(&expected[0]).map(|mismatch| mismatch.to_string()), None);
}

#[test]
fn floats_use_fused_multiplies_and_the_math_library() {
    check("f32", "f32", "sine", "fmla");
}

#[test]
fn small_integers_use_the_selection_table() {
    check("s16", "s32", "negate", "addp");
}

#[test]
fn the_doctor_can_try_it() {
    for (ability, outcome) in compiler().diagnose(&backend::Neon) {
        assert_eq!(outcome, Ok(()), "{ability:?}");
    }
}
