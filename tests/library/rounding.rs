//! The freedoms that ropt takes with floats, and their limits.

use ropt::{Array, Compiler};

use crate::support::{TARGETS, first_difference, load, options, run};

const COMBINERS: &str = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
max { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }\n";

fn program(instructions: &str) -> String {
    format!(
        "HloModule m\n{COMBINERS}ENTRY e {{\nzero = f32[] constant(0)\nlowest = f32[] constant(-inf)\n{instructions}\n}}"
    )
}

fn noise(source: &str) -> Vec<Array> {
    load(source, &options("x86 reference")).unwrap().signature().random_inputs(1).unwrap()
}

/// Each program subtracts a value from itself along two paths, so any result but 0 shows two roundings.
#[test]
fn one_value_has_one_rounding() {
    let scaled =
        "x = f32[9,70] parameter(0)\nw = f32[9,70] parameter(1)\nc = f32[] constant(0.3)\ncs = f32[9,70] broadcast(c)";
    let below_maximum = |value: &str, [dim, kept, size]: [usize; 3]| {
        format!(
            "{scaled}\n{value}\nm = f32[{size}] reduce(v, lowest), dimensions={{{dim}}}, to_apply=max
             ms = f32[9,70] broadcast(m), dimensions={{{kept}}}\nd = f32[9,70] subtract(v, ms)
             y = f32[{size}] reduce(d, lowest), dimensions={{{dim}}}, to_apply=max"
        )
    };
    let cases = [
        below_maximum("v = f32[9,70] multiply(x, cs)", [1, 0, 9]),
        below_maximum("v = f32[9,70] multiply(x, cs)", [0, 1, 70]),
        below_maximum("p = f32[9,70] multiply(x, cs)\nv = f32[9,70] add(p, w)", [1, 0, 9]),
        below_maximum("v = f32[9,70] exponential(x)", [1, 0, 9]),
        // A product that is broadcast, like the mean of a flat row.
        "x = f32[5] parameter(0)\nc = f32[5] parameter(1)\np = f32[5] multiply(x, c)\nps = f32[5,2] broadcast(p), dimensions={0}
         q = f32[5] parameter(2)\nqs = f32[5,2] broadcast(q), dimensions={0}\nd = f32[5,2] subtract(ps, qs)
         e = f32[5] subtract(p, q)\nes = f32[5,2] broadcast(e), dimensions={0}\ny = f32[5,2] subtract(d, es)".into(),
        // Slices that overlap, of a product and of a matmul.
        format!(
            "{scaled}\nv = f32[9,70] multiply(x, cs)\na = f32[1,70] slice(v), slice={{[1:2], [0:70]}}
             b = f32[2,70] slice(v), slice={{[0:2], [0:70]}}\nm = f32[2,70] abs(b)\nn = f32[2,70] sign(b)\no = f32[2,70] multiply(m, n)
             s = f32[1,70] slice(o), slice={{[1:2], [0:70]}}\ny = f32[1,70] subtract(a, s)"
        ),
        "x = f32[64,300] parameter(0)\nw = f32[300,64] parameter(1)
         v = f32[64,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
         row = f32[1,64] slice(v), slice={[5:6], [0:64]}\ncolumn = f32[64,1] slice(v), slice={[0:64], [7:8]}
         a = f32[1,1] slice(row), slice={[0:1], [7:8]}\nb = f32[1,1] slice(column), slice={[5:6], [0:1]}
         y = f32[1,1] subtract(a, b)\nr = (f32[1,1], f32[1,64], f32[64,1]) tuple(y, row, column)".into(),
    ];
    for source in cases.map(|instructions| program(&instructions)) {
        let inputs = noise(&source);
        for target in
            TARGETS.into_iter().chain(["x86:haswell", "x86 fast-math"]).take(if source.contains("dot") { 6 } else { 7 })
        {
            let differences = run(&source, target, &inputs).remove(0);
            assert!(differences.values().all(|difference| difference == 0.0), "{target}: {differences:?}\n{source}");
        }
    }
}

#[test]
fn a_multiply_fuses_into_its_only_user_unless_math_is_strict() {
    let source = program(
        "a = f32[40] parameter(0)\nb = f32[40] parameter(1)\np = f32[40] multiply(a, a)\ny = f32[40] subtract(b, p)",
    );
    let (a, rounded) = (1.0 + 2f32.powi(-12), 1.0 + 2f32.powi(-11));
    let inputs = [a, rounded].map(|value| Array::from_slice(&[40], &[value; 40]).unwrap());
    for target in ["x86:haswell", "amdgpu simulate", "nvptx simulate"] {
        assert!(run(&source, target, &inputs)[0].values().all(|value| value == -(2f64.powi(-24))), "{target}");
        assert!(
            run(&source, &format!("{target} strict-math"), &inputs)[0].values().all(|value| value == 0.0),
            "{target}"
        );
    }
}

/// The simulator runs the IR, so only the machine code shows that nothing later fuses by itself.
#[test]
fn no_gpu_compiler_is_left_free_to_fuse() {
    let source = program(
        "a = f32[40] parameter(0)\nb = f32[40] parameter(1)\np = f32[40] multiply(a, a)\ny = f32[40] subtract(b, p)",
    );
    let compiler = Compiler::new().unwrap();
    let assembly = |flags: &str| {
        let mut compiled = compiler.compile(compiler.parse("test.hlo", &source).unwrap(), &options(flags)).unwrap();
        String::from_utf8(compiled.emit(ropt::Output::Assembly).unwrap()).unwrap()
    };
    assert!(assembly("nvptx").contains("fma.rn") && assembly("amdgpu").contains("_fma"));
    let (ptx, gcn) = (assembly("nvptx strict-math"), assembly("amdgpu strict-math"));
    assert!(ptx.contains("mul.rn") && !ptx.contains("fma.") && !gcn.contains("_fma"), "{ptx}{gcn}");
}

#[test]
fn strict_marks_survive_saving_a_named_op() {
    let source = "func.func @main(%a: tensor<3x200xf32>, %b: tensor<200x1xf32>, %c: tensor<3x1xf32>) -> tensor<3x1xf32> {
      %d = linalg.matmul ins(%a, %b : tensor<3x200xf32>, tensor<200x1xf32>) outs(%c : tensor<3x1xf32>) -> tensor<3x1xf32>
      return %d : tensor<3x1xf32>
    }";
    let (compiler, inputs) = (Compiler::new().unwrap(), noise(source));
    let mut module = compiler.parse("test", source).unwrap();
    compiler.pipeline("ropt-strict-math").unwrap().run(&mut module).unwrap();
    let (got, expected) = (run(&module.to_string(), "x86", &inputs), run(source, "x86 reference", &inputs));
    assert_eq!(first_difference(&got[0], &expected[0], true), None);
}

