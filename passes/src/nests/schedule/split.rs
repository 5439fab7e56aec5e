//! Index-set splitting: a statement whose instances differ in their dependences becomes several.

use itertools::Itertools;
use ropt_isl::GaveUp;

use super::group::{Group, Member};
use crate::nests::condition::Condition;
use crate::nests::dependences::Kind;
use crate::nests::sets::Space;

/// Each pivot triples the parts.
const MAX_PIVOTS: usize = 2;

/// In a tile, sets apart the instances of each reduction whose operands the tile does not write.
///
/// A tile of LU runs `A[i][j] -= A[i][k] * A[k][j]` for all `k` below `i` and `j`. Where `k` is left of the tile and
/// above it, both operands are final, and those instances are a plain matmul. Only the few others wait for each other.
pub(super) fn split_off_products(group: &Group) -> Result<Group, GaveUp> {
    let mut parts = Vec::new();
    for (number, member) in group.members.iter().enumerate() {
        let (mut rest, mut coupled) = (member.instances.clone(), Vec::new());
        let is_reduction = member.free.iter().any(|&dim| member.reduces(dim));
        for dependence in group.dependences.iter().filter(|_| is_reduction) {
            let Space(first, second) = dependence.space;
            let readers = match dependence.kind {
                Kind::Flow if dependence.target == number => dependence.pairs.project_out(0..first),
                Kind::Anti if dependence.source == number => dependence.pairs.project_out(first..first + second),
                _ => continue,
            };
            coupled.push(member.with_instances(rest.intersect(&readers).coalesce()));
            rest = rest.subtract(&readers).coalesce();
        }
        let is_split = !coupled.is_empty() && !rest.is_empty()?;
        parts.push(if is_split { [vec![member.with_instances(rest)], coupled].concat() } else { vec![member.clone()] });
    }
    group.split(parts)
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
        fixed.map(|read| own.clone() - read.clone())
    });
    let pivots = pivots.unique().collect_vec();
    if member.is_part || group.dependences.is_empty() || !(1..=MAX_PIVOTS).contains(&pivots.len()) {
        return Ok(None);
    }
    let sides = pivots.iter().map(|at| {
        [Condition::all([at.clone() * -1 - 1]), Condition::zero([at.clone()]), Condition::all([at.clone() - 1])]
    });
    let parts = sides.multi_cartesian_product().map(|conditions| {
        let instances = member.instances.intersect(&group.sets.points(Space::of(member.depth), &conditions));
        let mut part: Member = member.with_instances(instances);
        part.is_part = true;
        part
    });
    let split = group.split(vec![parts.collect()])?;
    Ok((split.components().len() > 1).then_some(split))
}
