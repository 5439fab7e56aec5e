//! The search for valid rows.
//!
//! Pluto finds a row by integer programming over all coefficients. Here a row has a simpler form, which covers dense
//! linear algebra and stencils. For each statement it is one of its counters or none, plus a multiple of the band's
//! earlier rows (skewing), plus a constant (shifting). The counters are found by backtracking. Given those, each
//! dependence bounds the difference of two constants, and the Bellman-Ford algorithm solves these bounds.
//!
//! For the two sweeps of a Jacobi stencil over `(t, i)`, the rows are `t`, and then `2t + i` and `2t + i + 1`.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_ir::AffineExpr;
use ropt_isl::GaveUp;

use super::group::{Group, Row};
use crate::nests::sets::{greatest, least, of_second};

/// The greatest multiples of a band's first row, and of its others, that a row may be skewed by.
const MAX_SKEW: [i64; 2] = [8, 2];
/// The most choices of a counter that one search tries.
const MAX_STEPS: usize = 500;

/// A row of a band.
pub(super) struct BandRow {
    pub row: Row,
    /// The counter that each member has in it, apart from any skew.
    pub counters: Vec<Option<usize>>,
}

/// `shifts[target] >= shifts[source] + gap`
type Bound = (usize, usize, i64);

/// A dependence, and the counters of its source and its target.
type Ends = (usize, Option<usize>, Option<usize>);

struct Search<'g> {
    group: &'g Group,
    skew: Row,
    /// Whether no dependence may cross from one iteration to another.
    is_parallel: bool,
    /// The members, in the order in which they get their counters. Each has its candidates.
    order: Vec<(usize, Vec<Option<usize>>)>,
    counters: Vec<Option<Option<usize>>>,
    /// `None` if no shifts satisfy the dependence.
    bounds: HashMap<Ends, Option<Vec<Bound>>>,
    steps: usize,
}

/// A valid row in which the anchor has this counter.
pub(super) fn find_row(group: &Group, anchor: usize, counter: usize) -> Result<Option<Row>, GaveUp> {
    let unskewed = vec![AffineExpr::default(); group.members.len()];
    Ok(Search::run(group, anchor, counter, unskewed, false)?.map(|found| found.row))
}

