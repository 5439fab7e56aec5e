//! Chooses a new order for the instances of a nest's statements.
//!
//! A *row* gives each statement an affine function of its counters, and becomes a loop that runs the instances in the
//! order of that function. A row is valid if no dependence goes backwards in it. As in Pluto (Bondhugula et al., 2008),
//! rows that are all valid at once form a *band*, which may be tiled.
//!
//! [`plan`] works from the outside in, as Allen and Kennedy's algorithm does. It distributes the statements, fuses some
//! again, finds [rows](rows) for each group, [tiles](tiles) them, and goes on with the dependences that are left inside
//! one iteration. For a perfect nest, [`registers`] then chooses the order of the loops and the register tile, and
//! [`generate`] has isl make the loops.

mod cost;
mod generate;
mod group;
mod plan;
mod registers;
mod remark;
mod rows;
mod split;
mod tiles;

use std::num::NonZeroU32;

use ropt_ir::{Configurable, Op, Options, Pass, Result};

use self::group::Group;
use self::plan::{Planner, Stage};
use super::find::for_each_nest;
use super::marks::Marks;
use super::model::Node;
use super::read::Reading;
use super::{Refusal, work};
use crate::Target;

/// Tiling adds loops, and the model has room for twice this many.
const MAX_SOURCE_DEPTH: usize = 8;

pub(super) struct ScheduleLoops {
    tile: bool,
    tile_size: Option<NonZeroU32>,
    fuse: bool,
    grid: bool,
}

impl Default for ScheduleLoops {
    fn default() -> Self {
        Self { tile: true, tile_size: None, fuse: true, grid: false }
    }
}

impl Configurable for ScheduleLoops {
    const NAME: &'static str = "ropt-schedule-loops";
    const SUMMARY: &'static str = "Distributes, fuses, interchanges, skews and tiles loop nests as their dependences allow, and marks loops for threads, vectors and register tiles.";

    fn options(&mut self, options: &mut Options) {
        options.add("tile", &mut self.tile, "Tiles for the caches, time steps included.");
        options.add(
            "tile-size",
            &mut self.tile_size,
            "The size of all tiles, in nests of any size; without it, the cost model's.",
        );
        options.add("fuse", &mut self.fuse, "Fuses loops that share data.");
        options.add(
            "grid",
            &mut self.grid,
            "Schedules for a GPU: all parallel loops go outside and are marked for threads.",
        );
    }
}

impl Pass for ScheduleLoops {
    fn run(&self, root: Op) -> Result<()> {
        let (mut target, mut failure) = (None, Ok(()));
        for_each_nest(root, &|_| true, &mut |op, reading| {
            let is_scheduled = |reading: &Reading| reading.ops.iter().flat_map(|op| op.walk()).any(Marks::are_on);
            let Some(mut reading) = reading.ok().filter(|reading| !is_scheduled(reading)) else { return };
            let target =
                match target.get_or_insert_with(|| if self.grid { Ok(Target::default()) } else { Target::of(root) }) {
                    Ok(target) => target,
                    Err(error) => return failure = Err(error.clone()),
                };
            // Vectors and threads alone take isl much less work than tiles do.
            let plainly = |_| {
                reading.sets.renew_budget();
                Self { tile: false, fuse: false, ..*self }.schedule(&reading, target)
            };
            match self.schedule(&reading, target).or_else(plainly) {
                Ok((body, summary)) => {
                    op.remark(summary);
                    let work = work::attribute(&reading.nest);
                    reading.nest.body = body;
                    reading.replace(|b, writer| {
                        writer.nodes(b, &writer.nest.body, 0);
                        writer.first_loop.zip(work).into_iter().for_each(|(op, (name, work))| op.set_attr(name, work));
                    });
                }
                Err(refusal) => refusal.report(op),
            }
        });
        failure
    }
}

impl ScheduleLoops {
    /// The new body, and what was done.
    fn schedule(&self, reading: &Reading, target: &Target) -> Result<(Vec<Node>, String), Refusal> {
        let all = reading.nest.statements();
        if all.iter().any(|placed| placed.depth() > MAX_SOURCE_DEPTH) {
            return Err(Refusal::new(format!("it has more than {MAX_SOURCE_DEPTH} loops inside each other")));
        }
        let mut planner = Planner::new(&reading.nest, target, self);
        let tree = planner.plan(&Group::of(reading, &all)?, Stage::outermost(target, self))?;
        Ok((generate::nodes(&tree, &reading.context)?, planner.remark.to_string()))
    }
}
