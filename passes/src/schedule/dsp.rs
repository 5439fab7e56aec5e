//! Scheduling for a DSP's vector unit, which lacks some of the [`Capabilities`](crate::Capabilities) of a large core's.

use std::collections::BTreeSet;

use itertools::{Itertools, izip};
use ropt_dialects::arith::ScalarOp;
use ropt_ir::Scalar;

use super::NestSchedule;
use super::registers::Read;
use crate::graph::{Body, Node, Tensor, Term, TermKind};

/// The rows of a stencil's tile, times the rows that each reads, stay under this. More would spill registers.
const MAX_ROWS_IN_FLIGHT: i64 = 16;
/// The registers that all rows of a stencil's tile may carry from one vector to the next.
const MAX_CARRIED: i64 = 15;
const MAX_VECTORS_IN_FLIGHT: i64 = 16;
const MAX_UNROLLED_TERMS: i64 = 2400;
/// A shorter loop is quicker on the scalar core than through masked loads and stores.
pub(super) const MIN_LANES: i64 = 8;

pub(crate) fn is_integer_lane(ty: Scalar) -> bool {
    matches!(ty, Scalar::I8 | Scalar::I16 | Scalar::I32)
}

/// Whether a unit that has only integer lanes can evaluate all of a body. Any other body runs on the scalar core.
pub(crate) fn fits_integer_lanes(body: &Body) -> bool {
    fits_lanes(body, false)
}

/// [`fits_integer_lanes`], for a unit that may have lanes of `f32` too.
pub(super) fn fits_lanes(body: &Body, has_floats: bool) -> bool {
    use ScalarOp::*;
    let (terms, is_lane) = (body.terms(), |ty: Scalar| is_integer_lane(ty) || (has_floats && ty == Scalar::F32));
    let are_lanes = body.results().iter().all(|&result| is_lane(terms[result].ty));
    are_lanes
        && terms.iter().all(|term| match term.kind {
            TermKind::Constant(_) | TermKind::Index(_) => true,
            TermKind::Read(..) | TermKind::Accumulator(_) => is_lane(term.ty),
            TermKind::Lookup(_) => byte_index(body, term).is_some(),
            TermKind::Apply(IndexCast) if term.ty == Scalar::Index => terms[term.arguments[0]].ty == Scalar::I32,
            TermKind::Apply(DivSI | DivUI | RemSI | RemUI | CtPop | Ctlz) => false,
            // These need a square root, a fused multiply-add or `f64`.
            TermKind::Apply(Sqrt | Rsqrt | Fma | RemF | Pow | Log10 | Cbrt | Sin | Cos | Tan) => false,
            TermKind::Apply(Asin | Acos | Asinh | Acosh | Erfc) => false,
            TermKind::Apply(op) => {
                let is_held = |ty: Scalar| is_lane(ty) || ty == Scalar::I1;
                is_held(term.ty)
                    && (op == IndexCast || term.arguments.iter().all(|&argument| is_held(terms[argument].ty)))
            }
        })
}

/// The term that picks the entry, if a lookup is of a byte by a byte. Such a table fits in registers.
pub(crate) fn byte_index(body: &Body, lookup: &Term) -> Option<usize> {
    let [index] = lookup.arguments[..] else { return None };
    let word = body.applies(index, ScalarOp::IndexCast)?[0];
    let byte = body.applies(word, ScalarOp::ExtUI)?[0];
    ([lookup.ty, body.terms()[word].ty, body.terms()[byte].ty] == [Scalar::I8, Scalar::I32, Scalar::I8]).then_some(byte)
}

/// The narrowest lanes in a body, which must fill a register.
pub(super) fn narrowest(body: &Body) -> Scalar {
    body.terms().iter().map(|term| term.ty).filter(|&ty| is_integer_lane(ty)).min().unwrap_or(Scalar::I32)
}

/// Whether a reduction's vectors suit its epilogue. Narrower lanes would each fill only a part of a register.
pub(super) fn share_lanes(reduction: &Node<Tensor>, epilogue: &Node<Tensor>, has_floats: bool) -> bool {
    let [own, theirs] = [reduction, epilogue].map(|node| node.body().filter(|body| fits_lanes(body, has_floats)));
    own.is_none_or(|own| theirs.is_some_and(|theirs| narrowest(theirs) >= narrowest(own)))
}

/// Unrolls an elementwise nest for a VLIW core. A packet holds four instructions, so a body needs a few independent
/// vectors. In a stencil they come from neighbouring rows, which share their loads.
pub(super) fn fill_packets(
    schedule: &mut NestSchedule,
    loops: &[i64],
    body: &Body,
    reads: &[Read],
    choosing: &[usize],
) {
    let Some(vector) = schedule.vector else { return };
    schedule.unroll.fill(1);
    // The loops after the vector loop are interleaved as they are stored.
    choosing.iter().copied().chain(vector + 1..loops.len()).for_each(|dim| schedule.unroll[dim] = loops[dim]);
    let turns: i64 = schedule.unroll.iter().product();
    let most = (MAX_UNROLLED_TERMS / body.terms().len() as i64 / turns).max(1);
    let vectors = loops[vector] / schedule.lanes;
    let row = (0..vector).rfind(|&dim| loops[dim] > schedule.unroll[dim]);
    let height = row.map_or(1, |row| {
        let rows = reads.iter().filter_map(|read| {
            let pitch = read.stride(row).filter(|&pitch| pitch > 0)?;
            Some((read.operand, read.position.offset().div_euclid(pitch)))
        });
        rows.unique().counts_by(|(tensor, _)| tensor).into_values().max().unwrap_or(1) as i64
    });
    match row.filter(|_| height > 1) {
        Some(row) => {
            // With several vectors in a row, what one passes to the next needs no copy between registers.
            let across = if vectors % 3 == 0 { 3 } else { 2 }.min(vectors).min(most / 2).max(1);
            let rows =
                (MAX_ROWS_IN_FLIGHT / height / turns).min(MAX_CARRIED / carried_registers(body, reads, row).max(1));
            schedule.unroll[row] = rows.min(most / across).clamp(1, loops[row]);
            schedule.unroll[vector] = across;
        }
        None => {
            schedule.unroll[vector] =
                (64 / body.terms().len() as i64).min(4).min(MAX_VECTORS_IN_FLIGHT / turns).min(vectors).max(1)
        }
    }
}

/// About how many registers each row of a stencil carries along: those of the stages that combine one column of reads.
fn carried_registers(body: &Body, reads: &[Read], row: usize) -> i64 {
    let mut reads =
        reads.iter().map(|read| Some(read.position.offset() % read.stride(row).filter(|&pitch| pitch > 0)?));
    let mut columns: Vec<BTreeSet<i64>> = Vec::new();
    for term in body.terms() {
        let own = matches!(term.kind, TermKind::Read(..)).then(|| reads.next()?).flatten();
        columns.push(term.arguments.iter().flat_map(|&argument| columns[argument].clone()).chain(own).collect());
    }
    let mixing = izip!(body.terms(), &columns).filter(|(_, columns)| columns.len() > 1);
    let stages = mixing.flat_map(|(term, _)| &term.arguments).unique().filter(|&&it| columns[it].len() == 1);
    let registers = |&stage: &usize| match body.terms()[stage].kind {
        TermKind::Apply(ScalarOp::AddI | ScalarOp::SubI | ScalarOp::MulI) => 2,
        TermKind::Apply(_) if body.terms()[stage].arguments.len() > 1 => 1,
        _ => 0,
    };
    let leftmost = stages.min_set_by_key(|&&stage| columns[stage].first());
    leftmost.into_iter().map(registers).sum()
}
