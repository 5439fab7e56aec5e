//! Operations on arrays as linalg, tensor and scf ops. Every importer of an array language builds its ops here, so that
//! each has one meaning: the one that XLA gives it.
//!
//! An op checks its operands, and works out the shapes of its results. Any size may be [open](Size), and a check on open
//! sizes becomes a [constraint](Constraints). Lists of dimensions come from [`distinct_dims`], and windows and paddings
//! have an entry for each dimension. Errors have no location, since the importer knows that.

mod array;
mod batch_norm;
mod complex;
mod contraction;
mod control;
mod convolution;
mod custom_call;
mod elementwise;
mod fft;
mod gamma;
mod indexing;
mod layout;
mod narrow;
mod random;
mod reduction;
pub mod scalar;
mod scan;
mod scatter;
mod select_and_scatter;
mod solvers;
mod sort;
mod special;
mod window;

use std::cell::RefCell;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::shapes::{self, Constraints};
use ropt_dialects::size;
use ropt_ir::{Builder, Dense, Error, Number, Result, Scalar, Size, Type};

pub use self::array::{Array, ArrayShape, Element, Kind, retyped, values};
pub use self::batch_norm::BatchNorm;
use self::complex::Complex;
pub use self::contraction::DotDims;
pub use self::convolution::Convolution;
pub use self::fft::FftKind;
pub use self::indexing::IndexDims;
pub use self::layout::inverse;
pub use self::narrow::Narrow;
pub use self::random::Generator;
pub use self::scalar::{Comparison, Elementwise, Order};
pub use self::solvers::{Lapack, Transpose, TriangularSolve};
pub use self::window::{Labels, Padding, Window};

pub const MAX_RANK: usize = 32;
const TOO_MANY_ELEMENTS: &str = "an array may have at most 2^40 elements";

/// Whether values are whole tensors, or the scalars inside a loop body.
#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Tensors,
    Scalars,
}

