//! Tiles for the caches, and the loops that threads share.

use itertools::{Itertools, izip};
use num_integer::{div_ceil, lcm};
use ropt_ir::AffineExpr;
use ropt_isl::GaveUp;

use super::group::{Group, Member, Row};
use super::plan::{Planner, Stage, Tree};
use super::remark::Step;
use super::rows::{BandRow, find_band, find_parallel_row};
use super::split::split_at_tile_borders;
use crate::nests::Refusal;
use crate::nests::marks::{Carries, Marks};

/// The scalar instructions that repay waking the threads, which takes about two microseconds.
const THREAD_WORK: f64 = 100_000.0;
/// Each thread should get this many tiles, so that all end at about the same time.
const TILES_PER_THREAD: i64 = 4;
/// A GPU's kernel costs a launch, so a short parallel loop inside a sequential one is better left to one thread.
const GRID_WORK: f64 = 1000.0;
/// The least rows of a stencil's tile.
const STRIP: i64 = 8;
const THREADS: Marks = Marks { carries: Carries::Nothing, threads: true, ..Marks::NONE };

/// Rows that are cut in tiles, each with its size.
type Cuts<'r> = Vec<(&'r BandRow, i64)>;

impl Planner<'_, '_> {
    /// Whether the group has enough work for tiles or threads.
    pub fn is_large(&self, group: &Group) -> Result<bool, GaveUp> {
        Ok(self.options.tile_size.is_some() || group.work()? >= if self.options.grid { GRID_WORK } else { THREAD_WORK })
    }

    /// The group's schedule, if it gains from tiles or from threads at this level.
    pub fn tile(&mut self, group: &Group, anchor: usize, stage: Stage) -> Result<Option<Tree>, Refusal> {
        if group.members[anchor].free.is_empty() || !self.is_large(group)? {
            return Ok(None);
        }
        if self.options.grid {
            return self.grid(group, anchor);
        }
        let parallel = find_parallel_row(group, anchor)?;
        if stage.may_tile && (parallel.is_none() || group.members[anchor].has_reuse()) {
            let band = find_band(group, anchor)?;
            let (mut cuts, is_stencil) = self.cuts(group, anchor, &band)?;
            cuts.iter_mut()
                .for_each(|(_, size)| *size = self.options.tile_size.map_or(*size, |given| given.get().into()));
            if !cuts.is_empty() {
                let sizes = cuts.iter().map(|(_, size)| *size).collect();
                let is_skewed = cuts.iter().any(|(cut, _)| cut.row[anchor].terms().len() > 1);
                self.remark.done.insert(Step::Tiled { sizes, is_skewed, has_time: is_stencil });
                return self.tile_loops(group, anchor, &cuts, stage).map(Some);
            }
        }
        // Inside a tile, the loops are short, and each call of the pool must repay more than its own cost.
        let has_work = stage.may_tile || self.options.tile_size.is_some() || group.work()? >= 4.0 * THREAD_WORK;
        let Some(parallel) =
            parallel.filter(|_| (stage.may_thread && has_work) || (stage.may_tile && group.components().len() > 1))
        else {
            return Ok(None);
        };
        let size =
            self.options.tile_size.map_or(self.strip_size(group, anchor, &parallel)?, |given| given.get().into());
        if group.components().len() > 1 {
            self.remark.done.insert(Step::Fused);
        }
        self.tile_loops(group, anchor, &vec![(&parallel, size)], stage).map(Some)
    }

