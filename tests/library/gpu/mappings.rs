//! Each template, under every mapping that the IR may name, against the reference.

use itertools::Itertools;
use ropt::ir::{Attr, Module};
use ropt::{Array, Compiled, Compiler};

use super::GPUS;
use crate::support::{TIME_LIMIT, first_difference, options, whole_numbers};

const COMBINERS: &str = "
    add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
    max { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
    add64 { a = s64[] parameter(0) b = s64[] parameter(1) ROOT c = s64[] add(a, b) }
    min8 { a = s8[] parameter(0) b = s8[] parameter(1) ROOT c = s8[] minimum(a, b) }";

/// Compiles with the first mapping changed by `edit`. Also gives the kind of each kernel.
fn compile(
    compiler: &Compiler,
    mut module: Module,
    gpu: &str,
    edit: &[(String, i64)],
) -> (Vec<String>, ropt::Result<Compiled>) {
    let (options, mut kinds) = (options(&format!("{gpu} simulate")), Vec::new());
    let mut run = || {
        for step in compiler.pipeline_for(&options)?.steps() {
            step.run(&mut module)?;
            if step.name() != "ropt-map-kernels" {
                continue;
            }
            module.edit(|root| {
                for op in root.walk() {
                    let Some(Attr::Dict(mut entries)) = op.attr("ropt.mapping") else { continue };
                    for (name, number) in edit.iter().filter(|_| kinds.is_empty()) {
                        entries.iter_mut().find(|(key, _)| key == name).unwrap().1 = (*number).into();
                    }
                    op.set_attr("ropt.mapping", Attr::Dict(entries));
                    kinds.push(op.attr("ropt.mapping").unwrap().get("kind").unwrap().as_str().unwrap().to_owned());
                }
                Ok(())
            })?;
        }
        Compiled::new(module.clone(), compiler.backend(&options)?)
    };
    let compiled = run();
    (kinds, compiled)
}

/// `knob` is a number in the first kernel's mapping. The error for an impossible value lists the others to try.
fn check(body: &str, kernels: &[&str], knob: &str) {
    let compiler = Compiler::new().unwrap();
    let module =
        compiler.parse("test.hlo", format!("{COMBINERS}\nENTRY main {{ zero = f32[] constant(0) {body} }}")).unwrap();
    let reference = compiler.compile(module.clone(), &options("x86 reference")).unwrap().load().unwrap();
    let inputs: Vec<Array> =
        reference.signature().inputs.iter().zip(0..).map(|(shape, seed)| whole_numbers(shape, seed)).collect();
    let expected = reference.run(&inputs).unwrap();

    for (number, gpu) in GPUS.into_iter().enumerate() {
        let (kinds, refused) = compile(&compiler, module.clone(), gpu, &[(knob.into(), 3000)]);
        assert_eq!(kinds, kernels, "{gpu}");
        let message = refused.err().expect("no mapping has such a number").to_string();
        let choices = message.lines().next().unwrap().split_once("choose from ").unwrap().1.split("; ");
        let choices =
            choices.filter_map(|choice| choice.strip_prefix(kernels[0])?.strip_prefix(" with ")).collect_vec();
        // Each GPU takes its own choice, and a third of the others.
        for choice in choices[..1].iter().chain(choices[1..].iter().skip(number).step_by(GPUS.len())) {
            let edit = choice.split(", ").map(|pair| pair.split_once(" = ").unwrap());
            let edit = edit.map(|(name, number)| (name.to_owned(), number.parse().unwrap())).collect_vec();
            let kernel = compile(&compiler, module.clone(), gpu, &edit).1.unwrap().load().unwrap();
            let got =
                kernel.run_guarded(&inputs, TIME_LIMIT).unwrap_or_else(|error| panic!("{gpu}, {choice}: {error}"));
            for (got, expected) in got.iter().zip(&expected) {
                assert_eq!(first_difference(got, expected, true), None, "{gpu}, {choice}");
            }
        }
    }
}

fn sum(from: &str, to: &str, dims: &str) -> String {
    format!("x = f32[{from}] parameter(0) ROOT y = f32[{to}] reduce(x, zero), dimensions={{{dims}}}, to_apply=add")
}

#[test]
fn rows_of_any_length_are_reduced_by_teams_of_any_size() {
    check(&sum("5,1100", "5", "1"), &["rows"], "team");
    check(&sum("67,33", "67", "1"), &["rows"], "team");
    check(&sum("3,5,200", "5", "0,2"), &["rows"], "team");
}

#[test]
fn columns_are_reduced_across_warps() {
    check(&sum("300,132", "132", "0"), &["columns"], "team");
    check(&sum("2,250,9", "2,9", "1"), &["columns"], "team");
}

#[test]
fn a_few_columns_are_reduced_like_a_row() {
    check(&sum("2,252,3", "2,3", "1"), &["rows"], "team");
    check(&sum("20011,5", "5", "0"), &["rows", "map"], "team");
}

#[test]
fn long_reductions_take_two_stages() {
    check(&sum("50021", "", "0"), &["rows", "map"], "team");
    check(&sum("4,2,30000", "2", "0,2"), &["rows", "map"], "team");
    check(&sum("1031,8", "8", "0"), &["columns", "map"], "team");
}

#[test]
fn wide_and_narrow_values_are_shuffled() {
    let reduce = |ty: &str, combiner: &str| {
        format!(
            "x = {ty}[3,320] parameter(0) i = {ty}[] parameter(1) ROOT y = {ty}[3] reduce(x, i), dimensions={{1}}, to_apply={combiner}"
        )
    };
    check(&reduce("s64", "add64"), &["rows"], "team");
    check(&reduce("s8", "min8"), &["rows"], "team");
}

#[test]
fn sibling_reductions_share_a_kernel() {
    let body = "x = f32[6,500] parameter(0)
        s = f32[6] reduce(x, zero), dimensions={1}, to_apply=add
        m = f32[6] reduce(x, zero), dimensions={1}, to_apply=max
        ROOT t = (f32[6], f32[6]) tuple(s, m)";
    check(body, &["rows"], "team");
}

#[test]
fn the_stages_of_a_row_share_a_kernel() {
    let body = "x = f32[7,260] parameter(0)
        m = f32[7] reduce(x, zero), dimensions={1}, to_apply=max
        wide_m = f32[7,260] broadcast(m), dimensions={0}
        d = f32[7,260] subtract(x, wide_m)
        e = f32[7,260] multiply(d, d)
        s = f32[7] reduce(e, zero), dimensions={1}, to_apply=add
        wide_s = f32[7,260] broadcast(s), dimensions={0}
        ROOT y = f32[7,260] divide(e, wide_s)";
    check(body, &["rows"], "team");
}

#[test]
fn a_reduction_that_other_rows_need_has_its_own_kernel() {
    let body = "x = f32[40,40] parameter(0)
        s = f32[40] reduce(x, zero), dimensions={1}, to_apply=add
        wide = f32[40,40] broadcast(s), dimensions={1}
        ROOT y = f32[40,40] add(x, wide)";
    check(body, &["rows", "map"], "team");
}

#[test]
fn transposes_go_through_shared_memory() {
    for (ty, from, to) in [("f32", "2,70,45", "2,45,70"), ("u8", "2,64,96", "2,96,64"), ("f64", "1,33,20", "1,20,33")] {
        let body = format!(
            "x = {ty}[{from}] parameter(0) z = {ty}[{to}] parameter(1)
             t = {ty}[{to}] transpose(x), dimensions={{0,2,1}} ROOT y = {ty}[{to}] add(t, z)"
        );
        check(&body, &["transpose"], "tiles");
    }
}

#[test]
fn the_stages_of_a_stencil_share_a_kernel() {
    for (shape, unit, border) in
        [("330,900", "", ""), ("70,131", "", ""), ("50,90,3", "x1", "x0_0"), ("40,70,4", "x1", "x0_0")]
    {
        let body = format!(
            "x = f32[{shape}] parameter(0)
             h = f32[{shape}] reduce-window(x, zero), window={{size=1x5{unit} pad=0_0x2_2{border}}}, to_apply=max
             v = f32[{shape}] reduce-window(h, zero), window={{size=4x1{unit} pad=1_2x0_0{border}}}, to_apply=add
             ROOT y = f32[{shape}] subtract(x, v)"
        );
        check(&body, &["stencil"], "run");
    }
}

#[test]
fn a_stage_under_a_single_row_is_not_read_by_the_tiles_of_its_padding() {
    let body = "x = f32[1,128] parameter(0)
        h = f32[1,128] reduce-window(x, zero), window={size=1x5 pad=0_0x2_2}, to_apply=max
        v = f32[1,128] reduce-window(h, zero), window={size=1x5 pad=0_0x2_2}, to_apply=add
        ROOT y = f32[200,128] pad(v, zero), padding=0_199x0_0";
    check(body, &["map", "stencil"], "width");
}

fn product(ty: &str, [left, right, result]: [&str; 3], dims: &str) -> String {
    format!(
        "a = {ty}[{left}] parameter(0) b = {ty}[{right}] parameter(1) c = {ty}[{result}] parameter(2)
         p = {ty}[{result}] dot(a, b), {dims} ROOT y = {ty}[{result}] maximum(p, c)"
    )
}

#[test]
fn products_take_their_epilogue() {
    let plain = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    check(&product("f32", ["70,37", "37,132", "70,132"], plain), &["product"], "height");
    check(&product("s8", ["33,40", "40,20", "33,20"], plain), &["product"], "height");
    check(
        &product("f64", ["20,30", "20,17", "30,17"], "lhs_contracting_dims={0}, rhs_contracting_dims={0}"),
        &["product"],
        "height",
    );
}

#[test]
fn matrix_units_take_factors_in_either_layout() {
    check(
        &product("f16", ["72,104", "104,136", "72,136"], "lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
        &["product"],
        "height",
    );
    let batched = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={2}";
    check(&product("bf16", ["2,45,40", "2,33,45", "2,40,33"], batched), &["product"], "height");
}

#[test]
fn a_long_product_with_few_results_is_split() {
    check(
        &product("f32", ["16,2048", "2048,16", "16,16"], "lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
        &["product", "map"],
        "height",
    );
}

#[test]
fn convolutions_are_products() {
    for ty in ["f32", "f16"] {
        let body = format!(
            "x = {ty}[2,9,11,8] parameter(0) w = {ty}[3,3,8,24] parameter(1)
             ROOT y = {ty}[2,5,11,24] convolution(x, w), window={{size=3x3 stride=2x1 pad=1_1x1_1}}, dim_labels=b01f_01io->b01f"
        );
        check(&body, &["product"], "height");
    }
}
