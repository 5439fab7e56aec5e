//! When a GPU splits a reduction: if it has too few results to fill the device.
//!
//! The sum of 64 million numbers has one result, and so would run in one block. Split, it is some two thousand partial
//! sums with a block each, and a second kernel adds those. Atomics would save that kernel, but the order of the adds,
//! and so the result, would change from call to call.
//!
//! If the length is open, the typical one decides the size of a part, and the number of parts grows with the length.

use ropt_ir::{Configurable, Op, Pass, Result, Size};

use super::matmul::Matmul;
use super::reads::{element_count, narrow_columns, reduces_rows, reduction_length};
use super::{Device, THREADS, aligned_width, div_ceil, typical, typical_shape};
use crate::fusion::{PartsGo, ReductionSplit, Stage, can_overrun, split_reductions};
use crate::graph::{Graph, Node, Tensor, rewrite_ungrouped};

/// The shortest part of a row, which a whole block reduces.
const MIN_ROW_PART: i64 = 16 << 10;
/// The shortest part of a column, which a few threads reduce.
const MIN_COLUMN_PART: i64 = 128;
/// The shortest part of a matmul's K.
const MIN_MATMUL_PART: i64 = 512;
/// The results that one block typically computes, of a column reduction and of a matmul.
const COLUMNS_IN_A_BLOCK: i64 = 128;
const MATMUL_RESULTS_IN_A_BLOCK: i64 = 64 * 64;
/// A padded part of the innermost loop is a multiple of this, which keeps vectors aligned.
const PART_ALIGNMENT: i64 = 64;

#[derive(Default)]
pub(super) struct TreeReductions;

impl Configurable for TreeReductions {
    const NAME: &'static str = "ropt-tree-reductions";
    const SUMMARY: &'static str = "Splits a reduction with too few results for a GPU into parts, padded to one size, and a second stage over the parts.";
}

impl Pass for TreeReductions {
    fn run(&self, root: Op) -> Result<()> {
        let device = Device::of(root)?;
        rewrite_ungrouped(root, |old| {
            // The partial results fill the device, but the stage that combines them may again be too long.
            Ok(split_reductions(&old, |graph, node, stage| match stage {
                Stage::Partial => None,
                Stage::Original | Stage::Combining => choose(graph, node, &device),
            }))
        })
    }
}

fn choose(graph: &Graph, node: &Node<Tensor>, device: &Device) -> Option<ReductionSplit> {
    let is_matmul = Matmul::of(graph, node, device).is_some();
    let (blocks, results) = (device.full_threads() / THREADS, typical(element_count(node)));
    let (wanted, shortest) = match narrow_columns(graph, node) {
        _ if is_matmul => (device.units * MATMUL_RESULTS_IN_A_BLOCK / results, MIN_MATMUL_PART),
        Some(columns) => (2 * blocks * columns / results, MIN_ROW_PART / columns),
        None if reduces_rows(graph, node) => (2 * blocks / results, MIN_ROW_PART),
        None => (blocks / div_ceil(results, COLUMNS_IN_A_BLOCK), MIN_COLUMN_PART),
    };
    let mut parts = Some(wanted.min(typical(reduction_length(node)) / shortest)).filter(|&parts| parts > 2)?;
    // Short outer loops become parts as they are. The first that is long enough is cut.
    let (mut dim, sizes) = (0, typical_shape(node.reduction()));
    while sizes[dim] < parts && dim + 1 < sizes.len() {
        (parts, dim) = (parts / sizes[dim], dim + 1);
    }
    let (length, ideal) = (Size(node.reduction()[dim]), div_ceil(sizes[dim], parts));
    let alignment = if dim + 1 == sizes.len() && sizes[dim] >= parts * PART_ALIGNMENT { PART_ALIGNMENT } else { 1 };

    // A size that divides the loop needs no padding. It should keep vectors of up to 8 elements as aligned as they
    // were.
    let is_exact = |size: &i64| length.is_multiple_of(*size) && size % aligned_width(length, alignment.min(8)) == 0;
    let exact = (ideal..2 * ideal).take(1 << 16).find(is_exact);
    // The select that padding adds would keep a matmul from being recognised.
    let (aligned, may_pad) = (div_ceil(ideal, alignment) * alignment, !is_matmul && can_overrun(node.body()?));
    let (size, count) = match exact.or(may_pad.then_some(aligned)) {
        Some(size) => (size, length.ceil_div(size).0),
        // Few sizes are known to divide an open length, so it is worth a further kernel for the remainder.
        None if length.is_open() => (aligned, length.floor_div(aligned).0),
        None => return None,
    };
    // The second stage then reads the parts as the first reads the input: along rows, or down columns.
    let parts_go = if !is_matmul && reduces_rows(graph, node) { PartsGo::Last } else { PartsGo::First };
    Some(ReductionSplit { dim, size, count, parts_go })
}
