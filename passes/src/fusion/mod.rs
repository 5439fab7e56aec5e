//! Passes that reshape the dataflow graph, and decide which nodes run together.
//!
//! Fusion happens at three depths. Into one expression: [`elementwise`]. Into one loop nest: [`siblings`]. Into one
//! loop over tiles, with intermediates that stay in cache: [`tiles`]. The other passes put loops into a form that
//! tiles and vectorises well.

mod blocked_sums;
mod collapse;
mod elementwise;
mod grouping;
mod layouts;
mod pads;
mod products;
mod shuffles;
mod siblings;
mod split;
mod split_for_threads;
mod stencils;
mod tiles;
mod winograd;

pub(crate) use blocked_sums::BlockSums;
pub(crate) use collapse::CollapseLoops;
pub(crate) use elementwise::{FuseElementwise, fuse as fuse_elementwise};
pub(crate) use grouping::{FusionPolicy, NodeGroup, Uses, form_groups};
pub(crate) use layouts::ChooseLayouts;
pub(crate) use pads::PreferPads;
pub(crate) use products::PackProducts;
pub(crate) use shuffles::{ExpandTransposes, PlanInterleaves};
pub(crate) use siblings::FuseSiblings;
pub(crate) use split::{PartsGo, ReductionSplit, Stage, can_overrun, split_reductions};
pub(crate) use split_for_threads::SplitReductions;
pub(crate) use stencils::InlineStencils;
pub(crate) use tiles::{FuseTiles, best_groups, fuse_tiles, read_groups};
pub(crate) use winograd::Winograd;
