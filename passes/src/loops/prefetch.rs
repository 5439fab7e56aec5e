//! Fetching what a later loop would wait for, a line at a time while the arithmetic runs.
//!
//! A copy alone waits for memory, and the arithmetic after it leaves memory idle. Where an operand is used only a
//! hundred times, as a model's weights are, that wait would be a tenth of the time.

use itertools::Itertools;
use num_integer::div_ceil;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::memref;
use ropt_ir::{AffineExpr, Builder, Size, Value};

use super::emitter::{Emitter, Loop, Position};
use crate::schedule::Span;

/// Progress through the lines is counted in fixed point, so that it is linear in the loops.
const FRACTION_BITS: i64 = 20;
/// With more to fetch than this, the arithmetic is too short to hide it.
const MAX_LINES_IN_A_STEP: i64 = 8;

/// A box of a buffer's elements.
#[derive(Clone)]
pub(super) struct Region<'m> {
    pub buffer: Value<'m>,
    pub start: AffineExpr,
    /// The count and the stride of each dimension.
    pub levels: Vec<(i64, i64)>,
}

#[derive(Clone)]
pub(super) struct Prefetch<'m> {
    buffer: Value<'m>,
    /// The first element to fetch.
    start: AffineExpr,
    /// The count and the stride of each level of lines, innermost first.
    levels: Vec<(Size, Size)>,
    /// Each loop, where it starts, and how far one iteration of it moves through the lines.
    progress: Vec<(usize, AffineExpr, i64)>,
    lines_in_a_step: i64,
}

/// The most indices that a tile of a span has, as a size that may be open.
pub(super) fn reach(span: Span) -> i64 {
    if Size(span.extent).is_open() { span.extent } else { span.longest() }
}

impl<'m> Prefetch<'m> {
    /// Spreads the lines of a region over `loops`, outermost first.
    pub fn new(emitter: &Emitter<'m>, region: &Region<'m>, loops: &[Loop]) -> Option<Self> {
        let (line, mut run, mut outer) = (memref::ALIGNMENT / region.buffer.element().bytes(), Size(1), Vec::new());
        let levels = region.levels.iter().map(|&(count, stride)| (Size(count), Size(stride)));
        for (count, stride) in levels.filter(|(count, _)| count.typical() > 1).sorted_by_key(|(_, it)| it.typical()) {
            match stride.is_at_most(run) || stride.is_at_most(line) {
                true => run = run + (count - 1) * stride,
                false => outer.push((count.max(1), stride)),
            }
        }
        // A run that starts within a line reaches into one more.
        let levels = [vec![(run.max(0).ceil_div(line) + 1, Size(line))], outer].concat();

        let mut lines: f64 = levels.iter().map(|(count, _)| count.typical() as f64).product();
        let mut exact = levels.iter().try_fold(Size(1 << FRACTION_BITS), |all, &(count, _)| all.checked_mul(count))?;
        let progress = loops.iter().map(|each| {
            lines /= div_ceil(each.span.longest(), each.step).max(1) as f64;
            exact = exact.floor_div(Size(reach(each.span)).ceil_div(each.step).max(1));
            let weight = match exact.is_open() {
                true => exact.floor_div(each.step).0,
                false => (lines / each.step as f64 * (1 << FRACTION_BITS) as f64) as i64,
            };
            (each.dim, emitter.origin(each.span), weight)
        });
        let progress = progress.collect_vec();
        let (buffer, start) = (region.buffer, region.start.clone());
        // A step that is due a little more than whole lines leaves the rest to the hardware.
        let lines_in_a_step = (lines - 0.1).ceil().max(1.0) as i64;
        let fits = lines_in_a_step <= MAX_LINES_IN_A_STEP && lines_in_a_step * line <= buffer.ty().element_count();
        fits.then_some(Self { buffer, start, levels, progress, lines_in_a_step })
    }

    /// Fetches the lines that are due at one step of the innermost loop.
    pub fn generate(&self, emitter: &Emitter<'m>, b: Builder<'m>, at: &Position) {
        let progress = self.progress.iter().fold(AffineExpr::default(), |sum, (dim, origin, weight)| {
            sum + (at[*dim].start.clone() - origin.clone()) * *weight
        });
        let mut number = Expr::new(b, emitter.variables.value(b, &progress)).binary(ScalarOp::ShRUI, FRACTION_BITS);
        let mut address = number.with(emitter.variables.value(b, &self.start));
        let size = |size: Size| match size.constant() {
            Some(number) => Expr::index(b, number),
            None => Expr::new(b, emitter.variables.size(size)),
        };
        for &(count, stride) in &self.levels[..self.levels.len() - 1] {
            address = address + number.binary(ScalarOp::RemUI, size(count)) * size(stride);
            number = number.binary(ScalarOp::DivUI, size(count));
        }
        address = address + number * size(self.levels[self.levels.len() - 1].1);
        // After the last tile, there is no next one in the buffer.
        let line = self.levels[0].1.0;
        let first = address.binary(ScalarOp::MinUI, self.buffer.ty().element_count() - self.lines_in_a_step * line);
        (0..self.lines_in_a_step).for_each(|step| memref::prefetch(b, self.buffer, (first + step * line).value()));
    }
}
