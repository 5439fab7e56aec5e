//! Blocked summation, which keeps long float sums accurate.
//!
//! The error of a sum grows with the number of terms that one accumulator takes in a row. Added one by one in `f32`,
//! four million tenths give 384,475. As 15,625 blocks of 256, whose sums are blocked in the same way, they give 400,000.

use std::cell::Cell;

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_dialects::linalg::Structured;
use ropt_ir::{Configurable, Op, Options, Pass, Result, Size};

use super::split::{ReductionSplit, Stage, split_reductions};
use super::split_for_threads::results_are_side_by_side;
use crate::gpu::is_shared_by_a_team;
use crate::graph::{self, Body, GROUP, Graph, Node, Segment, Tensor, typical_count};
use crate::{Device, Target};

/// The terms that one accumulator takes in a block.
const BLOCK: i64 = 256;
/// A sum is blocked if one accumulator would take more terms than this.
const LONGEST_SUM: i64 = 1024;
/// The same limit for a contraction. Matmuls of the usual depths are not blocked, as in BLAS libraries for GPUs.
const LONGEST_CONTRACTION: i64 = 4096;
/// A sum of open length gets this many levels of blocks. Each is more code, and few calls would need another.
const OPEN_LEVELS: u32 = 2;
/// The blocks' sums may have this many elements, or an eighth of the operands' if that is more.
const MIN_PARTIAL_SUMS: i64 = 1 << 16;
/// The least number of GPU threads that share a row long enough to matter here.
const GPU_ACCUMULATORS: i64 = 256;

#[derive(Default)]
pub(crate) struct BlockSums {
    scalar: bool,
}

impl Configurable for BlockSums {
    const NAME: &'static str = "ropt-block-sums";
    const SUMMARY: &'static str =
        "Splits a long float sum into sums of short blocks and a sum over those, which bounds its rounding error.";

    fn options(&mut self, options: &mut Options) {
        options.add("scalar", &mut self.scalar, "Assumes that the sums will run as plain loops, without vectors.");
    }
}

impl Pass for BlockSums {
    fn run(&self, root: Op) -> Result<()> {
        let is_long = |op: Op| {
            let is_float = |result: &ropt_ir::Value| result.ty().element().is_some_and(|ty| ty.is_float());
            let is_long = |structured: Structured| {
                let points = structured.loops.iter().fold(1i64, |points, &size| points.saturating_mul(size));
                match Size::any_open(&structured.loops) {
                    true => structured.loops.len() > op.result().ty().shape().len(),
                    false => points > op.result().ty().element_count().saturating_mul(LONGEST_SUM),
                }
            };
            op.attr(GROUP).is_none() && op.results().iter().any(is_float) && Structured::of(op).is_some_and(is_long)
        };
        let machine = match () {
            () if self.scalar => Machine::Scalar,
            () if Device::of(root).is_ok() => Machine::Gpu,
            () => Some(Target::of(root)?)
                .filter(|target| target.capabilities.all_lane_types)
                .map_or(Machine::Scalar, |target| Machine::Vectors(Box::new(target))),
        };
        Segment::for_each_where(root, is_long, |segment, old| {
            let level = Cell::new(0);
            let new = split_reductions(&old, |graph, node, stage| {
                let is_open = Size::any_open(node.reduction());
                level.set(if stage == Stage::Original {
                    1
                } else {
                    level.get() + u32::from(is_open && stage == Stage::Combining)
                });
                blocked(graph, node, &machine, stage).filter(|_| !is_open || level.get() <= OPEN_LEVELS)
            });
            Ok(graph::write(&new, segment.builder(), &segment.inputs))
        })
    }
}

/// How floats will be added.
enum Machine {
    Scalar,
    Vectors(Box<Target>),
    Gpu,
}

impl Machine {
    /// The least number of accumulators that will share the terms of each result.
    fn accumulators(&self, graph: &Graph, node: &Node<Tensor>) -> i64 {
        let most = match self {
            Self::Gpu if is_shared_by_a_team(graph, node) => return GPU_ACCUMULATORS,
            Self::Vectors(target) if !results_are_side_by_side(graph, node) => target.lanes(node.elements[0]),
            _ => return 1,
        };
        let positions = node.body().into_iter().flat_map(Body::reads);
        let positions =
            positions.map(|(operand, index)| node.position(index, graph.shape(node.operands[operand]))).collect_vec();
        let is_contiguous = |dim: usize| positions.iter().any(|position| position.stride(dim) == Some(1));
        let runs = node.loops().into_iter().enumerate().skip(node.shape.len()).filter(|&(dim, _)| is_contiguous(dim));
        runs.map(|(_, size)| Size(size).typical().min(most)).max().unwrap_or(1)
    }
}

/// `None` if the node is no float sum, or is short enough. A stage of a blocked sum has to be nearly as short as a block.
fn blocked(graph: &Graph, node: &Node<Tensor>, machine: &Machine, stage: Stage) -> Option<ReductionSplit> {
    let (body, sizes) = (node.body()?, node.reduction());
    let (_, summand) = body.combiners()?.into_iter().find(|&(op, _)| op == ScalarOp::AddF)?;
    let longest = match body.applies(summand, ScalarOp::MulF) {
        _ if stage != Stage::Original => 2 * BLOCK,
        Some(_) => LONGEST_CONTRACTION,
        None => LONGEST_SUM,
    };
    let accumulators = machine.accumulators(graph, node);
    if Size::any_open(sizes) {
        // A GPU's generator blocks any open sum by itself, and a processor's one along the lanes of its vectors.
        let is_left_whole = longest == LONGEST_CONTRACTION
            || stage == Stage::Partial
            || matches!(machine, Machine::Gpu)
            || (accumulators > 1 && matches!(machine, Machine::Vectors(_)));
        return open_blocks(sizes, BLOCK * accumulators).filter(|_| !is_left_whole);
    }
    let elements = |shape: &[i64]| (typical_count(shape) as i64).max(1);
    let length = elements(sizes);
    let read: i64 = body.reads().map(|(operand, _)| elements(graph.shape(node.operands[operand]))).sum();
    let most_blocks = (read / 8).max(MIN_PARTIAL_SUMS) / elements(&node.shape);
    if length / accumulators <= longest || most_blocks < 2 {
        return None;
    }
    let block = (BLOCK * accumulators).max(length / most_blocks);
    let dim = (0..sizes.len()).find(|&dim| elements(&sizes[dim + 1..]) <= block)?;
    let size = block / elements(&sizes[dim + 1..]);
    Some(ReductionSplit::new(dim, size, sizes[dim] / size))
}

/// For a sum whose length is open: blocks of about `block` terms, and as many as the length calls for.
fn open_blocks(sizes: &[i64], block: i64) -> Option<ReductionSplit> {
    let split = |dim: usize| {
        let size = (block / typical_count(&sizes[dim + 1..]) as i64).max(1);
        let may_be_long = Size(sizes[dim]).is_open() && Size(sizes[dim]).bounds().max > LONGEST_SUM / BLOCK * size;
        may_be_long.then(|| ReductionSplit::new(dim, size, Size(sizes[dim]).floor_div(size).0))
    };
    (0..sizes.len()).rev().find_map(split)
}