#[test]
fn long_sums_are_accurate_on_every_target() {
    let sum = |shape: &str, result: &str, dims: &str| {
        format!("x = f32[{shape}] parameter(0)\ny = f32[{result}] reduce(x, zero), dimensions={{{dims}}}, to_apply=add")
    };
    let dot = |left: &str, right: &str, result: &str| {
        format!(
            "x = f32[{left}] parameter(0)\nz = f32[{right}] parameter(1)\nw = f32[{right}] sign(z)
             y = f32[{result}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        )
    };
    for (instructions, terms) in [
        (sum("1000003", "", "0"), 1000003),
        (sum("17,60001", "17", "1"), 60001),
        (sum("50021,20", "20", "0"), 50021),
        (sum("3000,600", "600", "0"), 3000),
        (sum("700,2,3,150", "3", "0,1,3"), 210000),
        (dot("1,400000", "400000", "1"), 400000),
        (dot("12,20000", "20000,12", "12,12"), 20000),
        ("c = f32[] parameter(0)\nx = f32[900000] broadcast(c)\ny = f32[] reduce(x, zero), dimensions={0}, to_apply=add".into(), 900000),
    ] {
        let (source, exact) = (program(&instructions), f64::from(0.1f32) * f64::from(terms));
        let tenths = |input: Array| Array::from_slice(&input.shape().dims, &vec![0.1f32; input.values().count()]).unwrap();
        let inputs: Vec<Array> = noise(&source).into_iter().map(tenths).collect();
        let checking = load(&source, &options("x86").for_reference()).unwrap().run(&inputs).unwrap();
        let all = TARGETS.map(|target| (target, run(&source, target, &inputs)));
        for (target, sums) in all.into_iter().chain([("--check", checking)]) {
            assert!(sums[0].values().all(|sum| (sum / exact - 1.0).abs() < 2e-5), "{target}: {:?}\n{source}", sums[0]);
        }
    }
}
