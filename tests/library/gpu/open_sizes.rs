//! Open sizes keep each template, and one kernel serves all sizes.

use itertools::Itertools;
use ropt::dialects::arith;
use ropt::ir::{Builder, Module};
use ropt::{Array, Compiled, Compiler, Kernel, Output};

use crate::support::{assert_contains, check_at_sizes, options, parse_open, set_float};

fn program(body: &str) -> String {
    format!(
        "add {{ x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = f32[] add(x, y) }}
         max {{ x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = f32[] maximum(x, y) }}
         ENTRY main {{ zero = f32[] constant(0) {body} }}"
    )
}

/// Compiles for the simulator, and calls `inspect` after each pass with its name.
fn simulated(source: &str, symbols: &str, gpu: &str, mut inspect: impl FnMut(&str, &mut Module)) -> Kernel {
    let (compiler, options) = (Compiler::new().unwrap(), options(&format!("{gpu} simulate")));
    let mut module = parse_open(&compiler, source, symbols);
    for step in compiler.pipeline_for(&options).unwrap().steps() {
        step.run(&mut module).unwrap();
        inspect(step.name(), &mut module);
    }
    Compiled::new(module, compiler.backend(&options).unwrap()).unwrap().load().unwrap()
}

/// Checks the kinds of the kernels and their results. Returns the IR after `ropt-offload`.
#[track_caller]
fn check(body: &str, symbols: &str, gpu: &str, kinds: &[&str], cases: &[&[i64]]) -> String {
    let (source, mut offloaded) = (program(body), String::new());
    let kernel = simulated(&source, symbols, gpu, |pass, module| match pass {
        "ropt-map-kernels" => {
            let text = module.to_string();
            assert_eq!(
                text.split("kind = \"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect_vec(),
                kinds
            );
        }
        "ropt-offload" => offloaded = module.to_string(),
        _ => {}
    });
    check_at_sizes(&kernel, &source, cases);
    offloaded
}

const BIAS: &str = r#"x = f32["a","4*b"] parameter(0) bias = f32["4*b"] parameter(1)
    wide = f32["a","4*b"] broadcast(bias), dimensions={1} ROOT y = f32["a","4*b"] add(x, wide)"#;

const NORMALIZE: &str = r#"x = f32["a","b"] parameter(0)
    m = f32["a"] reduce(x, zero), dimensions={1}, to_apply=max wide_m = f32["a","b"] broadcast(m), dimensions={0}
    d = f32["a","b"] subtract(x, wide_m)
    s = f32["a"] reduce(d, zero), dimensions={1}, to_apply=add wide_s = f32["a","b"] broadcast(s), dimensions={0}
    ROOT y = f32["a","b"] multiply(d, wide_s)"#;

const MATMUL: &str = r#"x = f16["a","b"] parameter(0) w = f16["b","c"] parameter(1) z = f32["a","c"] parameter(2)
    p = f32["a","c"] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} ROOT y = f32["a","c"] maximum(p, z)"#;

#[test]
fn a_known_divisor_gives_vectors_and_a_range_gives_narrow_indices() {
    let ir = check(BIAS, "a[..1000], b[..1000]", "nvptx", &["map"], &[&[0, 3], &[3, 0], &[37, 9]]);
    assert_contains(&ir, "vector<4xf32>");
    assert!(!ir.lines().any(|line| line.contains("arith.muli") && line.ends_with("i64")), "{ir}");
}

#[test]
fn the_stages_of_an_open_row_share_a_kernel() {
    check(NORMALIZE, "", "amdgpu:gfx942", &["rows"], &[&[2, 0], &[3, 1], &[2, 1500]]);
    let ir = check(NORMALIZE, "b[..256~200]", "nvptx", &["rows"], &[&[5, 0], &[9, 130]]);
    assert_eq!(ir.matches("scf.for").count(), 1, "only the host has a loop:\n{ir}");
}

#[test]
fn an_open_matmul_uses_the_matrix_unit() {
    let ir = check(MATMUL, "", "nvptx", &["product"], &[&[33, 0, 5], &[1, 1, 1], &[40, 70, 33]]);
    assert_contains(&ir, "ropt_gpu.multiply_fragments");
}

