//! Whole programs, against the same arithmetic in Rust.

use std::process::Command;

use ropt::{Array, Options};

const TARGETS: [&str; 4] = ["x86", "hvx", "amdgpu", "nvptx"];

/// Hexagon code runs in an emulator, and GPU code in ropt's simulator.
fn run(source: &str, target: &str, inputs: &[Array]) -> Vec<Vec<f32>> {
    let mut options = Options::default();
    (options.target, options.simulate) = (target.parse().unwrap(), ["amdgpu", "nvptx"].contains(&target));
    let outputs = slate::compile("test.slate", source, &options).unwrap().load().unwrap().run(inputs).unwrap();
    outputs.iter().map(|array| array.as_slice().unwrap().to_vec()).collect()
}

fn dense(x: &[f32], weights: &[f32], bias: &[f32]) -> Vec<f32> {
    let width = weights.len() / bias.len();
    let dot = |row: &[f32], column: &[f32]| row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>();
    x.chunks(width).flat_map(|row| weights.chunks(width).zip(bias).map(move |(w, bias)| dot(row, w) + bias)).collect()
}

#[test]
fn the_network_runs_on_every_target() {
    // Small whole numbers make the sums exact in any order.
    let shapes: [&[usize]; 4] = [&[4, 8], &[16, 8], &[16], &[2, 16]];
    let numbers = |count: usize| (0..count).map(|at| ((at * at + count) % 7) as f32 - 3.0).collect::<Vec<_>>();
    let [x, first, bias, second] = shapes.map(|shape| numbers(shape.iter().product()));
    let hidden: Vec<f32> = dense(&x, &first, &bias).iter().map(|value| value.max(0.0)).collect();
    let inputs = shapes.map(|shape| Array::from_slice(shape, &numbers(shape.iter().product())).unwrap());
    for target in TARGETS {
        let outputs = run(include_str!("../programs/network.slate"), target, &inputs);
        assert_eq!(outputs, [dense(&hidden, &second, &[1.0, -1.0])], "on {target}");
    }
}

#[test]
fn the_springs_run_on_every_target() {
    let step = |(place, speed): (f64, f64), stiffness: f64| {
        let speed = speed - 0.0625 * stiffness * place;
        (place + 0.0625 * speed, speed)
    };
    let ends = [1.0, 2.0, 4.0].map(|stiffness| (0..100).fold((1.0, 0.0), |state, _| step(state, stiffness)));
    let expected = [ends.map(|end| end.0), ends.map(|end| end.1)].concat();
    for target in TARGETS {
        let got = run(include_str!("../programs/spring.slate"), target, &[]).concat();
        assert_eq!(got.len(), expected.len());
        assert!(
            got.iter().zip(&expected).all(|(&got, wanted)| (f64::from(got) - wanted).abs() < 1e-4),
            "{target}: {got:?}"
        );
    }
}

#[test]
fn records_nest_and_files_may_come_from_any_editor() {
    let source = "\u{feff}fn main() {\r\n  # Fibonacci\r\n  let end = repeat 10 s = { n: 0, p: { a: 0, b: 1 } } {\r\n
        { n: s.n + 1, p: { a: s.p.b, b: s.p.a + s.p.b } } };\r\n  { pair: end.p, n: end.n } }\r\n";
    assert_eq!(run(source, "x86", &[]), [[55.0], [89.0], [10.0]]);
}

#[test]
fn errors_point_into_the_program() {
    let deep = format!("fn main() {{ {} }}", "(".repeat(100_000));
    for (source, error) in [
        ("", "t: error: there is no function 'main'"),
        ("fn main() { 1 +", "t:1:16: error: expected an expression"),
        ("fn main(x) { x }", "t:1:10: error: expected ':'"),
        ("fn main() { x }", "t:1:13: error: 'x' is not defined"),
        ("fn main() { main() }", "t:1:13: error: no function 'main' is defined before here"),
        ("fn main() { [1, [2]] }", "t:1:13: error: an array needs one or more items, all of one shape"),
        ("fn main() { [1, 2] + [1, 2, 3] }", "t:1:20: error: 'slate.add' op cannot combine the shapes [2] and [3]"),
        ("fn f(r) { r.b }\nfn main() { f({a: 1}) }", "t:1:12: error: 'slate.field' op finds no 'b' among [\"a\"]"),
        ("fn f(x) { x }\nfn main() { f(1, 2) }", "t:2:13: error: 'slate.call' op to @f has the operands"),
        (
            "fn f(x) { x' }\nfn main() { repeat 2 x = [[1, 2]] { f(x) } }",
            "t:2:13: error: 'slate.repeat' op starts with",
        ),
        (&deep, "t:1:113: error: this is nested more than 100 deep"),
    ] {
        let found = slate::compile("t", source, &Options::default()).err().unwrap().to_string();
        assert!(found.starts_with(error), "{found}");
    }
}

#[test]
fn the_command_runs_a_program_or_shows_each_level() {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/network.slate");
    for (flags, expected) in [
        (&[][..], "f32[4,2] ["),
        (&["--show=parsed"], "slate.call @dense"),
        (&["--show=specialized"], "slate.matmul"),
        (&["--show=linalg"], "linalg.generic"),
        (&["--show=assembly", "--target=nvptx"], ".entry"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_slate")).arg(program).args(flags).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{flags:?}: {output:?}");
    }
}

#[test]
fn each_rule_keeps_every_bit() {
    let variables = [("?a", "tensor<3x3xf32>"), ("?b", "tensor<3x3xf32>")];
    for rule in ["transpose-product", "transpose-twice", "cancel-signs"] {
        ropt::testing::check_rewrite(slate::registry(), &slate::rewriter().unwrap(), rule, &variables).unwrap();
    }
}
