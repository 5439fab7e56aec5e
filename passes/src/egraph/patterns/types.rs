//! Inferring which parts of a rule must have the same element type or rank, by unification.

use std::fmt::Display;

use ropt_dialects::arith::ScalarOp::{self, *};
use ropt_ir::Scalar;

/// The element types that a part of a pattern may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TypeBound {
    Any,
    Float,
    Integer,
    Exactly(Scalar),
}

impl TypeBound {
    pub fn admits(self, ty: Scalar) -> bool {
        match self {
            Self::Any => true,
            Self::Float => ty.is_float(),
            Self::Integer => !ty.is_float(),
            Self::Exactly(own) => own == ty,
        }
    }
}

/// What is known of one unknown.
pub(super) trait Bound: Copy {
    /// The combination of both bounds, unless they contradict each other.
    fn and(self, other: Self) -> Option<Self>;

    fn describe(self) -> impl Display;
}

impl Bound for TypeBound {
    fn and(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Exactly(ty), bound) | (bound, Self::Exactly(ty)) => bound.admits(ty).then_some(Self::Exactly(ty)),
            (Self::Any, bound) | (bound, Self::Any) => Some(bound),
            _ => (self == other).then_some(self),
        }
    }

    fn describe(self) -> impl Display {
        match self {
            Self::Exactly(ty) => ty.to_string(),
            Self::Float => "a float".into(),
            _ => "an integer".into(),
        }
    }
}

impl Bound for Option<usize> {
    fn and(self, other: Self) -> Option<Self> {
        (self.zip(other).is_none_or(|(own, other)| own == other)).then_some(self.or(other))
    }

    fn describe(self) -> impl Display {
        format!("of rank {}", self.unwrap_or_default())
    }
}

/// Numbered unknowns, as a union-find forest with the bound of each tree at its root.
pub(super) struct Unknowns<B> {
    parents: Vec<usize>,
    pub bounds: Vec<B>,
}

impl<B: Bound> Unknowns<B> {
    pub fn new() -> Self {
        Self { parents: Vec::new(), bounds: Vec::new() }
    }

    pub fn add(&mut self, bound: B) -> usize {
        self.parents.push(self.parents.len());
        self.bounds.push(bound);
        self.parents.len() - 1
    }

    pub fn root(&self, mut unknown: usize) -> usize {
        while self.parents[unknown] != unknown {
            unknown = self.parents[unknown];
        }
        unknown
    }

    /// Makes two unknowns equal. The error says that `what` cannot be both.
    pub fn unify(&mut self, first: usize, second: usize, what: &str) -> Result<(), String> {
        let [first, second] = [first, second].map(|unknown| self.root(unknown));
        let (own, other) = (self.bounds[first], self.bounds[second]);
        self.bounds[first] = own
            .and(other)
            .ok_or_else(|| format!("{what} would be both {} and {}", own.describe(), other.describe()))?;
        self.parents[second] = first;
        Ok(())
    }

    pub fn require(&mut self, unknown: usize, bound: B, what: &str) -> Result<(), String> {
        let required = self.add(bound);
        self.unify(unknown, required, what)
    }
}

/// The allowed types of an op's operands, and of its result if that may differ from them.
pub(super) fn signature(op: ScalarOp) -> (TypeBound, Option<TypeBound>) {
    use TypeBound::{Any, Exactly, Float, Integer};
    match op {
        ExtF | TruncF => (Float, Some(Float)),
        ExtSI | ExtUI | TruncI | IndexCast => (Integer, Some(Integer)),
        SIToFP | UIToFP => (Integer, Some(Float)),
        FPToSI | FPToUI => (Float, Some(Integer)),
        Bitcast => (Any, Some(Any)),
        CmpI(_) => (Integer, Some(Exactly(Scalar::I1))),
        CmpF(_) => (Float, Some(Exactly(Scalar::I1))),
        Select => (Any, None),
        PackedHalves | PackedMixedBytes | PackedUnsignedBytes | PackedSignedBytes => (Exactly(Scalar::I32), None),
        PackedBfloats => (Exactly(Scalar::I32), Some(Exactly(Scalar::F32))),
        CtPop | Ctlz => (Integer, None),
        _ => (if op.name().ends_with('i') { Integer } else { Float }, None),
    }
}

/// Whether the widths suit `op`, if it is a cast.
pub(super) fn widths_fit(op: ScalarOp, from: Scalar, to: Scalar) -> bool {
    let indices = [from, to].iter().filter(|&&ty| ty == Scalar::Index).count();
    match op {
        ExtF | ExtSI | ExtUI => from.bits() < to.bits() && indices == 0,
        TruncF | TruncI => from.bits() > to.bits() && indices == 0,
        Bitcast => from.bits() == to.bits() && indices == 0,
        SIToFP | UIToFP | FPToSI | FPToUI => indices == 0,
        IndexCast => indices == 1,
        _ => true,
    }
}
