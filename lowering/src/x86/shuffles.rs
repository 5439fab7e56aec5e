//! Transposes and reductions, as the shuffles that x86 does in one instruction each.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::vector;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type, Value, erase_dead_ops, replace_each};

/// Wider registers are made of lanes of this size, and the cheap shuffles stay within them.
const LANE_BITS: i64 = 128;

#[derive(Default)]
pub(crate) struct LowerShuffles;

impl Configurable for LowerShuffles {
    const NAME: &'static str = "ropt-x86-shuffles";
    const SUMMARY: &'static str = "Rewrites vector transposes and reductions as networks of unpacks and lane swaps.";
}

impl Pass for LowerShuffles {
    fn run(&self, root: Op) -> Result<()> {
        replace_each(root, |b, op| reduction(b, op).or_else(|| transpose(b, op)).or_else(|| row(op)));
        erase_dead_ops(root);
        Ok(())
    }
}

/// Combines the two halves until one element is left.
fn reduction<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let (combiner, mut rest) = (vector::reduction_combiner(op)?, op.operand(0));
    let mut lanes =
        Some(rest.ty().element_count()).filter(|lanes| lanes.count_ones() == 1 && rest.ty().shape().len() == 1)?;
    while lanes > 1 {
        let [low, high] =
            [0, lanes / 2].map(|start| vector::shuffle(b, rest, rest, &(start..start + lanes / 2).collect_vec()));
        rest = Expr::new(b, low).binary(combiner, Expr::new(b, high)).value();
        lanes /= 2;
    }
    Some(vector::extract(b, rest, 0))
}

/// A row of a matrix that was put together from rows.
fn row(op: Op) -> Option<Value> {
    let position =
        (op.name() == "vector.extract" && op.operands().len() == 1).then(|| op.attr("static_position"))??;
    vector::inserted(op.operand(0), &position.as_ints()?)
}

fn transpose<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let Type::Vector(shape, element) = (op.name() == "vector.transpose").then(|| op.result().ty())? else {
        return None;
    };
    let size = *shape.first().filter(|&&size| shape == [size, size] && size.count_ones() == 1)?;
    op.attr("permutation")?.as_ints().filter(|order| order == &[1, 0])?;
    let matrix = op.operand(0);
    let mut rows = (0..size)
        .map(|at| vector::inserted(matrix, &[at]).unwrap_or_else(|| vector::extract(b, matrix, at)))
        .collect_vec();

    // Interleaving row i with row i + n/2, log n times over, transposes n rows of n. First do that to the elements
    // within each lane, among neighbouring rows. Then do it to whole lanes, among rows that are a lane's width apart.
    let in_lane = (LANE_BITS / i64::from(element.bits())).min(size);
    for (unit, count, apart) in [(1, in_lane, 1), (in_lane, size / in_lane, in_lane)] {
        for _ in 0..count.trailing_zeros() {
            let next = |row: i64| {
                let (member, group) = (row / apart % count, unit * count);
                let first = row + (member / 2 - member) * apart;
                let source = |at: i64| {
                    let piece = at % group / unit;
                    piece % 2 * size + at / group * group + (member % 2 * count / 2 + piece / 2) * unit + at % unit
                };
                vector::shuffle(
                    b,
                    rows[first as usize],
                    rows[(first + count / 2 * apart) as usize],
                    &(0..size).map(source).collect_vec(),
                )
            };
            rows = (0..size).map(next).collect();
        }
    }
    Some(vector::from_rows(b, &rows))
}
