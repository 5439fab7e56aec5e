//! Signed and unsigned integer types. MLIR's own are signless.

use std::fmt;

use ropt_ir::{Attr, Scalar};

use crate::AttrValue;
use crate::arith::{Expr, Range, ScalarOp};

/// A way to read an integer's bits, written like `u8` or `s16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Integer {
    /// The signless type.
    pub ty: Scalar,
    /// Whether the highest bit is a sign.
    pub signed: bool,
}

impl Integer {
    /// The types that vector units work on, narrowest first. Of two with one width, the first is the one that more
    /// instructions take.
    pub const ALL: [Self; 6] = [
        Self::unsigned(Scalar::I8),
        Self::signed(Scalar::I8),
        Self::signed(Scalar::I16),
        Self::unsigned(Scalar::I16),
        Self::signed(Scalar::I32),
        Self::unsigned(Scalar::I32),
    ];

    /// `ty` with a sign.
    pub const fn signed(ty: Scalar) -> Self {
        Self { ty, signed: true }
    }

    /// `ty` without a sign.
    pub const fn unsigned(ty: Scalar) -> Self {
        Self { ty, signed: false }
    }

    /// Whether this type holds all numbers from `min` to `max`.
    pub fn holds(self, (min, max): (i128, i128)) -> bool {
        self.ends().0 <= min && max <= self.ends().1
    }

    /// The least and the greatest value.
    pub fn ends(self) -> (i128, i128) {
        self.read(Range::any(self.ty))
    }

    /// The least and the greatest value of a range, read with this signedness.
    pub fn read(self, range: Range) -> (i128, i128) {
        if self.signed { range.signed() } else { range.unsigned() }
    }

    /// The signless type of twice the width. Panics for 64 bits.
    pub fn doubled(self) -> Scalar {
        Scalar::integer(2 * self.ty.bits()).expect("there is a wider type")
    }

    /// The op that widens a value of this type.
    pub fn extension(self) -> ScalarOp {
        if self.signed { ScalarOp::ExtSI } else { ScalarOp::ExtUI }
    }

    /// The op that divides a value of this type by a power of two, rounding down.
    pub fn shift_right(self) -> ScalarOp {
        if self.signed { ScalarOp::ShRSI } else { ScalarOp::ShRUI }
    }

    /// `x`, read with this sign, in another width.
    pub fn extend(self, x: Expr, to: Scalar) -> Expr {
        if self.signed { x.resize(to) } else { x.resize_unsigned(to) }
    }

    /// The value of this type that is nearest to the wider `x`.
    pub fn saturate(self, x: Expr, is_signed: bool) -> Expr {
        let (min, max) = (self.ends().0 as i64, self.ends().1 as i64);
        if is_signed { x.max(min).min(max) } else { x.binary(ScalarOp::MinUI, max) }.resize(self.ty)
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.signed { 's' } else { 'u' }, self.ty.bits())
    }
}

impl AttrValue for Integer {
    const DESCRIPTION: &'static str = "one of \"u8\", \"s8\", \"u16\", \"s16\", \"u32\" and \"s32\"";
    const SYNTAX: ropt_ir::AttrSyntax = ropt_ir::AttrSyntax::Keyword;

    fn from_attr(attr: Attr) -> Option<Self> {
        Self::ALL.into_iter().find(|integer| attr.as_str() == Some(&integer.to_string()))
    }

    fn into_attr(self) -> Attr {
        Attr::String(self.to_string())
    }
}
