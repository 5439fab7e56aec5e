//! Testing a rewrite rule by executing both of its sides, on random values and on edge values.

use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Attr, Builder, Error, Location, Module, Number, Registry, Result, Scalar};
use ropt_passes::egraph::{Rewriter, Rule};
use ropt_runtime::{Array, ElementType, Shape};

use crate::{Compiler, Options};

/// Each example runs until its largest input has seen this many values.
const VALUES: usize = 20_000;
const MIN_RUNS: usize = 30;

/// How near the floats of a rule's two sides must be.
#[derive(Clone, Copy, PartialEq)]
enum Agreement {
    EveryBit,
    /// The reference takes math functions from the C library, which may round them the wrong way.
    Neighbours,
    Rounding,
}

/// Executes both sides of a rule for ropt's own e-graphs, in several types, and fails where they differ.
///
/// They must agree in every bit, apart from those of a NaN, on zeros, infinities and extreme numbers too. A math
/// function such as `math.exp` may be off by one in its last place. The floats of a [`Rule::fast_math`] must agree to
/// within rounding, on ordinary numbers.
///
/// ```
/// use ropt::egraph::Rule;
/// use ropt::testing::check_rule;
///
/// check_rule(&Rule::new("double", "(arith.mulf ?x 2.0)", "(arith.addf ?x ?x)")?)?;
/// let error = check_rule(&Rule::new("add-zero", "(arith.addf ?x 0.0)", "?x")?).unwrap_err();
/// assert!(error.to_string().ends_with("gives -0.0 in place of 0.0 for ?x = -0.0"));
/// # Ok::<(), ropt::Error>(())
/// ```
pub fn check_rule(rule: &Rule) -> Result<()> {
    let compiler = Compiler::new()?;
    rule.examples().into_iter().try_for_each(|example| {
        let example = example.ok_or_else(|| {
            Error::new(format!("rule '{}' applies to none of the types and sizes tried", rule.name()))
        })?;
        let [before, after] = example.sides.map(|text| compiler.parse(rule.name(), text));
        let mut sides = [before?, after?];
        let agreement = match () {
            () if rule.needs_fast_math() => Agreement::Rounding,
            () if sides.iter_mut().any(has_math_function) => Agreement::Neighbours,
            () => Agreement::EveryBit,
        };
        compare(&compiler, rule.name(), sides, &example.variables, agreement)
    })
}

/// As [`check_rule`], for a rule of a [`Rewriter`], whose ops are executed by their reference expansions.
///
/// `variables` gives each variable of the rule's first pattern in MLIR's syntax: the type of a value, or an attribute.
/// The results must agree in every bit.
pub fn check_rewrite(registry: Registry, rewriter: &Rewriter, rule: &str, variables: &[(&str, &str)]) -> Result<()> {
    let compiler = Compiler::with_registry(registry)?;
    let parsed: Vec<(&str, Attr)> = Module::new(compiler.context(), &Location::default()).edit(|root| {
        let parse = |text: &str| {
            Builder::at_end(root.body()).op("builtin.module").attr("value", Attr::text(text)).build().attr("value")
        };
        Ok(variables.iter().filter_map(|&(name, text)| Some((name, parse(text)?))).collect())
    })?;
    let arguments = parsed.iter().filter(|(_, given)| matches!(given, Attr::Type(_))).map(|(name, _)| name.to_string());
    compare(
        &compiler,
        rule,
        rewriter.example(compiler.context(), rule, &parsed)?,
        &arguments.collect_vec(),
        Agreement::EveryBit,
    )
}

fn has_math_function(module: &mut Module) -> bool {
    let is_inexact = |op| (ScalarOp::Rsqrt..=ScalarOp::Erfc).contains(&op);
    module.edit(|root| Ok(root.walk().into_iter().filter_map(ScalarOp::of).any(is_inexact))) == Ok(true)
}

