//! Integers that are minima and maxima of affine expressions, as the bounds of tiled and triangular loops are.

use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Op, Value};

use super::Reader;
use super::integers::{MAX_BITS, bits, constant};
use crate::nests::condition::Condition;

/// The most ops that one such integer is followed through.
const MAX_OPS: usize = 32;

#[derive(Clone)]
pub(super) enum Extremum {
    Affine(AffineExpr),
    Min(Vec<Extremum>),
    Max(Vec<Extremum>),
}

impl Extremum {
    fn leaves(&mut self) -> Vec<&mut AffineExpr> {
        match self {
            Self::Affine(expr) => vec![expr],
            Self::Min(parts) | Self::Max(parts) => parts.iter_mut().flat_map(Self::leaves).collect(),
        }
    }

    /// The expressions of which it is the minimum, or else the maximum.
    fn flattened(self, is_min: bool) -> Option<Vec<AffineExpr>> {
        match (self, is_min) {
            (Self::Affine(expr), _) => Some(vec![expr]),
            (Self::Min(parts), true) | (Self::Max(parts), false) => {
                Some(parts.into_iter().map(|part| part.flattened(is_min)).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }

    /// `self + gap <= other`
    pub fn is_below(&self, other: &Self, gap: i64) -> Option<Condition> {
        let (parts, needs_all): (Vec<_>, _) = match (self, other) {
            (Self::Affine(low), Self::Affine(high)) => return Some(Condition::all([high.clone() - low.clone() - gap])),
            (Self::Max(parts) | Self::Min(parts), _) => {
                (parts.iter().map(|low| low.is_below(other, gap)).collect(), matches!(self, Self::Max(_)))
            }
            (_, Self::Max(parts) | Self::Min(parts)) => {
                (parts.iter().map(|high| self.is_below(high, gap)).collect(), matches!(other, Self::Min(_)))
            }
        };
        let parts: Vec<Condition> = parts.into_iter().collect::<Option<_>>()?;
        match needs_all {
            true => parts.iter().try_fold(Condition::constant(true), |all, part| all.and(part)),
            false => Some(Condition::any(parts)),
        }
    }
}

impl<'m> Reader<'m> {
    /// The expressions of which a value is the minimum, or else the maximum.
    pub(super) fn extremes(
        &mut self,
        value: Value<'m>,
        is_min: bool,
        is_signed: bool,
        scope: usize,
    ) -> Option<Vec<AffineExpr>> {
        self.extremum(value, is_signed, scope)?.flattened(is_min)
    }

    /// What a value equals, read as signed or as unsigned.
    pub(super) fn extremum(&mut self, value: Value<'m>, is_signed: bool, scope: usize) -> Option<Extremum> {
        self.extremum_within(value, is_signed, scope, &mut { MAX_OPS })
    }

    fn extremum_within(
        &mut self,
        value: Value<'m>,
        is_signed: bool,
        scope: usize,
        fuel: &mut usize,
    ) -> Option<Extremum> {
        if self.wrapped(value, scope).is_some() {
            return self.exact(value, is_signed, scope).map(Extremum::Affine);
        }
        *fuel = fuel.checked_sub(1)?;
        let (mut found, bits) = (self.combine(value.producer()?, scope, fuel)?, bits(value)?.min(MAX_BITS));
        let (start, end) = if is_signed { (-1 << (bits - 1), 1 << (bits - 1)) } else { (0, 1 << bits) };
        found.leaves().into_iter().all(|leaf| self.prove_within(scope, leaf, start, end)).then_some(found)
    }

    /// What the result of an op equals modulo 2^bits.
    fn combine(&mut self, op: Op<'m>, scope: usize, fuel: &mut usize) -> Option<Extremum> {
        use ScalarOp::*;
        if let "affine.min" | "affine.max" = op.name() {
            let parts =
                self.apply(&op.affine_attr("map")?, &op.operands(), scope)?.into_iter().map(Extremum::Affine).collect();
            return Some(if op.name() == "affine.min" { Extremum::Min(parts) } else { Extremum::Max(parts) });
        }
        let kind = ScalarOp::of(op)?;
        let mut operand = |position: usize| {
            self.extremum_within(op.operand(position), !matches!(kind, MinUI | MaxUI | ExtUI), scope, fuel)
        };
        match kind {
            MinSI | MinUI => Some(Extremum::Min(vec![operand(0)?, operand(1)?])),
            MaxSI | MaxUI => Some(Extremum::Max(vec![operand(0)?, operand(1)?])),
            ExtSI | ExtUI | TruncI | IndexCast => operand(0),
            AddI => {
                let (addend, mut sum) =
                    (constant(op.operand(1)).filter(|addend| addend.unsigned_abs() < 1 << 31)?, operand(0)?);
                sum.leaves().into_iter().for_each(|leaf| *leaf = leaf.clone() + addend);
                Some(sum)
            }
            _ => None,
        }
    }
}
