//! Programs that the fuzzer once failed on.

use ropt::Compiler;

use crate::support::{check_at_sizes, options, parse_open};

const COMBINERS: &str = "add { x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = f32[] add(x, y) }
    argmax { x = f32[] parameter(0) i = s32[] parameter(1) y = f32[] parameter(2) j = s32[] parameter(3)
        p = pred[] compare(y, x), direction=GT z = f32[] select(p, y, x) k = s32[] select(p, j, i)
        ROOT t = (f32[], s32[]) tuple(z, k) }";

#[track_caller]
fn check(body: &str, symbols: &str, flags: &str, cases: &[&[i64]]) {
    let (compiler, source) = (Compiler::new().unwrap(), format!("{COMBINERS} ENTRY main {{ {body} }}"));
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

#[test]
fn a_split_sum_whose_length_is_a_quotient_keeps_its_remainder() {
    let body = r#"x = f32["a"] parameter(0) init = f32[] parameter(1)
        even = f32["(a+1)/2"] slice(x), slice={[0:"a":2]} ROOT y = f32[] reduce(even, init), dimensions={0}, to_apply=add"#;
    check(body, "", "x86 threads=3", &[&[31], &[300_001]]);
}

#[test]
fn an_epilogue_may_have_fewer_results_than_its_reduction() {
    let body = "x = f32[47] parameter(0) limit = s32[] parameter(1) places = s32[47] iota(), iota_dimension=0
        least = f32[] constant(0) first = s32[] constant(0)
        both = (f32[], s32[]) reduce(x, places, least, first), dimensions={0}, to_apply=argmax
        place = s32[] get-tuple-element(both), index=1 ROOT y = s32[] minimum(limit, place)";
    check(body, "", "x86:x86-64 threads=1", &[&[]]);
}

#[test]
fn a_sum_over_several_open_dimensions_is_blocked_only_twice() {
    let body = r#"x = f32["a","b","c",40] parameter(0) init = f32[] parameter(1)
        ROOT y = f32[40] reduce(x, init), dimensions={0,1,2}, to_apply=add"#;
    check(body, "", "x86 threads=3", &[&[2, 0, 5], &[3, 30, 300]]);
}

#[test]
fn a_slice_of_a_reshape_may_have_its_start_inside_a_division() {
    let body = "x = s32[16,32] parameter(0) start = s32[] parameter(1) flat = s32[512] reshape(x)
        ROOT y = s32[444] dynamic-slice(flat, start), dynamic_slice_sizes={444}";
    for flags in ["hvx", "x86", "nvptx simulate"] {
        check(body, "", flags, &[&[]]);
    }
}

#[test]
fn scratch_whose_size_depends_on_the_start_of_a_slice_needs_no_heap() {
    let body = "x = bf16[4] parameter(0) start = s32[] parameter(1) fill = bf16[] constant(4)
        p = bf16[5] pad(x, fill), padding=1_0 left = bf16[4] slice(p), slice={[0:4]} right = bf16[4] slice(p), slice={[1:5]}
        sums = bf16[4] add(left, right) q = bf16[6] pad(sums, fill), padding=2_0
        part = bf16[5] dynamic-slice(q, start), dynamic_slice_sizes={5} ROOT y = bf16[5,33] broadcast(part), dimensions={0}";
    check(body, "", "hvx", &[&[]]);
}
