//! The error of the math library, with and without FMA. `--nocapture` prints it; `ROPT_MATH_ROUNDS` takes more samples.

use std::f64::consts::FRAC_PI_2;

use itertools::{Itertools, iproduct};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ropt::{Array, Compiler, Element, Options, Output};

const SAMPLES: usize = 50_001;

/// An op, its operands, the ulps that it may be off by, and its value.
type Function = (&'static str, &'static str, f64, fn(f64, f64) -> f64);

// The `libm` crate stands in where the standard library has no such function, or loses digits on hard arguments.
const FUNCTIONS: [Function; 31] = [
    ("math.exp", "%x", 4.0, |x, _| x.exp()),
    ("math.exp2", "%x", 4.0, |x, _| x.exp2()),
    ("math.expm1", "%x", 4.0, |x, _| x.exp_m1()),
    ("math.log", "%x", 4.0, |x, _| x.ln()),
    ("math.log2", "%x", 4.0, |x, _| x.log2()),
    ("math.log10", "%x", 4.0, |x, _| x.log10()),
    ("math.log1p", "%x", 4.0, |x, _| x.ln_1p()),
    ("math.powf", "%x, %y", 4.0, f64::powf),
    ("math.cbrt", "%x", 4.0, |x, _| x.cbrt()),
    ("math.rsqrt", "%x", 4.0, |x, _| x.sqrt().recip()),
    ("math.sin", "%x", 4.0, |x, _| x.sin()),
    ("math.cos", "%x", 4.0, |x, _| libm::cos(x)),
    ("math.tan", "%x", 4.0, |x, _| libm::tan(x)),
    ("math.asin", "%x", 4.0, |x, _| x.asin()),
    ("math.acos", "%x", 4.0, |x, _| x.acos()),
    ("math.atan", "%x", 4.0, |x, _| x.atan()),
    ("math.atan2", "%x, %y", 4.0, f64::atan2),
    ("math.sinh", "%x", 4.0, |x, _| x.sinh()),
    ("math.cosh", "%x", 4.0, |x, _| x.cosh()),
    ("math.tanh", "%x", 4.0, |x, _| x.tanh()),
    ("math.asinh", "%x", 4.0, |x, _| libm::asinh(x)),
    ("math.acosh", "%x", 4.0, |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("math.atanh", "%x", 4.0, |x, _| libm::atanh(x)),
    ("math.erf", "%x", 4.0, |x, _| libm::erf(x)),
    ("math.erfc", "%x", 4.0, |x, _| libm::erfc(x)),
    ("math.round", "%x", 0.0, |x, _| x.round()),
    ("math.roundeven", "%x", 0.0, |x, _| x.round_ties_even()),
    ("math.floor", "%x", 0.0, |x, _| x.floor()),
    ("math.ceil", "%x", 0.0, |x, _| x.ceil()),
    ("math.trunc", "%x", 0.0, |x, _| x.trunc()),
    ("arith.remf", "%x, %y", 0.0, |x, y| x % y),
];

trait Float: Element {
    const DIGITS: i32;
    const MAX_EXPONENT: i32;
    /// What the expected value, itself an `f64`, may be off by.
    const SLACK: f64;
    /// The value that is closest to a multiple of π/2.
    const HARDEST_ANGLE: f64;
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    const DIGITS: i32 = 24;
    const MAX_EXPONENT: i32 = 128;
    const SLACK: f64 = 1.0;
    const HARDEST_ANGLE: f64 = 16367173.0 * (1u128 << 72) as f64;
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const DIGITS: i32 = 53;
    const MAX_EXPONENT: i32 = 1024;
    const SLACK: f64 = 2.0;
    const HARDEST_ANGLE: f64 = 5.319372648326541e255;
    fn nearest(value: f64) -> Self {
        value
    }
}

/// All pairs of special values, and then random pairs from the regions where formulas change or cancel.
fn samples<T: Float>(seed: u64) -> (Vec<T>, Vec<T>) {
    let (top, epsilon) = (f64::from(T::MAX_EXPONENT), libm::ldexp(1.0, -T::DIGITS));
    let bottom = 3.0 - top - f64::from(T::DIGITS);
    let edges = [bottom.exp2(), (2.0 - top).exp2(), libm::ldexp(1.0 - epsilon, T::MAX_EXPONENT), T::HARDEST_ANGLE];
    let near_whole = [0.5 - epsilon / 2.0, 1.0 - epsilon, 1.0 + 2.0 * epsilon, 0.5 / epsilon + 1.0, 1.0 / epsilon];
    let special = [&edges[..], &near_whole, &[0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, f64::INFINITY, f64::NAN]].concat();
    let special = special.iter().flat_map(|&value| [value, -value]).collect_vec();

    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut value = || {
        let (region, unit): (u32, f64) = (rng.random_range(0..8), rng.random());
        let size = match region {
            0 => rng.random_range(bottom..top).exp2(),
            1 => rng.random_range(-30.0..30.0f64).exp2(),
            2 => unit * -bottom,
            3 => 1.0 + (unit - 0.5) * (-rng.random_range(0.0..f64::from(T::DIGITS))).exp2(),
            4 => (unit * 30.0).exp2().round() * FRAC_PI_2,
            5 => (unit * 40.0).round() / 2.0,
            6 => unit * 8.0,
            _ => unit * 1.5,
        };
        if rng.random() { size } else { -size }
    };
    let random = (0..).map(|count| match (value(), value()) {
        // An exponent that takes the power close to the ends of the range.
        (x, y) if count % 4 == 0 => (x, y.sin() * bottom / T::nearest(x).to_f64().abs().log2()),
        pair => pair,
    });
    let pairs = iproduct!(special.clone(), special).chain(random).take(SAMPLES);
    pairs.map(|(x, y)| (T::nearest(x), T::nearest(y))).unzip()
}

/// Infinite for a wrong NaN or sign. An overflow counts as the next power of two.
fn ulps<T: Float>(got: f64, expected: f64) -> f64 {
    if got.is_nan() || expected.is_nan() || got.is_sign_negative() != expected.is_sign_negative() {
        return if got.is_nan() && expected.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if expected == 0.0 && got != 0.0 && T::DIGITS < 53 || expected.is_infinite() && got.is_finite() {
        return f64::INFINITY;
    }
    let exponent = libm::ilogb(expected).clamp(2 - T::MAX_EXPONENT, T::MAX_EXPONENT - 1);
    let limit = libm::ldexp(1.0, T::MAX_EXPONENT - exponent + T::DIGITS - 1);
    let in_ulps = |value: f64| libm::ldexp(value.abs(), T::DIGITS - 1 - exponent).min(limit);
    (in_ulps(got) - in_ulps(expected)).abs()
}

fn source(ty: &str) -> String {
    let ops = FUNCTIONS.iter().enumerate().map(|(at, (op, operands, ..))| format!("%{at} = {op} {operands} : {ty}\n"));
    let (ops, types) = (ops.collect::<String>(), [ty; FUNCTIONS.len()].join(", "));
    let results = (0..FUNCTIONS.len()).map(|at| format!("%{at}")).join(", ");
    format!("func.func @main(%x: {ty}, %y: {ty}) -> ({types}) {{\n{ops}return {results} : {types}\n}}")
}

fn check_errors<T: Float>(target: &str) {
    let compiler = Compiler::new().unwrap();
    let mut options = Options::default();
    options.target = target.parse().unwrap();
    let module = compiler.parse("math.mlir", source(&format!("tensor<{SAMPLES}x{}>", T::TYPE))).unwrap();
    let mut compiled = compiler.compile(module, &options).unwrap();
    let kernel = compiled.load().unwrap();
    let library = compiled.emit(Output::SharedLibrary).unwrap();
    assert!(!library.windows(7).any(|name| name == b"libm.so"), "the kernel needs libm");

    let mut worst = [(0.0, 0.0, 0.0); FUNCTIONS.len()];
    for seed in 0..std::env::var("ROPT_MATH_ROUNDS").map_or(1, |count| count.parse().unwrap()) {
        let (xs, ys) = samples::<T>(seed);
        let inputs = [&xs, &ys].map(|values| Array::from_slice(&[SAMPLES], values).unwrap());
        for ((output, (.., exact)), worst) in kernel.run(&inputs).unwrap().iter().zip(FUNCTIONS).zip(&mut worst) {
            for (got, x, y) in itertools::izip!(output.values(), inputs[0].values(), inputs[1].values()) {
                let error = ulps::<T>(got, exact(x, y));
                if error > worst.0 {
                    *worst = (error, x, y);
                }
            }
        }
    }
    let mut failures = Vec::new();
    for ((op, _, bound, _), (error, x, y)) in FUNCTIONS.into_iter().zip(worst) {
        let line = format!("{target} {} {op}: {error:.2} ulp at ({x:e}, {y:e})", T::TYPE);
        println!("{line}");
        failures.extend((error > bound * T::SLACK).then_some(line));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn f32_functions_are_within_4_ulp_on_this_machine() {
    check_errors::<f32>("x86");
}

#[test]
fn f64_functions_are_within_8_ulp_on_this_machine() {
    check_errors::<f64>("x86");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn f32_functions_are_within_4_ulp_without_fma() {
    check_errors::<f32>("x86:x86-64");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn f64_functions_are_within_8_ulp_without_fma() {
    check_errors::<f64>("x86:x86-64");
}

/// The results of `body`, which defines `%r` from the four elements of each of `%x` and `%y`.
fn evaluate<X: Element, Y: Element>(body: &str, result: &str, x: [X; 4], y: [Y; 4]) -> Vec<f64> {
    let [tx, ty] = [X::TYPE, Y::TYPE].map(|ty| format!("tensor<4x{}>", ty.name().replace('s', "i")));
    let result = format!("tensor<4x{result}>");
    let body = body.replace("X", &tx).replace("Y", &ty);
    let text = format!("func.func @main(%x: {tx}, %y: {ty}) -> {result} {{\n{body}\nreturn %r : {result}\n}}");
    let compiler = Compiler::new().unwrap();
    let mut compiled = compiler.compile(compiler.parse("op.mlir", text).unwrap(), &Options::default()).unwrap();
    let inputs = [Array::from_slice(&[4], &x).unwrap(), Array::from_slice(&[4], &y).unwrap()];
    compiled.load().unwrap().run(&inputs).unwrap()[0].values().collect()
}

#[test]
fn floats_are_classified() {
    let x = [f32::NAN, f32::NEG_INFINITY, 1e-40, -2.0];
    let classify = |name: &str| evaluate(&format!("%r = math.{name} %x : X"), "i1", x, x);
    assert_eq!(classify("isnan"), [1.0, 0.0, 0.0, 0.0]);
    assert_eq!(classify("isinf"), [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(classify("isfinite"), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(classify("isnormal"), [0.0, 0.0, 0.0, 1.0]);
}

#[test]
fn composite_ops_give_their_defined_results() {
    let (x, n) = ([-2.0f32, 0.5, -1.0, 0.0], [3, -4, (1 << 30) + 1, 0]);
    assert_eq!(evaluate("%r = math.fpowi %x, %y : X, Y", "f32", x, n), [-8.0, 16.0, -1.0, 1.0]);
    let clamp = "%l = arith.negf %y : Y\n%r = math.clampf %x to [%l, %y] : X";
    assert_eq!(evaluate(clamp, "f32", x, [1.0f32, 0.25, 3.0, 1.0]), [-1.0, 0.25, -1.0, 0.0]);
    let integers = |op: &str| evaluate(&format!("%r = {op} : X"), "i32", [7, -7, 8, -1], [2, 2, -4, -3]);
    assert_eq!(integers("arith.ceildivsi %x, %y"), [4.0, -3.0, -2.0, 1.0]);
    assert_eq!(integers("arith.floordivsi %x, %y"), [3.0, -4.0, -2.0, 0.0]);
    assert_eq!(integers("arith.ceildivui %x, %y"), [4.0, 2147483645.0, 1.0, 2.0]);
    assert_eq!(integers("math.ipowi %x, %y"), [49.0, 49.0, 0.0, -1.0]);
    assert_eq!(integers("math.cttz %x"), [0.0, 0.0, 3.0, 0.0]);
}

#[test]
fn logarithms_of_powers_of_their_base_are_whole() {
    let x = [1e-5f32, 10.0, 1000.0, 1e10];
    assert_eq!(evaluate("%r = math.log10 %x : X", "f32", x, x), [-5.0, 1.0, 3.0, 10.0]);
    let x = [0.125f32, 1.0, 8.0, f32::from_bits(1)];
    assert_eq!(evaluate("%r = math.log2 %x : X", "f32", x, x), [-3.0, 0.0, 3.0, -149.0]);
}