/// A row that carries no dependence, with the outermost of the anchor's counters that has one. Each member has a free
/// counter in it.
pub(super) fn find_parallel_row(group: &Group, anchor: usize) -> Result<Option<BandRow>, GaveUp> {
    let extents = group.members[anchor].extents(&group.sets)?;
    for &counter in group.members[anchor].free.iter().filter(|&&counter| extents[counter] > 1) {
        let unskewed = vec![AffineExpr::default(); group.members.len()];
        if let Some(found) = Search::run(group, anchor, counter, unskewed, true)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// A row for each of the anchor's free counters that can have one.
pub(super) fn find_band(group: &Group, anchor: usize) -> Result<Vec<BandRow>, GaveUp> {
    let mut band: Vec<BandRow> = Vec::new();
    for &counter in &group.members[anchor].free {
        let factors = (0..band.len()).map(|earlier| 0..=[MAX_SKEW[0], MAX_SKEW[1], 0][earlier.min(2)]);
        // A skew by the first row alone, a stencil's time, keeps the tiles of each step rectangular.
        let size = |factors: &Vec<i64>| (factors.iter().skip(1).sum::<i64>(), factors.first().copied());
        for factors in factors.multi_cartesian_product().sorted_by_key(size) {
            let skew = |member: usize| {
                izip!(&band, &factors).fold(AffineExpr::default(), |sum, (it, &by)| sum + it.row[member].clone() * by)
            };
            if let Some(found) =
                Search::run(group, anchor, counter, (0..group.members.len()).map(skew).collect(), false)?
            {
                band.push(found);
                break;
            }
        }
    }
    Ok(band)
}

impl<'g> Search<'g> {
    fn run(
        group: &'g Group,
        anchor: usize,
        counter: usize,
        skew: Row,
        is_parallel: bool,
    ) -> Result<Option<BandRow>, GaveUp> {
        let candidates = |member: usize| {
            let of = &group.members[member];
            let own = (0..of.depth).rev().sorted_by_key(|dim| (!of.free.contains(dim), *dim != counter));
            let own = own.filter(|dim| !is_parallel || of.free.contains(dim)).map(Some);
            (
                member,
                if member == anchor {
                    vec![Some(counter)]
                } else {
                    own.chain((!is_parallel).then_some(None)).collect()
                },
            )
        };
        // Neighbours come early, so that a bad choice soon shows.
        let mut order = vec![anchor];
        while order.len() < group.members.len() {
            let links = |member: &usize| {
                let joins = |own: usize, other: usize| own == *member && order.contains(&other);
                group.dependences.iter().filter(|it| joins(it.source, it.target) || joins(it.target, it.source)).count()
            };
            order.extend((0..group.members.len()).rev().filter(|member| !order.contains(member)).max_by_key(links));
        }
        let (order, counters) = (order.into_iter().map(candidates).collect(), vec![None; group.members.len()]);
        let mut search = Self { group, skew, is_parallel, order, counters, bounds: HashMap::new(), steps: 0 };
        let Some(shifts) = search.extend(0, &[])? else { return Ok(None) };
        let counters = search.counters.iter().flatten().copied().collect_vec();
        let row = (0..counters.len())
            .map(|member| search.function(member, counters[member]) + (shifts[member] - shifts[anchor]));
        Ok(Some(BandRow { row: row.collect(), counters }))
    }

    fn function(&self, member: usize, counter: Option<usize>) -> AffineExpr {
        counter.map(AffineExpr::dim).unwrap_or_default() + self.skew[member].clone()
    }

    /// Chooses counters for the members from this position of the order on, and returns the shifts.
    fn extend(&mut self, position: usize, bounds: &[Bound]) -> Result<Option<Vec<i64>>, GaveUp> {
        let shifts = solve(self.counters.len(), bounds);
        let Some((member, candidates)) = self.order.get(position).filter(|_| shifts.is_some()).cloned() else {
            return Ok(shifts);
        };
        for candidate in candidates {
            self.steps += 1;
            if self.steps > MAX_STEPS + self.order.len() {
                break;
            }
            self.counters[member] = Some(candidate);
            if let Some(more) = self.bounds_of(member)?
                && let Some(shifts) = self.extend(position + 1, &[bounds, &more].concat())?
            {
                return Ok(Some(shifts));
            }
        }
        self.counters[member] = None;
        Ok(None)
    }

    /// What the dependences between a member and those that have their counters ask of the shifts.
    fn bounds_of(&mut self, member: usize) -> Result<Option<Vec<Bound>>, GaveUp> {
        let mut all = Vec::new();
        for (number, dependence) in self.group.dependences.iter().enumerate() {
            let (source, target) = (dependence.source, dependence.target);
            let Some((from, to)) = self.counters[source].zip(self.counters[target]) else { continue };
            if (source != member && target != member) || !(self.is_parallel || dependence.is_ordered()) {
                continue;
            }
            if !self.bounds.contains_key(&(number, from, to)) {
                let steps = of_second(&self.function(target, to)) - self.function(source, from);
                let fewest = least(&dependence.pairs, dependence.space, &steps)?;
                let bounds = match fewest {
                    Some(fewest) if self.is_parallel => (greatest(&dependence.pairs, dependence.space, &steps)?
                        == Some(fewest))
                    .then(|| vec![(source, target, -fewest), (target, source, fewest)]),
                    _ => fewest.map(|fewest| vec![(source, target, -fewest)]),
                };
                self.bounds.insert((number, from, to), bounds);
            }
            let Some(bounds) = &self.bounds[&(number, from, to)] else { return Ok(None) };
            all.extend(bounds);
        }
        Ok(Some(all))
    }
}

/// The least shifts, none negative, that satisfy the bounds. `None` if a cycle of them contradicts itself.
fn solve(count: usize, bounds: &[Bound]) -> Option<Vec<i64>> {
    let mut shifts = vec![0; count];
    for _ in 0..=count {
        let before = shifts.clone();
        bounds.iter().for_each(|&(source, target, gap)| shifts[target] = shifts[target].max(shifts[source] + gap));
        if shifts == before {
            return Some(shifts);
        }
    }
    None
}