    /// Which rows of a band to cut, and whether the first is a stencil's time.
    fn cuts<'r>(&self, group: &Group, anchor: usize, band: &'r [BandRow]) -> Result<(Cuts<'r>, bool), GaveUp> {
        let member = &group.members[anchor];
        let counter = |row: &BandRow| row.counters[anchor].expect("the anchor has a counter in each row");
        if band.len() < 2 {
            return Ok((Vec::new(), false));
        }
        let extents = member.extents(&group.sets)?;
        // An array of two time steps is indexed by a remainder of the time.
        let moves = |expr: &AffineExpr| expr.stride(counter(&band[0])).is_some_and(|stride| stride != 0);
        if !member.statement.accesses().flat_map(|access| &access.index).any(moves) {
            let extents = band.iter().map(|row| extents[counter(row)]).collect_vec();
            return Ok((izip!(band, self.stencil_sizes(group, &extents)?).collect(), true));
        }
        // A reduction stays whole, so that a tile is one long matmul.
        let deepest = || group.members.iter().enumerate().filter(|(_, other)| other.free.len() >= member.free.len());
        let is_reduction =
            |row: &BandRow| deepest().all(|(at, other)| row.counters[at].is_some_and(|dim| other.reduces(dim)));
        let has_reduction = member.free.iter().any(|&dim| member.reduces(dim) || member.has_reuse());
        if has_reduction && band.iter().any(|row| row.row[anchor].terms().len() > 1) {
            return Ok((Vec::new(), false));
        }
        let kept = band.iter().filter(|row| !is_reduction(row)).collect_vec();
        // This many columns and rows hold a whole number of the usual register tiles.
        let unit = lcm(3 * self.target.lanes(self.nest.arrays[member.statement.target.array].element).min(16), 24);
        let sizes = match (has_reduction, group.dependences.iter().any(|it| it.is_ordered())) {
            // The part of a tile that waits for itself grows with the tile.
            (true, true) => [unit, unit],
            (true, false) => [2 * unit, unit],
            (false, _) => [256, 64],
        };
        let sizes = sizes.into_iter().chain(std::iter::repeat(1)).take(kept.len()).collect_vec();
        Ok((izip!(kept, sizes.into_iter().rev()).collect(), false))
    }

    /// Tile sizes for the time and then for the space of a stencil. The last ones may be missing, since long rows are best for
    /// vectors. All are missing if tiles would not pay.
    fn stencil_sizes(&self, group: &Group, extents: &[i64]) -> Result<Vec<i64>, GaveUp> {
        let (steps, space) = (extents[0], &extents[1..]);
        let points: f64 = space.iter().map(|&extent| extent as f64).product();
        let arrays =
            group.members.iter().flat_map(|member| member.statement.accesses()).map(|access| access.array).unique();
        let large = arrays.map(|array| &self.nest.arrays[array]).filter(|array| array.length() as f64 >= points);
        let point_bytes = large.map(|array| array.element.bytes()).sum::<i64>().max(1);
        let [l1, l2, _] = self.target.cache_bytes.map(|bytes| (bytes / 2 / point_bytes).max(64));
        let parts = TILES_PER_THREAD * self.target.threads;
        let time = (steps / parts).clamp(4, 16);
        let (&row, outer) = space.split_last().expect("the band has two rows");
        if outer.is_empty() {
            return Ok(if row > 4 * l1 || self.options.tile_size.is_some() { vec![4 * time, l1] } else { Vec::new() });
        }
        let cut_row = (row > l2 / 8 || self.options.tile_size.is_some()).then_some(l2 / 16);
        let (rows, whole_strips) = (l2 / cut_row.unwrap_or(row), |size: i64| (size / STRIP).max(1) * STRIP);
        // A tile moves with each step, so a short space needs few steps in a tile for a wavefront to have many.
        let mut sizes = vec![time.min((outer[0] / parts - STRIP) / 2).max(3)];
        match outer {
            [only] => sizes.push(whole_strips(rows.min(only / parts))),
            // Long runs of memory matter more here than the L2 cache does, so the inner dimensions are cut last.
            [.., plane] if cut_row.is_none() && *plane <= rows / 2 => sizes.extend(outer[1..].iter().map(|_| STRIP)),
            _ => sizes.extend(outer[1..].iter().map(|_| STRIP).chain([whole_strips(rows / 4)])),
        }
        Ok(sizes.into_iter().chain(cut_row).collect())
    }

    /// How many iterations of a parallel row a thread takes at a time.
    fn strip_size(&self, group: &Group, anchor: usize, row: &BandRow) -> Result<i64, GaveUp> {
        let (member, counter) = (&group.members[anchor], row.counters[anchor].expect("the anchor has a counter"));
        let extent = member.extents(&group.sets)?[counter];
        let is_along_rows = |member: &Member, dim: usize| {
            member
                .statement
                .accesses()
                .filter(|it| self.nest.address(it).stride(dim).is_some_and(|stride| stride.abs() == 1))
                .count()
                * 2
                > member.statement.accesses().filter(|it| it.uses(dim)).count()
        };
        // A strip that cuts the rows of an array should leave long pieces, for the prefetcher. Any other should be
        // narrow, so that fused statements find its data in the cache.
        let size = match is_along_rows(member, counter) {
            true => div_ceil(extent, self.target.threads).min(4096),
            false => (extent / (TILES_PER_THREAD * self.target.threads))
                .min((extent as f64 * THREAD_WORK / group.work()?) as i64),
        };
        Ok(div_ceil(size.max(1), 16) * 16)
    }

    fn tile_loops(&mut self, group: &Group, anchor: usize, cuts: &Cuts, stage: Stage) -> Result<Tree, Refusal> {
        let (extents, mut parallel, mut sequential) =
            (group.members[anchor].extents(&group.sets)?, Vec::new(), Vec::new());
        for (cut, size) in cuts {
            let row: Row = cut.row.iter().map(|function| function.clone().floor_div(*size)).collect();
            let count = div_ceil(extents[cut.counters[anchor].expect("the anchor has a counter")], *size);
            if group.carried_by(&row)?.is_none() { &mut parallel } else { &mut sequential }.push((row, count));
        }
        let (mut loops, mut tiles) = (Vec::new(), 1i64);
        for (row, count) in parallel {
            let threads = stage.may_thread && count > 1 && tiles < TILES_PER_THREAD * self.target.threads;
            tiles = tiles.saturating_mul(count);
            loops.push((row, Marks { threads, ..THREADS }));
        }
        let mut sequential = sequential.into_iter().map(|(row, count)| (row, count, Marks::NONE)).collect_vec();
        // No tile depends on another whose first two coordinates have the same sum.
        if let [(first, rows, _), (second, columns, marks), ..] = &mut sequential[..]
            && stage.may_thread
            && tiles == 1
            && (self.options.tile_size.is_some() || group.work()? >= THREAD_WORK * (*rows + *columns) as f64)
        {
            let front: Row = izip!(&*first, &*second).map(|(first, second)| first.clone() + second.clone()).collect();
            if group.enter(&front, Marks::NONE)?.carried_by(first)?.is_none() {
                (*second, *marks) = (std::mem::replace(first, front), THREADS);
                self.remark.done.insert(Step::Wavefronts);
            }
        }
        loops.extend(sequential.into_iter().map(|(row, _, marks)| (row, marks)));
        let is_threaded = loops.iter().any(|(_, marks)| marks.threads);
        if is_threaded {
            self.remark.done.insert(Step::Threads);
        }
        let mut inner = group.clone();
        for (row, marks) in &loops {
            inner = inner.enter(row, *marks)?;
        }
        let is_stencil = cuts.iter().any(|(cut, _)| cut.row[anchor].terms().len() > 1);
        let inner = if is_stencil { inner } else { split_at_tile_borders(&inner, cuts)? };
        let may_thread = stage.may_thread && !is_threaded && cuts.len() == 1 && loops[0].1.carries != Carries::Nothing;
        let tree = self.plan(&inner, Stage { may_tile: false, may_thread })?;
        Ok(loops.iter().fold(tree, |tree, _| Tree::Loop(Box::new(tree))))
    }

    /// Makes all parallel rows the loops of a GPU's grid. The innermost of them is the one along the rows of the target.
    fn grid(&mut self, group: &Group, anchor: usize) -> Result<Option<Tree>, Refusal> {
        let (mut inner, mut rows) = (group.clone(), Vec::new());
        while let Some(found) = find_parallel_row(&inner, anchor)? {
            inner = inner.enter(&found.row, THREADS)?;
            rows.push(found);
        }
        let address = self.nest.address(&group.members[anchor].statement.target);
        rows.sort_by_key(|found| {
            found.counters[anchor].and_then(|dim| address.stride(dim)).map(|stride| -stride.abs())
        });
        let mut loops = rows.into_iter().map(|found| (found.row, THREADS)).collect_vec();
        if loops.is_empty() {
            loops = self.point_wavefront(group, anchor)?;
        }
        if loops.is_empty() {
            return Ok(None);
        }
        self.remark.done.insert(Step::Grid);
        let inner = loops.iter().try_fold(group.clone(), |inner, (row, marks)| inner.enter(row, *marks))?;
        let tree = self.plan(&inner, Stage { may_tile: false, may_thread: false })?;
        Ok(Some(loops.iter().fold(tree, |tree, _| Tree::Loop(Box::new(tree)))))
    }

    /// For a single statement without a parallel loop inside its outermost, as in Gauss-Seidel: the sum of a band's rows,
    /// and then all but the last of them.
    fn point_wavefront(&mut self, group: &Group, anchor: usize) -> Result<Vec<(Row, Marks)>, GaveUp> {
        let band = if group.members.len() == 1 { find_band(group, anchor)? } else { Vec::new() };
        if band.len() < 2 || find_parallel_row(&group.enter(&band[0].row, Marks::NONE)?, anchor)?.is_some() {
            return Ok(Vec::new());
        }
        let front = vec![band.iter().fold(AffineExpr::default(), |sum, it| sum + it.row[0].clone())];
        let (mut inner, mut loops) = (group.enter(&front, Marks::NONE)?, vec![(front, Marks::NONE)]);
        for found in &band[..band.len() - 1] {
            let row = vec![AffineExpr::dim(found.counters[0].expect("the anchor has a counter"))];
            if inner.carried_by(&row)?.is_some() {
                return Ok(Vec::new());
            }
            inner = inner.enter(&row, THREADS)?;
            loops.push((row, THREADS));
        }
        self.remark.done.insert(Step::Wavefronts);
        Ok(loops)
    }
}
