//! What shape inference needs, for linalg and for the importers: shape arithmetic, and a solver for constraints on sizes.

mod arithmetic;
mod constraints;
mod fold;

use itertools::Itertools;
use ropt_ir::{Builder, Size, Value};

pub use self::arithmetic::{at_least, divide, equal, is_true, remainder, select};
pub use self::constraints::{Argument, Constraints};
#[doc(hidden)]
pub use self::fold::{fold, of_number};
use crate::tensor;

/// A shape as text: `[n + 1, 4]`.
pub fn show(shape: &[i64]) -> String {
    format!("[{}]", shape.iter().map(|&size| Size(size)).format(", "))
}

/// The number of elements of a shape, unless it is too large for a [`Size`].
pub fn element_count(shape: &[i64]) -> Option<Size> {
    shape.iter().try_fold(Size(1), |count, &size| count.checked_mul(size))
}

/// The tensor under a shape that is required to equal its own, but may be written differently, as `a * b` and `c * d` are.
pub fn conform<'m>(b: Builder<'m>, source: Value<'m>, shape: &[i64]) -> Value<'m> {
    if shape.contains(&0) && source.ty().shape() != shape {
        return tensor::empty(b, shape, source.element());
    }
    tensor::slice(b, source, &vec![0; shape.len()], shape, &vec![1; shape.len()])
}

/// [`tensor::reshape`] for a shape whose number of elements is only required to equal that of the tensor.
pub fn reshape<'m>(b: Builder<'m>, source: Value<'m>, shape: &[i64]) -> Value<'m> {
    let (has, needs) = (source.ty().element_count(), Size::product(shape).0);
    if has == 0 || needs == 0 {
        return tensor::empty(b, shape, source.element());
    }
    let source = if has == needs { source } else { conform(b, tensor::reshape(b, source, &[has]), &[needs]) };
    tensor::reshape(b, source, shape)
}
