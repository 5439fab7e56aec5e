//! From `signal` ops to linalg.

use ropt::dialects::linalg::{Access, Generic};
use ropt::dialects::{arith, tensor};
use ropt::ir::{AffineExpr, Builder, Configurable, Number, Op, Options, Pass, Pattern, Result, Scalar, Value, convert};

use crate::dialect::{Delay, Filter, Gain, Mix, impulse};

/// One read of the padded input for each tap that is not zero.
pub fn filter<'m>(b: Builder<'m>, input: Value<'m>, taps: &[i64]) -> Value<'m> {
    let history = taps.len() as i64 - 1;
    let padded = tensor::pad(b, input, &[history], &[0], |b| arith::constant(b, Number::int(Scalar::I32, 0)));
    let used: Vec<(i64, i64)> = (0..).zip(taps.iter().copied()).filter(|&(age, tap)| tap != 0 || age == 0).collect();
    let reads: Vec<Access> =
        used.iter().map(|(age, _)| Access::new(padded, vec![AffineExpr::dim(0) + (history - age)])).collect();
    let generic = Generic::map(b, &reads, input.ty().shape(), Scalar::I32);
    let terms = generic.inputs.iter().zip(used).map(|(&sample, (_, tap))| sample * tap);
    generic.finish(&[terms.reduce(|sum, term| sum + term).expect("there is a first tap")])[0]
}

pub fn mix<'m>(b: Builder<'m>, lhs: Value<'m>, rhs: Value<'m>) -> Value<'m> {
    let generic = Generic::map(b, &[lhs, rhs].map(Access::identity), lhs.ty().shape(), Scalar::I32);
    generic.finish(&[generic.inputs[0] + generic.inputs[1]])[0]
}

pub struct ToLinalg {
    max_taps: u32,
}

impl Default for ToLinalg {
    fn default() -> Self {
        Self { max_taps: 256 }
    }
}

impl Configurable for ToLinalg {
    const NAME: &'static str = "signal-to-linalg";
    const SUMMARY: &'static str = "Converts all `signal` ops to linalg.";

    fn options(&mut self, options: &mut Options) {
        options.add("max-taps", &mut self.max_taps, "The most taps other than zero that a filter may have.");
    }
}

impl Pass for ToLinalg {
    fn run(&self, root: Op) -> Result<()> {
        let is_short = |op: &Filter| op.taps().iter().filter(|&&tap| tap != 0).count() <= self.max_taps as usize;
        let patterns = [
            Pattern::new("gain", |b, op| Gain::cast(op).map(|op| filter(b, op.input(), &[op.factor()]))),
            Pattern::new("delay", |b, op| Delay::cast(op).map(|op| filter(b, op.input(), &impulse(op.samples())))),
            Pattern::new("filter", |b, op| {
                Filter::cast(op).filter(is_short).map(|op| filter(b, op.input(), &op.taps()))
            }),
            Pattern::new("mix", |b, op| Mix::cast(op).map(|op| mix(b, op.lhs(), op.rhs()))),
        ];
        convert(root, &patterns, |op| op.dialect() == "signal")
    }
}
