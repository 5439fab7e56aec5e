//! Index-set splitting: a statement whose instances differ in their dependences becomes several.

use itertools::{Itertools, iproduct, izip};
use ropt_ir::AffineExpr;
use ropt_isl::GaveUp;

use super::group::{Group, Member};
use super::rows::BandRow;
use crate::nests::condition::Condition;
use crate::nests::dependences::Kind;
use crate::nests::model::Access;
use crate::nests::sets::Space;

/// Each pivot triples the parts.
const MAX_PIVOTS: usize = 3;

/// An expression, and the width of the range from 0 that it is compared with.
type Pivot = (AffineExpr, i64);

/// The parts of a member in which each pivot is below its range, in it, and above it.
fn by_signs(group: &Group, member: &Member, pivots: &[Pivot]) -> Vec<Member> {
    let sides = |(at, width): &Pivot| {
        let (start, end) = (at.clone(), at.clone() - *width);
        let not = |expr: &AffineExpr| expr.clone() * -1 - 1;
        [Condition::all([not(&start)]), Condition::all([start, not(&end)]), Condition::all([end])]
    };
    let part = |conditions: Vec<Condition>| {
        member.with_instances(member.instances.intersect(&group.sets.points(Space::of(member.depth), &conditions)))
    };
    pivots.iter().map(sides).multi_cartesian_product().map(part).collect()
}

/// Splits each reduction where the elements that it reads pass from one tile into another. `cuts` has the rows that
/// were tiled, each with its size.
///
/// A tile of LU runs `A[i][j] -= A[i][k] * A[k][j]` for all `k` below `i` and `j`. Where `k` is left of the tile and
/// above it, both operands are final, and those instances are a plain matmul. Only the few others wait for each other.
pub(super) fn split_at_tile_borders(group: &Group, cuts: &[(&BandRow, i64)]) -> Result<Group, GaveUp> {
    let parts = group.members.iter().enumerate().map(|(number, member)| {
        let writers = group.dependences.iter().filter_map(|it| match it.kind {
            Kind::Flow if it.target == number => Some(it.source),
            Kind::Anti if it.source == number => Some(it.target),
            _ => None,
        });
        let pivots = iproduct!(writers, member.statement.operands(), cuts).filter_map(|(writer, read, (cut, size))| {
            let written = at_element(&cut.row[writer], &group.members[writer].statement.target, read)?;
            Some((written - cut.row[number].clone().floor_div(*size) * *size, *size))
        });
        let is_along_reduction = |(at, _): &Pivot| member.free.iter().any(|&dim| at.uses(dim) && member.reduces(dim));
        by_signs(group, member, &pivots.filter(is_along_reduction).unique().take(MAX_PIVOTS).collect_vec())
    });
    group.split(parts.collect())
}

/// The value of a function of a statement's counters, at the instances that write the element which `read` reads.
fn at_element(function: &AffineExpr, target: &Access, read: &Access) -> Option<AffineExpr> {
    let counter = |dim: usize| {
        let (own, other) = izip!(&target.index, &read.index).find(|(own, _)| own.used_dims() == [dim])?;
        Some((other.clone() - own.offset()) * own.stride(dim).filter(|stride| stride.abs() == 1)?)
    };
    (target.array == read.array && function.used_dims().into_iter().all(|dim| counter(dim).is_some())).then_some(())?;
    Some(function.substitute(&|dim| counter(dim).expect("the element fixes the counter")))
}

/// Splits a statement that reads a pivot of the array that it writes, in the parts before, at and after the pivot.
///
/// In step `k` of Floyd and Warshall's algorithm, `p[i][j]` reads `p[i][k]` and `p[k][j]`, which the same step writes.
/// So neither loop is parallel, but both are in each of the nine parts that `i = k` and `j = k` divide the array in.
pub(super) fn split_at_pivots(group: &Group) -> Result<Option<Group>, GaveUp> {
    let [member] = &group.members[..] else { return Ok(None) };
    let target = &member.statement.target;
    let is_free = |dim: &usize| member.free.contains(dim);
    let pivots = target.index.iter().enumerate().flat_map(|(position, own)| {
        let reads = member
            .statement
            .operands()
            .filter(|read| read.array == target.array)
            .map(move |read| &read.index[position]);
        let fixed = reads.filter(|read| !read.used_dims().iter().any(is_free) && own.used_dims().iter().any(is_free));
        fixed.map(|read| (own.clone() - read.clone(), 1))
    });
    let pivots = pivots.unique().collect_vec();
    if member.is_part || group.dependences.is_empty() || !(1..=MAX_PIVOTS).contains(&pivots.len()) {
        return Ok(None);
    }
    let parts = by_signs(group, member, &pivots).into_iter().update(|part| part.is_part = true);
    let split = group.split(vec![parts.collect()])?;
    Ok((split.components().len() > 1).then_some(split))
}