#[test]
fn open_transposes_and_stencils_go_through_shared_memory() {
    let body = r#"x = f32["a","b"] parameter(0) ROOT y = f32["b","a"] transpose(x), dimensions={1,0}"#;
    check(body, "", "amdgpu", &["transpose"], &[&[1, 70], &[33, 65]]);
    let body = r#"x = f32["a","b"] parameter(0)
        h = f32["a","b"] reduce-window(x, zero), window={size=1x5 pad=0_0x2_2}, to_apply=max
        ROOT v = f32["a","b"] reduce-window(h, zero), window={size=3x1 pad=1_1x0_0}, to_apply=add"#;
    check(body, "a[~2000], b[~2000]", "nvptx", &["stencil"], &[&[1, 1], &[140, 70]]);
}

#[test]
fn the_parts_of_a_long_reduction_grow_with_its_length() {
    let body = r#"x = f32["a"] parameter(0) ROOT y = f32[] reduce(x, zero), dimensions={0}, to_apply=add"#;
    check(body, "a[~1000000]", "nvptx", &["rows", "rows"], &[&[0], &[7], &[40_001]]);
}

#[test]
fn a_sum_far_longer_than_is_typical_stays_accurate() {
    let body = r#"x = f32["a"] parameter(0) ROOT y = f32[] reduce(x, zero), dimensions={0}, to_apply=add"#;
    let kernel = simulated(&program(body), "a[~1]", "nvptx", |_, _| {});
    let mut tenths = Array::random(&"f32[20000]".parse().unwrap(), 0).unwrap();
    let element = tenths.shape().element;
    tenths.bytes_mut().chunks_mut(4).for_each(|bytes| set_float(bytes, element, 0.1));
    // Added one by one, they give 1999.66.
    let sum = kernel.run(&[tenths]).unwrap()[0].values().next().unwrap();
    assert!((sum - 2000.0).abs() < 0.02, "{sum}");
}

#[test]
fn copies_of_open_size_stay_parallel() {
    let body = r#"x = f32["a",3] parameter(0) u = f32["b",3] parameter(1) i = s32[] parameter(2)
        both = f32["a+b",3] concatenate(x, u), dimensions={0}
        ROOT y = f32["a+b",3] dynamic-update-slice(both, x, i, i)"#;
    let (source, mut ir) = (program(body), String::new());
    let kernel = simulated(&source, "", "nvptx", |pass, module| {
        ir.extend((pass == "ropt-offload").then(|| module.to_string()));
    });
    check_at_sizes(&kernel, &source, &[&[0, 2], &[100, 0], &[90, 7]]);
    let kernels = ir.split("func.func").next().unwrap();
    assert!(kernels.contains("gpu.func") && !kernels.contains("scf.for") && !kernels.contains("scf.parallel"), "{ir}");
}

#[test]
fn a_grid_past_the_limit_takes_several_launches() {
    // The true limit is 2^32 threads, so the host code is given one of two blocks.
    const LIMIT: i64 = u32::MAX as i64 / 256;
    let (source, mut edits) = (program(BIAS), 0);
    let kernel = simulated(&source, "", "amdgpu", |pass, module| {
        let lower = |root: ropt::ir::Op| {
            for op in root.find("arith.constant").into_iter().filter(|_| pass == "ropt-generate-kernels") {
                if let Some(below @ 0..=1) = arith::constant_number(op.result()).map(|it| LIMIT - it.signed()) {
                    op.replace(&[arith::index(Builder::before(op), 2 - below)]);
                    edits += 1;
                }
            }
            Ok(())
        };
        module.edit(lower).unwrap();
    });
    assert!(edits > 0);
    check_at_sizes(&kernel, &source, &[&[50, 25]]);
}

#[test]
fn open_kernels_compile_for_each_vendor() {
    let compiler = Compiler::new().unwrap();
    for (body, gpu) in [(MATMUL, "amdgpu"), (NORMALIZE, "nvptx")] {
        let compiled = compiler.compile(parse_open(&compiler, &program(body), ""), &options(gpu));
        assert!(!compiled.unwrap().emit(Output::SharedLibrary).unwrap().is_empty());
    }
}
