//! The algebra of filters. Samples wrap, so every rule is exact.

use ropt::egraph::{Bindings, Facts, Rewriter, computed_rule, rule};
use ropt::ir::{Configurable, Op, Pass, Result};

use crate::dialect::{MAX_TAPS, impulse};

#[derive(Default)]
pub struct Simplify;

impl Configurable for Simplify {
    const NAME: &'static str = "signal-simplify";
    const SUMMARY: &'static str = "Merges gains, delays, filters and mixes where that saves multiplications.";
}

impl Pass for Simplify {
    fn run(&self, root: Op) -> Result<()> {
        let (filter, one_input) =
            ("(signal.filter ?x ?taps)", "(signal.mix (signal.filter ?x ?a) (signal.filter ?x ?b))");
        let rules = [
            rule("unit-gain", "(signal.gain ?x 1)", "?x")?,
            rule(
                "filter-after-mixing",
                "(signal.mix (signal.filter ?x ?taps) (signal.filter ?y ?taps))",
                "(signal.filter (signal.mix ?x ?y) ?taps)",
            )?,
            computed_rule("gain-as-filter", "(signal.gain ?x ?a)", filter, |m| {
                m.set("?taps", vec![m.get::<i64>("?a")?])
            })?,
            computed_rule("delay-as-filter", "(signal.delay ?x ?a)", filter, |m| {
                m.set("?taps", impulse(m.get("?a")?))
            })?,
            computed_rule("in-series", "(signal.filter (signal.filter ?x ?a) ?b)", filter, in_series)?,
            computed_rule("in-parallel", one_input, filter, in_parallel)?,
        ];
        Rewriter::new(rules).cost(cost).run(root)
    }
}

/// Each op is a pass over the signal, and each tap of a filter a multiplication.
fn cost(_op: &str, arguments: &[&Facts]) -> f64 {
    let taps = arguments.iter().filter_map(|argument| argument.attr.as_ref()?.as_ints()).flatten();
    2.0 + taps.filter(|&tap| tap != 0).count() as f64
}

fn in_series(bindings: &mut Bindings) -> Option<()> {
    let (a, b): (Vec<i64>, Vec<i64>) = (bindings.get("?a")?, bindings.get("?b")?);
    let mut taps = vec![0i64; Some(a.len() + b.len() - 1).filter(|&length| length as i64 <= MAX_TAPS)?];
    for (i, a) in a.iter().enumerate() {
        for (j, b) in b.iter().enumerate() {
            taps[i + j] = taps[i + j].wrapping_add(a.wrapping_mul(*b));
        }
    }
    bindings.set("?taps", taps)
}

fn in_parallel(bindings: &mut Bindings) -> Option<()> {
    let (mut taps, other): (Vec<i64>, Vec<i64>) = (bindings.get("?a")?, bindings.get("?b")?);
    taps.resize(taps.len().max(other.len()), 0);
    taps.iter_mut().zip(other).for_each(|(tap, other)| *tap = tap.wrapping_add(other));
    bindings.set("?taps", taps)
}
