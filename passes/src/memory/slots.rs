//! Places for the buffers of open size.
//!
//! Which of two open sizes is the larger may differ from call to call, so the gaps between such buffers cannot be
//! planned. Buffers that are never alive together share a slot instead. In each call, a slot is as large as the
//! largest of its buffers, and starts where the one before it ends.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_ir::Size;

use super::plan::Lifetime;

pub(super) struct Slots {
    /// For each slot, the bytes of those of its buffers that may be the largest.
    sizes: Vec<Vec<Size>>,
    of_buffers: Vec<usize>,
    alignment: i64,
}

impl Slots {
    /// The lifetimes are in the order of their starts.
    pub fn new(lifetimes: &[Lifetime], alignment: i64) -> Self {
        let (mut sizes, mut ends): (Vec<Vec<Size>>, Vec<usize>) = Default::default();
        let mut assign = |lifetime: &Lifetime| {
            let bytes = Size(lifetime.bytes);
            let fits = |sizes: &[Size]| sizes.iter().any(|&size| bytes.is_at_most(size));
            // A slot that is known to be large enough costs nothing. Otherwise, the closest in size wastes the least.
            let cost = |&slot: &usize| {
                let typical = sizes[slot].iter().map(|size| size.typical()).max().unwrap_or(0);
                (!fits(&sizes[slot]), typical.abs_diff(bytes.typical()))
            };
            let slot = ends.iter().positions(|&end| end < lifetime.first).min_by_key(cost).unwrap_or(ends.len());
            if slot == ends.len() {
                sizes.push(Vec::new());
                ends.push(0);
            }
            if !fits(&sizes[slot]) {
                sizes[slot].retain(|size| !size.is_at_most(bytes));
                sizes[slot].push(bytes);
            }
            ends[slot] = lifetime.last;
            slot
        };
        let of_buffers = lifetimes.iter().map(&mut assign).collect();
        Self { sizes, of_buffers, alignment }
    }

    /// The slot of each buffer.
    pub fn of_buffers(&self) -> &[usize] {
        &self.of_buffers
    }

    /// Builds the offset of each slot, starting at `first`, and then the end of the last.
    pub fn offsets<'m>(&self, first: Expr<'m>, mut value: impl FnMut(Size) -> Expr<'m>) -> Vec<Expr<'m>> {
        let mut offsets = vec![first];
        for sizes in &self.sizes {
            let largest = sizes.iter().fold(first.constant(0), |largest, &size| largest.max(value(size)));
            offsets.push(offsets[offsets.len() - 1] + ((largest + (self.alignment - 1)) & -self.alignment));
        }
        offsets
    }
}
