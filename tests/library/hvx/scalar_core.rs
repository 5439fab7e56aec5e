//! The arithmetic that ropt writes out for Hexagon's scalar core gives the bits that the host's instructions give.

use itertools::{Itertools, iproduct};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ropt::{Array, Shape};

use crate::support::{first_difference, run};

/// All pairs of the `edges`, and then of random bits, the second with any number of its highest ones.
pub(super) fn check(target: &str, ty: &str, edges: &[u64], instructions: &[&str]) {
    let (mut rng, width) = (ChaCha8Rng::seed_from_u64(0), format!("{ty}[]").parse::<Shape>().unwrap().element.bytes());
    let mut pairs = iproduct!(edges, edges).map(|(&x, &y)| [x, y]).collect_vec();
    pairs
        .extend((0..20_000).map(|n| [rng.random(), (rng.random::<i64>() >> (n % 2 * rng.random_range(0..64))) as u64]));
    let shape = format!("{ty}[{}]", pairs.len());
    let inputs = [0, 1].map(|side| {
        let mut array = Array::zeros(&shape.parse().unwrap()).unwrap();
        let elements = array.bytes_mut().chunks_mut(width).zip(&pairs);
        elements.for_each(|(bytes, pair)| bytes.copy_from_slice(&pair[side].to_le_bytes()[..width]));
        array
    });
    let test = |direction| format!("{direction} = pred[{}] compare(x, y), direction={direction}", pairs.len());
    let tests = ["GT", "GE", "LT", "LE"].map(test).join("\n");
    let source = format!(
        "ENTRY main {{\n x = {shape} parameter(0)\n y = {shape} parameter(1)\n c = {ty}[] constant(7)\n seven = {shape} broadcast(c), dimensions={{}}\n{tests}\n{}\n ROOT all = ({}) tuple({})\n}}",
        instructions.iter().enumerate().map(|(n, instruction)| format!("r{n} = {shape} {instruction}")).join("\n"),
        instructions.iter().map(|_| &shape).join(", "),
        (0..instructions.len()).map(|n| format!("r{n}")).join(", "),
    );
    let [got, expected] = [target, "x86 reference"].map(|flags| run(&source, flags, &inputs));
    for (instruction, got, expected) in itertools::izip!(instructions, &got, &expected) {
        assert_eq!(first_difference(got, expected, true), None, "{ty} {instruction}");
    }
}

pub(super) const FLOAT_OPS: [&str; 17] = [
    "divide(x, seven)",
    "select(GT, x, y)",
    "select(GE, y, x)",
    "select(LT, x, y)",
    "select(LE, y, x)",
    "add(x, y)",
    "subtract(x, y)",
    "multiply(x, y)",
    "divide(x, y)",
    "remainder(x, y)",
    "sqrt(y)",
    "maximum(x, y)",
    "minimum(x, y)",
    "floor(x)",
    "ceil(x)",
    "round-nearest-even(x)",
    "round-nearest-afz(x)",
];

/// With both signs: zero, the ends of the subnormals and of the normals, infinity, NaN, and some that tie.
pub(super) fn float_edges(exponent: u32, fraction: u32) -> Vec<u64> {
    let (unit, top) = (1u64 << fraction, (1u64 << exponent) - 1);
    let exponents = [0, 1, top / 4, top / 2 - 1, top / 2, top / 2 + 1, top / 2 + u64::from(fraction), top - 1, top];
    let fractions = [0, 1, 3, unit / 4, unit / 2, unit - 1];
    iproduct!([0, top + 1], exponents, fractions)
        .map(|(sign, exponent, rest)| (sign + exponent) * unit + rest)
        .collect()
}

#[test]
fn floats_are_correctly_rounded() {
    for (ty, exponent, fraction) in [("f16", 5, 10), ("bf16", 8, 7), ("f32", 8, 23), ("f64", 11, 52)] {
        check("hvx", ty, &float_edges(exponent, fraction), &FLOAT_OPS);
    }
}

#[test]
fn integers_divide() {
    for (sign, bits) in iproduct!(['s', 'u'], [8, 16, 32, 64]) {
        let edges = iproduct!([0u64, 2, 8, 1 << (bits / 2), 1 << (bits - 1)], -1..=1);
        let edges = edges.map(|(edge, step)| edge.wrapping_add_signed(step)).collect_vec();
        check(
            "hvx",
            &format!("{sign}{bits}"),
            &edges,
            &["divide(x, y)", "remainder(x, y)", "divide(x, seven)", "remainder(x, seven)"],
        );
    }
}

#[test]
fn a_float_divided_by_a_constant_is_correctly_rounded() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let random = (0..50_000).map(|_| f32::from_bits(rng.random_range(0x2A00_0000..0x5500_0000)));
    let numbers = random.chain([0.0, -0.0, -3.0, f32::NAN, f32::INFINITY, 1e-40, f32::MAX]).collect_vec();
    let input = [Array::from_slice(&[numbers.len()], &numbers).unwrap()];
    // The second has a significand of all ones, whose reciprocal is the least accurate.
    for divisor in [3.0, f32::from_bits(0x3FFF_FFFF), -0.006_691_553_6, 255.0, 2e-12, 1e30] {
        let shape = format!("f32[{}]", numbers.len());
        let source = format!(
            "ENTRY main {{\n x = {shape} parameter(0)\n c = f32[] constant({divisor:e})
             d = {shape} broadcast(c), dimensions={{}}\n ROOT y = {shape} divide(x, d)\n}}"
        );
        let expected = Array::from_slice(&[numbers.len()], &numbers.iter().map(|x| x / divisor).collect_vec()).unwrap();
        assert_eq!(first_difference(&run(&source, "hvx", &input)[0], &expected, true), None, "{divisor}");
    }
}
