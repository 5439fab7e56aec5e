//! Processors that this machine need not be: AArch64 under QEMU, and x86 with AMX or AVX-VNNI.

use ropt::Compiler;

use crate::support::{assembly, first_difference, load, options, run, transform, whole_numbers};

fn product([left, right, sum]: [&str; 3], [rows, depth, columns]: [i64; 3]) -> String {
    format!(
        "ENTRY main {{\n x = {left}[{rows},{depth}] parameter(0)\n y = {right}[{depth},{columns}] parameter(1)
         ROOT p = {sum}[{rows},{columns}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}\n}}"
    )
}

fn assert_matches_reference(source: &str, other: &str, flags: &str) {
    let reference = load(source, &options("x86 reference")).unwrap();
    let inputs: Vec<_> =
        reference.signature().inputs.iter().zip(0..).map(|(it, seed)| whole_numbers(it, seed)).collect();
    let (got, expected) = (run(other, flags, &inputs), reference.run(&inputs).unwrap());
    for (got, expected) in got.iter().zip(&expected) {
        assert_eq!(first_difference(got, expected, false), None, "{flags}\n{source}");
    }
}

#[test]
fn aarch64_has_fused_multiply_adds_dot_products_and_threads() {
    for (flags, types, instruction) in [
        ("aarch64 threads=3", ["f32"; 3], "fmla"),
        ("aarch64", ["s8", "s8", "s32"], "sdot"),
        ("aarch64", ["u8", "u8", "s32"], "udot"),
        ("aarch64:neoverse-v1", ["u8", "s8", "s32"], "usdot"),
        ("aarch64:cortex-a72", ["f64"; 3], "fmla"),
    ] {
        let source = product(types, [131, 203, 99]);
        assert!(assembly(&source, flags).contains(&format!("\t{instruction}\tv")), "{flags} {instruction}");
        assert_matches_reference(&source, &source, flags);
    }
}

#[test]
fn avx_vnni_is_used_without_avx_512() {
    let code = assembly(&product(["u8", "s8", "s32"], [64, 256, 128]), "x86:alderlake");
    assert!(code.contains("{vex}\tvpdpbusd") && !code.contains("zmm"));
}

/// No processor with AMX is needed: the loops run with each tile op's reference expansion.
#[test]
fn amx_is_used_only_on_request_and_its_loops_are_right() {
    let compiler = Compiler::new().unwrap();
    for (types, sizes, instruction) in [
        (["u8", "s8", "s32"], [64, 256, 128], "tdpb"),
        (["s8", "u8", "s32"], [37, 300, 50], "tdpb"),
        (["bf16", "bf16", "f32"], [21, 110, 48], "tdpbf16ps"),
    ] {
        let source = product(types, sizes);
        assert!(!assembly(&source, "x86:sapphirerapids fast-math").contains("tdp"));
        let flags = "x86:sapphirerapids+amx fast-math threads=1";
        assert!(assembly(&source, flags).contains(instruction), "{source}");

        let mut module = compiler.parse("test.hlo", &source).unwrap();
        for step in compiler.pipeline_for(&options(flags)).unwrap().steps() {
            step.run(&mut module).unwrap();
            if step.name() == "ropt-x86-amx" {
                break;
            }
        }
        assert!(module.to_string().contains("ropt_x86.tdp"));
        let expanded = transform(&compiler, &module.to_string(), "ropt-expand-ops{keep=ropt},ropt-x86-target").unwrap();
        assert_matches_reference(&source, &expanded, "x86 reference");
    }
}

#[test]
fn independent_kernels_share_a_parallel_loop() {
    let source = "ENTRY main {
      x = f32[16,128] parameter(0)\n a = f32[128,256] parameter(1)\n y = f32[16,128] parameter(2)\n b = f32[128,256] parameter(3)
      p = f32[16,256] dot(x, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      q = f32[16,256] dot(y, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT r = (f32[16,256], f32[16,256]) tuple(p, q)
    }";
    let loops =
        |flags| assembly(source, flags).lines().filter(|it| it.contains("call") && it.contains("pool_share")).count();
    assert!(loops("x86:haswell threads=64") < loops("x86:haswell threads=2"));
    assert_matches_reference(source, source, "x86 threads=64");
}
