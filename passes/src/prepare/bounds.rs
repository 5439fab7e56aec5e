//! Refusing programs that upstream's verifier accepts, but that could only read outside a tensor or overflow a size.

use ropt_dialects::linalg::Structured;
use ropt_ir::{Configurable, Interval, Op, Pass, Result, Size};

const MAX_ELEMENTS: i64 = 1 << 40;

#[derive(Default)]
pub(crate) struct CheckBounds;

impl Configurable for CheckBounds {
    const NAME: &'static str = "ropt-check-bounds";
    const SUMMARY: &'static str =
        "Refuses arrays of more than 2^40 elements, and linalg ops whose indexing maps leave their operands.";
}

impl Pass for CheckBounds {
    fn run(&self, root: Op) -> Result<()> {
        for op in root.walk() {
            for value in op.results().into_iter().chain(op.blocks().into_iter().flat_map(|block| block.arguments())) {
                let mut sizes = value.dims().unwrap_or_default().into_iter().flatten();
                if sizes
                    .try_fold(1i64, |count, size| count.checked_mul(size.max(1)))
                    .is_none_or(|count| count > MAX_ELEMENTS)
                {
                    return Err(op.error(format!("{} has more than the limit of 2^40 elements", value.ty())));
                }
            }
            Structured::of(op)
                .filter(|structured| !structured.loops.contains(&0))
                .map_or(Ok(()), |structured| check(op, &structured))?;
        }
        Ok(())
    }
}

/// The verifier tries only the first and the last point of the loops, which misses an index such as `i - j`.
fn check(op: Op, Structured { loops, inputs, inits, .. }: &Structured) -> Result<()> {
    let ranges = Interval::of_shape(loops);
    for (position, access) in inputs.iter().chain(inits).enumerate() {
        for (dim, (expr, &size)) in access.index.iter().zip(access.tensor.ty().shape()).enumerate() {
            let expr = expr.simplified(&ranges);
            let Interval { min, max } = expr.bounds(&ranges);
            // `ropt-specialize` has made a requirement of each index that involves an open size.
            let is_static = !Size(size).is_open() && expr.used_dims().iter().all(|&dim| !Size(loops[dim]).is_open());
            if is_static && expr.is_linear() && (min < 0 || max >= size) {
                return Err(op.error(format!(
                    "operand {position} has {size} elements in dimension {dim}, but is indexed from {min} to {max}"
                )));
            }
        }
    }
    Ok(())
}
