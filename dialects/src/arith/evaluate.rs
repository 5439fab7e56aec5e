//! What scalar ops compute, for folding constants.

use std::cmp::Ordering;

use ropt_ir::{Number, Scalar};

use super::{FloatTest, IntTest, ScalarOp};

impl ScalarOp {
    /// The result on constants. `None` where it is undefined, or where a math library decides the last bit.
    pub fn evaluate(self, operands: &[Number], ty: Scalar) -> Option<Number> {
        let result = match *operands {
            [a] => self.evaluate_unary(a, ty),
            [a, b] if a.ty().is_float() => self.evaluate_floats(a.to_f64(), b.to_f64(), ty),
            [a, b] => self.evaluate_integers(a, b, ty),
            [condition, a, b] if self == Self::Select => Some(if condition.bits() == 1 { a } else { b }),
            _ => None,
        }?;
        // Arithmetic that makes a NaN is left to the machine, whose choice of sign and payload a bitcast could see.
        (!result.to_f64().is_nan() || matches!(self, Self::Bitcast | Self::Select)).then_some(result)
    }

    fn evaluate_unary(self, a: Number, ty: Scalar) -> Option<Number> {
        let (x, float) = (a.to_f64(), |value: f64| Number::float(ty, value));
        let exact_in_f64 = |magnitude: u64| magnitude < 1 << 53 || ty == Scalar::F64;
        Some(match self {
            Self::NegF => float(-x),
            Self::AbsF => float(x.abs()),
            Self::Floor => float(x.floor()),
            Self::Ceil => float(x.ceil()),
            Self::Trunc => float(x.trunc()),
            Self::Round => float(x.round()),
            Self::RoundEven => float(x.round_ties_even()),
            Self::Sqrt => float(x.sqrt()),
            Self::ExtF | Self::TruncF => float(x),
            Self::SIToFP if exact_in_f64(a.signed().unsigned_abs()) => float(x),
            Self::UIToFP if exact_in_f64(a.bits()) => float(a.bits() as f64),
            Self::FPToSI if x.abs() < 2f64.powi(ty.bits() as i32 - 1) => Number::int(ty, x as i64),
            Self::FPToUI if x > -1.0 && x < 2f64.powi(ty.bits() as i32) => Number::from_bits(ty, x as u64),
            Self::ExtSI | Self::IndexCast => Number::int(ty, a.signed()),
            Self::ExtUI | Self::TruncI | Self::Bitcast => Number::from_bits(ty, a.bits()),
            Self::AbsI => Number::int(ty, a.signed().wrapping_abs()),
            Self::CtPop => Number::int(ty, a.bits().count_ones().into()),
            Self::Ctlz => Number::int(ty, (a.bits().leading_zeros() - (64 - ty.bits())).into()),
            _ => return None,
        })
    }

    /// `f64` has more than twice the digits of the narrower types, so rounding twice gives their own result.
    fn evaluate_floats(self, a: f64, b: f64, ty: Scalar) -> Option<Number> {
        let ordered = !a.is_nan() && !b.is_nan();
        Some(Number::float(
            ty,
            match self {
                Self::AddF | Self::StrictAddF => a + b,
                Self::SubF => a - b,
                Self::MulF | Self::StrictMulF => a * b,
                Self::DivF => a / b,
                Self::RemF => a % b,
                Self::CopySign => a.copysign(b),
                Self::MaximumF if ordered => std::cmp::max_by(a, b, f64::total_cmp),
                Self::MinimumF if ordered => std::cmp::min_by(a, b, f64::total_cmp),
                Self::CmpF(test) => f64::from(test.holds(a.partial_cmp(&b))),
                _ => return None,
            },
        ))
    }

    fn evaluate_integers(self, a: Number, b: Number, ty: Scalar) -> Option<Number> {
        let ((x, y), (u, v)) = ((a.signed(), b.signed()), (a.bits(), b.bits()));
        let shift = (v < a.ty().bits().into()).then_some(v);
        let quotient_fits = y != -1 || u != 1 << (a.ty().bits() - 1);
        Some(Number::from_bits(
            ty,
            match self {
                Self::AddI => u.wrapping_add(v),
                Self::SubI => u.wrapping_sub(v),
                Self::MulI => u.wrapping_mul(v),
                Self::DivSI if quotient_fits => x.checked_div(y)? as u64,
                Self::RemSI if quotient_fits => x.checked_rem(y)? as u64,
                Self::DivUI => u.checked_div(v)?,
                Self::RemUI => u.checked_rem(v)?,
                Self::AndI => u & v,
                Self::OrI => u | v,
                Self::XOrI => u ^ v,
                Self::ShLI => u << shift?,
                Self::ShRUI => u >> shift?,
                Self::ShRSI => (x >> shift?) as u64,
                Self::MaxSI => x.max(y) as u64,
                Self::MinSI => x.min(y) as u64,
                Self::MaxUI => u.max(v),
                Self::MinUI => u.min(v),
                Self::CmpI(test) => test.holds(x.cmp(&y), u.cmp(&v)).into(),
                _ => return None,
            },
        ))
    }

    /// The value that leaves any other unchanged, for the ops that may be regrouped and reordered in a reduction.
    pub fn identity(self, ty: Scalar) -> Option<Number> {
        let sign_bit = 1 << (ty.bits() - 1);
        Some(match self {
            // Not +0, which would turn a sum of negative zeros positive.
            Self::AddF => Number::float(ty, -0.0),
            Self::MulF | Self::MulI => Number::int(ty, 1),
            Self::MaximumF => Number::float(ty, f64::NEG_INFINITY),
            Self::MinimumF => Number::float(ty, f64::INFINITY),
            Self::AddI | Self::OrI | Self::XOrI | Self::MaxUI => Number::int(ty, 0),
            Self::AndI | Self::MinUI => Number::int(ty, -1),
            Self::MaxSI => Number::from_bits(ty, sign_bit),
            Self::MinSI => Number::from_bits(ty, sign_bit - 1),
            _ => return None,
        })
    }
}

impl IntTest {
    /// The outcome, given how the operands compare as signed and as unsigned numbers.
    pub fn holds(self, signed: Ordering, unsigned: Ordering) -> bool {
        match self {
            Self::Eq => signed.is_eq(),
            Self::Ne => signed.is_ne(),
            Self::Slt => signed.is_lt(),
            Self::Sle => signed.is_le(),
            Self::Sgt => signed.is_gt(),
            Self::Sge => signed.is_ge(),
            Self::Ult => unsigned.is_lt(),
            Self::Ule => unsigned.is_le(),
            Self::Ugt => unsigned.is_gt(),
            Self::Uge => unsigned.is_ge(),
        }
    }
}

impl FloatTest {
    fn holds(self, order: Option<Ordering>) -> bool {
        let Some(order) = order else { return self >= Self::Ueq };
        match self {
            Self::False | Self::Uno => false,
            Self::True | Self::Ord => true,
            Self::Oeq | Self::Ueq => order.is_eq(),
            Self::One | Self::Une => order.is_ne(),
            Self::Ogt | Self::Ugt => order.is_gt(),
            Self::Oge | Self::Uge => order.is_ge(),
            Self::Olt | Self::Ult => order.is_lt(),
            Self::Ole | Self::Ule => order.is_le(),
        }
    }
}
