//! Online softmax: sums that are weighted by a softmax, computed one block of its axis at a time.
//!
//! Attention is the usual case. Its scores and weights have an element for each query and key, and so take quadratic
//! memory. But for any `c`,
//!
//! ```text
//! sum(k) exp(s[k] - max) / total * v[k]  =  exp(c - max) / total * sum(k) exp(s[k] - c) * v[k]
//! ```
//!
//! and the sum on the right needs neither the maximum nor the total. A loop over blocks of `k` keeps the maximum so far as
//! `c`, and rescales its sums when that grows (Milakov and Gimelshein; Dao's FlashAttention). It computes each block of
//! the scores when it gets there. [`analysis`] finds the sums that are linear in such an exponential, however they are
//! spelt, and [`blocks`] builds the loops. On a GPU, attention is [`fused`] into one kernel instead.
//!
//! If the scores are masked, a block that the mask empties is [skipped](skip) wherever that changes no result.

mod analysis;
mod blocks;
mod fused;
mod online;
mod skip;

use std::num::NonZeroU32;

use indexmap::IndexSet;
use ropt_ir::{Configurable, Op, Options, Pass, Result, Size, erase_dead_ops};

use self::analysis::Softmax;
pub(crate) use self::fused::FuseAttention;
use self::fused::Fused;
pub(crate) use self::online::OnlineStep;
use crate::graph::{GROUP, typical_count};
use crate::{Device, Target};

/// The queries and the keys in a block, on a processor and on a GPU.
const BLOCK: [i64; 2] = [256, 2048];
/// With fewer blocks along a row, fusion keeps the row in cache, and a mask leaves little to skip.
const MIN_BLOCKS: i64 = 5;
/// From this length on, a sum may be scaled in place of its terms even where those are rounded to 16 bits.
const LONG_ROW: i64 = MIN_BLOCKS * BLOCK[0];
/// A longer row is always cut into blocks, so that memory stays linear whatever fusion decides.
const MAX_WHOLE_ROW: i64 = 2048;

#[derive(Default)]
pub(crate) struct BlockSoftmax {
    block: Option<NonZeroU32>,
}

impl Configurable for BlockSoftmax {
    const NAME: &'static str = "ropt-block-softmax";
    const SUMMARY: &'static str = "Computes the sums that a long softmax weights, as in attention, block by block in linear memory, and skips the blocks that a mask empties.";

    fn options(&mut self, options: &mut Options) {
        options.add("block", &mut self.block, "The rows and the columns of a block; without it, the target decides.");
    }
}

impl Pass for BlockSoftmax {
    fn run(&self, root: Op) -> Result<()> {
        let device = Device::of(root).ok();
        let is_gpu = device.is_some();
        let block = self.block.map_or(BLOCK[usize::from(is_gpu)], |block| block.get().into());
        let mut has_changed = false;
        for op in maxima(root) {
            let is_large = |rows: &[i64], length: Size| {
                length.typical() >= MIN_BLOCKS * block && typical_count(rows) >= block as f64
            };
            let Some(softmax) = Softmax::of(op, is_large) else { continue };
            if self.block.is_none() && device.as_ref().is_some_and(|device| Fused::of(&softmax, device).is_some()) {
                continue;
            }
            if self.block.is_some() || is_gpu || skip::mask(&softmax).is_some() || !fits_in_cache(&softmax, root)? {
                blocks::replace(&softmax, block);
                has_changed = true;
            }
        }
        if has_changed {
            erase_dead_ops(root);
        }
        Ok(())
    }
}

/// The ops that may be the maximum of a softmax.
fn maxima(root: Op) -> IndexSet<Op> {
    let is_maximum = |op: &Op| op.attr(GROUP).is_none() && op.name() == "linalg.generic";
    root.find("arith.maximumf").into_iter().filter_map(Op::parent).filter(is_maximum).collect()
}

/// Whether the keys and values of a row of static length fit in L2, with room to spare. Fusion then runs a few whole rows
/// at a time, which is faster than blocks.
fn fits_in_cache(softmax: &Softmax, root: Op) -> Result<bool> {
    let keys = softmax.contractions.values().map(|node| typical_count(node.reduction()));
    let values = softmax
        .sums
        .iter()
        .filter(|sum| sum.factor.is_some())
        .map(|sum| typical_count(&sum.node.shape) / typical_count(&softmax.maximum.shape));
    let (length, element) = (softmax.maximum.reduction(), softmax.maximum.elements[0]);
    let bytes = keys.chain(values).sum::<f64>() * typical_count(length) * element.bytes() as f64;
    let is_short = !Size::any_open(length) && length[0] <= MAX_WHOLE_ROW;
    Ok(is_short && bytes <= 0.75 * Target::of(root)?.cache_bytes[1] as f64)
}
