//! Open sizes keep their instructions, and stay inside their buffers.

use ropt::{Compiler, Output};

use crate::support::{assert_contains, check_at_sizes, options, parse_open};

/// Checks the results, and returns the assembly.
fn check(source: &str, symbols: &str, flags: &str, cases: &[&[i64]]) -> String {
    let compiler = Compiler::new().unwrap();
    let mut compiled = compiler.compile(parse_open(&compiler, source, symbols), &options(flags)).unwrap();
    let assembly = String::from_utf8(compiled.emit(Output::Assembly).unwrap()).unwrap();
    check_at_sizes(&compiled.load().unwrap(), source, cases);
    assembly
}

const FILTER: &str = r#"ENTRY main { x = u8["a","b+2"] parameter(0) wide = s32["a","b+2"] convert(x)
    left = s32["a","b"] slice(wide), slice={[0:"a"], [0:"b"]}
    centre = s32["a","b"] slice(wide), slice={[0:"a"], [1:"b+1"]}
    right = s32["a","b"] slice(wide), slice={[0:"a"], [2:"b+2"]}
    sides = s32["a","b"] add(left, right) twice = s32["a","b"] add(centre, centre)
    sum = s32["a","b"] add(sides, twice) ROOT y = s16["a","b"] convert(sum) }"#;

#[test]
fn a_filter_loads_no_register_past_an_open_input() {
    // An input of whole registers ends right at its guard page.
    let cases: &[&[i64]] = &[&[2, 0], &[4, 30], &[2, 62], &[64, 128], &[1, 1022]];
    assert_contains(&check(FILTER, "", "hvx", cases), "vtmpy(");
    check(FILTER, "", "hvx simulate", &cases[2..]);
}

#[test]
fn a_total_of_open_length_stays_in_one_register() {
    let source = r#"add { x = s32[] parameter(0) y = s32[] parameter(1) ROOT z = s32[] add(x, y) }
        ENTRY main { x = u8["a"] parameter(0) wide = s32["a"] convert(x) zero = s32[] constant(0)
        ROOT y = s32[] reduce(wide, zero), dimensions={0}, to_apply=add }"#;
    assert_contains(&check(source, "", "hvx", &[&[0], &[31], &[127], &[1025]]), "vrmpy(");
}
