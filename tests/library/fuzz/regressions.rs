//! Programs with open sizes that the fuzzer once failed on.

use ropt::Compiler;

use crate::support::{check_at_sizes, options, parse_open};

#[track_caller]
fn check(body: &str, symbols: &str, flags: &str, cases: &[&[i64]]) {
    let (compiler, source) = (Compiler::new().unwrap(), format!("ENTRY main {{ {body} }}"));
    let mut compiled = compiler.compile(parse_open(&compiler, &source, symbols), &options(flags)).unwrap();
    check_at_sizes(&compiled.load().unwrap(), &source, cases);
}

#[test]
fn a_dimension_is_split_into_two_open_ones_before_a_copy() {
    let body = r#"x = s32["a","b",3] parameter(0) y = s32["a*b",3] parameter(1) i = s32[] parameter(2)
        split = s32["a","b",3] reshape(y) both = s32["a","2*b",3] concatenate(x, split), dimensions={1}
        part = s32["a","b",2] dynamic-slice(split, i, i, i), dynamic_slice_sizes={"a","b",2}
        ROOT t = (s32["a","2*b",3], s32["a","b",2]) tuple(both, part)"#;
    for flags in ["x86", "nvptx simulate"] {
        check(body, "", flags, &[&[0, 2], &[5, 7]]);
    }
}
