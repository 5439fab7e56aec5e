//! Comparisons, choices and truncating division on sizes. `None` means that the result is too large for a [`Size`].
//!
//! A truth value is a size that is 0 or 1: `a >= b` is `min(max(a - b + 1, 0), 1)`. "And" is then a minimum, "or" a
//! maximum, and "not" is `1 - x`. So conditions need no representation of their own, and fold when ranges decide them.

use ropt_ir::Size;

/// Whether `a >= b`. A constant may be of any magnitude.
pub fn at_least(a: Size, b: Size) -> Option<Size> {
    let (first, second) = (a.bounds(), b.bounds());
    if first.min >= second.max || first.max < second.min {
        return Some(Size((first.min >= second.max).into()));
    }
    let difference = a.checked_add(b.checked_mul(-1)?)?;
    match () {
        () if Size(0).is_at_most(difference) => Some(Size(1)),
        () if difference.is_at_most(-1) => Some(Size(0)),
        () => (difference + 1).max(0).min(1).checked_add(0),
    }
}

/// Whether `a == b`.
pub fn equal(a: Size, b: Size) -> Option<Size> {
    Some(at_least(a, b)?.min(at_least(b, a)?))
}

/// A size that is not negative exactly where a truth value is 1.
pub fn is_true(condition: Size) -> Size {
    condition - 1
}

/// `condition ? yes : no`. A side that is not chosen need not be known.
pub fn select(condition: Size, yes: Option<Size>, no: Option<Size>) -> Option<Size> {
    if let Some(constant) = condition.constant() {
        return if constant == 0 { no } else { yes };
    }
    let (yes, no) = (yes?.checked_add(0)?, no?.checked_add(0)?);
    let compares = |a: Size, b: Size| [at_least(a, b), at_least(a, b + 1)].contains(&Some(condition));
    match () {
        () if compares(yes, no) => Some(yes.max(no)),
        () if compares(no, yes) => Some(yes.min(no)),
        () => no.checked_add(condition.checked_mul(yes - no)?),
    }
}

/// The quotient, rounded towards zero. Also `None` if the divisor may be 0.
pub fn divide(dividend: Size, divisor: Size) -> Option<Size> {
    let (dividend, divisor) = (dividend.checked_add(0)?, divisor.checked_add(0)?);
    if divisor.is_at_most(-1) {
        return divide(-dividend, -divisor);
    }
    Size(1).is_at_most(divisor).then_some(())?;
    let rounded = || dividend.max(0).floor_div(divisor).checked_add(-(-dividend).max(0).floor_div(divisor));
    dividend.exact_div(divisor).or_else(rounded)
}

/// The remainder of [`divide`].
pub fn remainder(dividend: Size, divisor: Size) -> Option<Size> {
    dividend.checked_add(-divide(dividend, divisor)?.checked_mul(divisor)?)
}