/// Builds the body of a reduction, a loop or the like from its arguments. It may be called several times.
pub type Region<'a, 'm> = &'a dyn Fn(Builder<'m>, &[Array<'m>]) -> Result<Vec<Array<'m>>>;

/// A place to add operations on arrays.
#[derive(Clone, Copy)]
pub struct ArrayBuilder<'c, 'm> {
    pub b: Builder<'m>,
    constraints: &'c RefCell<Constraints>,
}

impl<'c, 'm> ArrayBuilder<'c, 'm> {
    pub fn new(b: Builder<'m>, constraints: &'c RefCell<Constraints>) -> Self {
        Self { b, constraints }
    }

    /// A constant, from its elements as a caller would [store](ArrayShape::tensor_type) them.
    pub fn constant(&self, shape: &ArrayShape, elements: &Dense, level: Level) -> Array<'m> {
        let (scalar, planes) = (shape.element.scalar, shape.element.planes());
        let plane = |plane: usize| {
            let own = match elements.bytes().chunks(scalar.bytes() as usize) {
                parts if parts.len() > 1 && planes > 1 => {
                    Dense::from_vec(scalar, parts.skip(plane).step_by(2).flatten().copied().collect::<Vec<_>>())
                }
                _ => elements.clone(),
            };
            match level {
                Level::Tensors => arith::dense(self.b, &Type::Tensor(shape.dims.clone(), scalar), own),
                Level::Scalars => arith::constant(self.b, own.get(0)),
            }
        };
        Array::of_planes(shape.element, &mut (0..2).map(plane))
    }

    /// Requires two lists of sizes to be equal.
    pub fn equate(&self, a: &[i64], b: &[i64], why: impl Fn() -> String) -> Result<()> {
        if a == b {
            return Ok(());
        }
        let why = why();
        ensure(a.len() == b.len(), &why)?;
        izip!(a, b).try_for_each(|(&a, &b)| self.constraints.borrow_mut().equate(Size(a), Size(b), &why))
    }

    /// Brings the open sizes in an array's type up to date. If a symbol has changed, this import will be repeated, but
    /// it learns more this way.
    pub fn up_to_date(&self, array: Array<'m>) -> Array<'m> {
        let resolved = self.constraints.borrow().resolve_all(&array.dims());
        if resolved != array.dims() {
            let ty = Type::Tensor(resolved, array.element.scalar);
            array.planes().iter().for_each(|plane| plane.value.set_type(ty.clone()));
        }
        array
    }

    /// Requires `low <= high`.
    pub fn order(&self, low: i64, high: i64, why: impl Fn() -> String) -> Result<()> {
        match Size(low).is_at_most(high) {
            true => Ok(()),
            false => self.constraints.borrow_mut().require(Size(high) - low, &why()),
        }
    }

    /// Requires an array to have these dimensions, and returns it with them in its type.
    pub fn conformed(&self, array: Array<'m>, dims: &[i64], why: impl Fn() -> String) -> Result<Array<'m>> {
        self.equate(&array.dims(), dims, why)?;
        Ok(self.corner(array, dims))
    }

    /// The arrays, each with the dimensions of the first.
    fn alike(&self, arrays: &[Array<'m>], why: &str) -> Result<Vec<Array<'m>>> {
        arrays.iter().map(|&array| self.conformed(array, &arrays[0].dims(), || why.into())).collect()
    }

    /// Requires a shape to be possible.
    pub fn check_dims(&self, dims: &[i64]) -> Result<()> {
        check_size(dims)?;
        dims.iter().try_for_each(|&size| {
            self.order(0, size, || format!("a dimension of size {} cannot be negative", Size(size)))
        })
    }
}

/// Checks what can be said of a shape whatever its open sizes are.
pub fn check_size(dims: &[i64]) -> Result<()> {
    ensure(dims.iter().all(|&size| Size(size).bounds().max >= 0), "a dimension cannot be negative")?;
    let count = shapes::element_count(&dims.iter().map(|&size| if size == 0 { 1 } else { size }).collect_vec());
    ensure(count.is_some_and(|count| count.bounds().min <= 1 << 40), TOO_MANY_ELEMENTS)
}

/// Checks that the list called `name` holds distinct dimensions of an array of the given rank.
pub fn distinct_dims(name: &str, dims: &[i64], rank: usize) -> Result<Vec<usize>> {
    match dims.iter().all_unique() && dims.iter().all(|dim| (0..rank as i64).contains(dim)) {
        true => Ok(dims.iter().map(|&dim| dim as usize).collect()),
        false => Err(Error::new(format!("{name} must be distinct dimensions of an array of rank {rank}"))),
    }
}

pub fn ensure(condition: bool, message: impl std::fmt::Display) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(message)) }
}

pub fn ensure_shapes(what: &str, arrays: &[Array], expected: &[&ArrayShape]) -> Result<()> {
    let shapes = arrays.iter().map(|array| array.shape()).collect_vec();
    if shapes.iter().eq(expected.iter().copied()) {
        return Ok(());
    }
    Err(Error::new(format!("{what} must be ({}), not ({})", expected.iter().join(", "), shapes.iter().join(", "))))
}

/// Builds a region on scalars, and checks that it gives the `results` types. Returns their planes.
fn apply<'m>(
    region: Region<'_, 'm>,
    b: Builder<'m>,
    arguments: &[Array<'m>],
    results: &[Element],
) -> Result<Vec<Expr<'m>>> {
    let scalars = region(b, arguments)?;
    let expected = results.iter().map(|&element| ArrayShape { element, dims: Vec::new() }).collect_vec();
    ensure_shapes("the result of the computation", &scalars, &expected.iter().collect_vec())?;
    Ok(values(&scalars).into_iter().map(|plane| Expr::new(b, plane)).collect())
}

/// A size as an integer of the given type.
pub fn size_as(b: Builder, size: i64, ty: Scalar) -> Expr {
    match Size(size).constant() {
        Some(number) => Expr::number(b, Number::int(ty, number)),
        None => Expr::new(b, size::value(b, size)).resize(ty),
    }
}
