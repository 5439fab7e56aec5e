//! Dependence analysis for loop distribution: whether statements that share loops may each run to its end before the
//! next starts, as one linalg op.
//!
//! Distribution reverses two accesses exactly if the one that is later in the text ran in an earlier iteration. So no
//! such pair may touch the same element, unless both only read, or they are the load and the store of a reduction. The
//! test is a bounded search for a solution of one linear Diophantine equation, pruned by Banerjee's bounds.
//!
//! In `for i { a[i] = b[i]; b[i + 1] = a[i]; }`, iteration `i + 1` reads the `b[i + 1]` that iteration `i` writes. That
//! loop cannot be distributed.

use std::collections::BTreeMap;

use itertools::Itertools;
use ropt_ir::AffineExpr;

use super::Refusal;
use super::index::Region;
use super::statements::{Program, Term};
use crate::llvm::memory::Buffer;

/// After this many steps of search, two accesses are assumed to touch the same element.
const MAX_STEPS: u32 = 10_000;

struct Access<'p> {
    array: usize,
    position: &'p AffineExpr,
    loops: &'p [usize],
    /// The position in the text: a statement's number, and whether this is its store. Reads sort before that store.
    order: (usize, bool),
    /// The statement whose running value this reads.
    accumulates: Option<usize>,
}

/// Which statements have an effect on the outputs.
pub(super) fn live(program: &Program, buffers: &[Buffer]) -> Vec<bool> {
    let is_needed = (0..program.arrays.len()).map(|array| buffers.get(array).is_some_and(Buffer::is_output));
    let (mut is_needed, mut live) = (is_needed.collect_vec(), vec![false; program.statements.len()]);
    while let Some(at) = (0..live.len()).rfind(|&at| !live[at] && is_needed[program.statements[at].array]) {
        live[at] = true;
        program.reads(program.statements[at].value).for_each(|read| is_needed[read.array] = true);
    }
    live
}

pub(super) fn check(program: &Program, buffers: &[Buffer]) -> Result<(), Refusal> {
    let name = |array: usize| buffers.get(array).map_or("a scalar variable", |buffer| &buffer.name);
    let mut accesses = Vec::new();
    for at in live(program, buffers).into_iter().positions(|is_live| is_live) {
        let statement = &program.statements[at];
        for id in program.parts(statement.value) {
            match &program.terms[id] {
                Term::Unknown(refusal) => return Err(refusal.clone()),
                Term::Read(read) => accesses.push(Access {
                    array: read.array,
                    position: &read.index[0],
                    loops: &read.loops,
                    order: (read.time, false),
                    accumulates: program.is_accumulator(at, read).then_some(at),
                }),
                _ => {}
            }
        }
        if Region::of(&statement.position, &program.arrays[statement.array].dims, &program.sizes).is_none() {
            return Err(format!("the elements of {} that a nest writes do not form a box", name(statement.array)));
        }
        let (array, position, loops) = (statement.array, &statement.position, &statement.loops);
        accesses.push(Access { array, position, loops, order: (at, true), accumulates: None });
    }
    accesses.sort_by_key(|access| access.order);
    for [first, second] in accesses.iter().array_combinations() {
        let conflicts = first.array == second.array && (first.order.1 || second.order.1);
        if !conflicts || second.order.1 && first.accumulates == Some(second.order.0) {
            continue;
        }
        let shared = first.loops.iter().zip(second.loops).take_while(|(a, b)| a == b).count();
        if (0..shared).any(|level| may_overlap(first, second, level, &program.sizes)) {
            return Err(format!("a loop carries a dependence through {}", name(first.array)));
        }
    }
    Ok(())
}

/// Whether `second` may access an element that `first` accesses in a later iteration of their loop at `level`.
fn may_overlap(first: &Access, second: &Access, level: usize, sizes: &[i64]) -> bool {
    let stride = |access: &Access, of: usize| i128::from(access.position.stride(of).expect("the position is linear"));
    let last = |of: usize| i128::from(sizes[of] - 1);
    // The difference of the positions is `constant` plus each coefficient times a number from 0 to its limit.
    let (mut terms, mut constant) = (Vec::new(), i128::from(first.position.offset() - second.position.offset()));
    let (outer, carrier) = (&first.loops[..level], first.loops[level]);
    terms.extend(outer.iter().map(|&of| (stride(first, of) - stride(second, of), last(of))));
    terms.push((stride(first, carrier) - stride(second, carrier), last(carrier) - 1));
    terms.push((stride(first, carrier), last(carrier) - 1));
    constant += stride(first, carrier);
    terms.extend(first.loops[level + 1..].iter().map(|&of| (stride(first, of), last(of))));
    terms.extend(second.loops[level + 1..].iter().map(|&of| (-stride(second, of), last(of))));

    let mut merged = BTreeMap::new();
    for (coefficient, limit) in terms.into_iter().filter(|(coefficient, _)| *coefficient != 0) {
        constant += coefficient.min(0) * limit;
        *merged.entry(coefficient.abs()).or_insert(0) += limit;
    }
    last(carrier) > 0 && may_sum_to(-constant, &merged.into_iter().collect_vec(), &mut 0)
}

/// Whether `total` may be a sum of multiples of the coefficients, with each factor from 0 to its limit. The
/// coefficients must be in ascending order.
fn may_sum_to(total: i128, terms: &[(i128, i128)], steps: &mut u32) -> bool {
    let Some((&(coefficient, limit), rest)) = terms.split_last() else { return total == 0 };
    let reach: i128 = rest.iter().map(|(coefficient, limit)| coefficient * limit).sum();
    let least = (total - reach + coefficient - 1).div_euclid(coefficient).max(0);
    (least..=total.div_euclid(coefficient).min(limit)).any(|factor| {
        *steps += 1;
        *steps > MAX_STEPS || may_sum_to(total - factor * coefficient, rest, steps)
    })
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn no_overlap_is_missed() {
        let (sizes, loops, strides) = ([3, 4], [0, 1], [-4, -1, 0, 1, 2, 4]);
        let (mut overlaps, mut proofs) = (0, 0);
        for (a, b, c, d, offset, level) in iproduct!(strides, strides, strides, strides, -5..=5, 0..2) {
            let positions =
                [(a, b, offset), (c, d, 0)].map(|(i, j, k)| AffineExpr::dim(0) * i + AffineExpr::dim(1) * j + k);
            let [first, second] = positions.each_ref().map(|position| Access {
                array: 0,
                position,
                loops: &loops,
                order: (0, true),
                accumulates: None,
            });
            let points = || iproduct!(0..sizes[0], 0..sizes[1]).map(|(i, j)| [i, j]);
            let does_overlap = iproduct!(points(), points().collect_vec()).any(|(late, early)| {
                late[..level] == early[..level]
                    && late[level] > early[level]
                    && positions[0].evaluate(&late) == positions[1].evaluate(&early)
            });
            let found = may_overlap(&first, &second, level, &sizes);
            assert!(found || !does_overlap, "{positions:?} at level {level}");
            (overlaps, proofs) = (overlaps + u32::from(does_overlap), proofs + u32::from(!found));
        }
        assert!(overlaps > 1000 && proofs > 1000);
    }
}