fn compare(
    compiler: &Compiler,
    rule: &str,
    sides: [Module; 2],
    variables: &[String],
    agreement: Agreement,
) -> Result<()> {
    let options = Options { reference: true, ..Options::default() };
    let [before, after] = sides.map(|side| compiler.compile(side, &options)?.load());
    let (before, after) = (before?, after?);
    let shapes = &before.signature().inputs;
    let largest = shapes.iter().map(|shape| shape.dims.iter().product::<usize>()).max().unwrap_or(VALUES).max(1);
    for run in 0..MIN_RUNS.max(VALUES / largest) as u64 {
        // A sum of many edge values is nearly always NaN, so some runs have none or few.
        let edges_in_256 = [0, 32, 256][run as usize % 3];
        let draw = |(shape, position): (&Shape, u64)| {
            let is_ordinary = agreement == Agreement::Rounding && shape.element.is_float();
            input(shape, run << 8 | position, if is_ordinary { 0 } else { edges_in_256 })
        };
        let inputs: Vec<Array> = shapes.iter().zip(0..).map(draw).try_collect().map_err(Error::new)?;
        let [expected, got] = [&before, &after].map(|kernel| kernel.run(&inputs).map_err(Error::new));
        for (expected, got) in izip!(expected?, got?) {
            if let Some(at) = first_difference(&expected, &got, agreement) {
                let given = izip!(variables, &inputs).map(|(name, input)| {
                    match input.shape().dims == got.shape().dims && got.shape().dims.len() < 2 {
                        true => format!("{name} = {}", element(input, at)),
                        false => format!("{name} = {input:?}"),
                    }
                });
                let (shape, got, expected) = (got.shape(), element(&got, at), element(&expected, at));
                return Err(Error::new(format!(
                    "rule '{rule}' is wrong: at element {at} of {shape}, it gives {got} in place of {expected} for {}",
                    given.format(", ")
                )));
            }
        }
    }
    Ok(())
}

fn scalar(element: ElementType) -> Scalar {
    let name = element.to_string();
    Scalar::from_name(&name).or_else(|| Scalar::from_name(&format!("i{}", &name[1..]))).unwrap_or(Scalar::I1)
}

fn numbers(array: &Array) -> impl Iterator<Item = Number> {
    let (ty, width) = (scalar(array.shape().element), array.shape().element.bytes());
    array
        .bytes()
        .chunks(width)
        .map(move |bytes| Number::from_bits(ty, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))))
}

fn element(array: &Array, at: usize) -> String {
    let number = numbers(array).nth(at).expect("the arrays have one shape");
    if number.ty().is_float() { format!("{:?}", number.to_f64()) } else { number.signed().to_string() }
}

fn first_difference(expected: &Array, got: &Array, agreement: Agreement) -> Option<usize> {
    izip!(numbers(expected), numbers(got)).position(|(expected, got)| {
        let (wanted, found) = (expected.to_f64(), got.to_f64());
        let is_close = match agreement {
            Agreement::EveryBit => false,
            Agreement::Neighbours => expected.bits().abs_diff(got.bits()) == 1,
            Agreement::Rounding => !wanted.is_finite() || (wanted - found).abs() <= 1e-3 * wanted.abs().max(1e-2),
        };
        !(expected == got || (wanted.is_nan() && found.is_nan()) || (got.ty().is_float() && is_close))
    })
}

fn edge_values(ty: Scalar) -> Vec<Number> {
    let top = 1u64 << (ty.bits() - 1);
    if !ty.is_float() {
        let bits = [0, 1, 2, 3, ty.bits().into(), u64::from(ty.bits()) - 1, top, top - 1, 255, 256];
        return bits
            .into_iter()
            .flat_map(|bits| [bits, bits.wrapping_neg()])
            .map(|bits| Number::from_bits(ty, bits))
            .collect();
    }
    let infinity = Number::float(ty, f64::INFINITY).bits();
    let least_normal = 1 << infinity.trailing_zeros();
    let ordinary = [0.0, 1.0, 2.0, 0.5, 3.0, 0.1, 100.0, f64::NAN].map(|value| Number::float(ty, value).bits());
    let bits = ordinary.into_iter().chain([1, least_normal, infinity - 1, infinity]);
    bits.flat_map(|bits| [bits, bits | top]).map(|bits| Number::from_bits(ty, bits)).collect()
}

/// A random array in which about `edges_in_256` of 256 elements are edge values.
fn input(shape: &Shape, seed: u64, edges_in_256: u16) -> Result<Array, ropt_runtime::Error> {
    let (mut array, edges, width) =
        (Array::random(shape, seed)?, edge_values(scalar(shape.element)), shape.element.bytes());
    let dice = Array::random(&Shape { element: ElementType::U16, ..shape.clone() }, !seed)?;
    for (bytes, dice) in izip!(array.bytes_mut().chunks_mut(width), dice.bytes().chunks(2)) {
        if u16::from(dice[0]) < edges_in_256 {
            bytes.copy_from_slice(&edges[usize::from(dice[1]) % edges.len()].bits().to_le_bytes()[..width]);
        }
    }
    Ok(array)
}
