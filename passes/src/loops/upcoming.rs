//! The memory that a contraction will read after its current block, and so should [prefetch](super::prefetch).

use ropt_ir::{AffineExpr, Atom, Interval, Size};

use super::access::Source;
use super::emitter::Loop;
use super::nest::{LoopNest, Reduction};
use super::prefetch::{Region, reach};

impl<'m> LoopNest<'_, 'm> {
    /// For a read of weights that were packed ahead: their next block, or after the last one, the first block of the
    /// panels that follow this tile's.
    pub(super) fn next_panels(&self, read: usize, Reduction { rank, .. }: &Reduction) -> Option<Region<'m>> {
        let (Source::Memory(access), Some(vector)) = (&self.formula.reads[read], self.schedule.vector) else {
            return None;
        };
        let (width, span, columns) = (self.schedule.step(vector), self.spans[*rank], self.spans[vector]);
        // With the vector loop counting whole panels, the address is linear.
        let (mut at, mut by_panel) = (AffineExpr::dims(self.sizes.len()), self.sizes.clone());
        (at[vector], by_panel[vector]) = (AffineExpr::dim(vector) * width, Size(self.sizes[vector]).ceil_div(width).0);
        let offset = access.offset.compose(&at).simplified(&Interval::of_shape(&by_panel));
        (access.offset.stride(vector).is_none() && offset.is_linear() && !columns.is_open()).then_some(())?;
        let count =
            |dim: usize| if dim == vector { Size(columns.longest()).ceil_div(width).0 } else { reach(self.spans[dim]) };
        let levels = offset.used_dims().into_iter().map(|dim| Some((count(dim), offset.stride(dim)?)));
        let levels = levels.chain([Some((width, 1))]).collect::<Option<_>>()?;

        let origin = |dim: usize| self.emitter.origin(self.spans[dim]).floor_div(if dim == vector { width } else { 1 });
        let (stride, all) = (offset.stride(*rank)?, Size(self.sizes[*rank]).ceil_div(span.extent) * span.extent);
        let wraps = (origin(*rank) + span.extent).floor_div(all.max(1).0);
        let shift =
            wraps * (Size(count(vector)) * offset.stride(vector)? - all * stride).0 + Size(span.extent) * stride;
        let start = access.base.clone() + offset.substitute(&origin) + shift;
        Some(Region { buffer: access.buffer, start, levels })
    }

    /// For a register tile of one row, which reads each panel once: the panels of the cache tile, one register tile ahead.
    pub(super) fn next_columns(&self, read: usize) -> Option<Region<'m>> {
        let (Source::Memory(access), vector) = (&self.formula.reads[read], self.schedule.vector?) else { return None };
        let depth = access.offset.terms().iter().find_map(|(atom, stride)| match atom {
            Atom::FloorDiv(column, width) if column.as_dim() == Some(vector) => {
                Size(*stride).constant()?.checked_div(*width)
            }
            _ => None,
        })?;
        let first = self.emitter.origin(self.spans[vector]) + self.schedule.step(vector);
        let levels = vec![(reach(self.spans[vector]), depth), (depth, 1)];
        Some(Region { buffer: access.buffer, start: access.base.clone() + first * depth, levels })
    }

    /// For a large operand that fills the vectors as it lies: its rows in the next block.
    pub(super) fn next_rows(&self, read: usize, reduction: &Reduction, loops: &[Loop]) -> Option<Region<'m>> {
        let Source::Memory(access) = &self.formula.reads[read] else { return None };
        (reduction.packed.is_empty() && access.offset.stride(self.schedule.vector?) == Some(1)).then_some(())?;
        self.next_block(read, Size(0), reduction.rank, loops)
    }

    /// What a read covers in the next block, or after the last one, in the next tile's first.
    pub(super) fn next_block(&self, read: usize, tile_stride: Size, rank: usize, loops: &[Loop]) -> Option<Region<'m>> {
        let Source::Memory(access) = &self.formula.reads[read] else { return None };
        let (span, stride) = (self.spans[rank], access.offset.stride(rank)?);
        let (start, blocks) = (self.emitter.origin(span), Size(self.sizes[rank]).ceil_div(span.extent));
        let all = (blocks * span.extent).max(1);
        let wraps = (start + span.extent).floor_div(all.0);
        let shift = wraps * (tile_stride - all * stride).0 + Size(span.extent) * stride;
        (shift != 0.into()).then_some(())?;

        let used = loops.iter().filter(|each| access.offset.uses(each.dim) && each.span.longest() > 1);
        let levels = used
            .map(|each| Some((reach(each.span), access.offset.stride(each.dim).filter(|&it| Size(it).typical() > 0)?)));
        let start = access.base.clone() + access.offset.substitute(&|dim| self.emitter.origin(self.spans[dim])) + shift;
        Some(Region { buffer: access.buffer, start, levels: levels.collect::<Option<_>>()? })
    }
}
