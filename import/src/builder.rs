//! Programs written in Rust, as loops over tensors.
//!
//! ```
//! use ropt_import::builder::{build_kernel, loops};
//! use ropt_ir::{Context, Scalar::F32};
//!
//! let module = build_kernel(&Context::new(), |kernel| {
//!     let (a, b) = (kernel.input(&[64, 32], F32), kernel.input(&[32, 48], F32));
//!     let [i, j, k] = loops();
//!     let product = kernel.sum(&[64, 48], &[32], F32, [a.at([&i, &k]), b.at([&k, &j])], |[a, b]| a * b)?;
//!     Ok(vec![kernel.map(&[64, 48], F32, [product.at([&i, &j])], |[x]| x.max(0.0))?])
//! })?;
//! assert!(module.to_string().contains("-> tensor<64x48xf32>"));
//! # Ok::<(), ropt_ir::Error>(())
//! ```

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::{func, tensor};
use ropt_ir::{AffineExpr, Builder, Context, Interval, Location, Module, Number, Result, Scalar, Type, Value};

/// Builds a module with one function, `main`, whose results `build` gives. Errors are located in the Rust source.
#[track_caller]
pub fn build_kernel(
    context: &Context,
    build: impl for<'m> FnOnce(KernelBuilder<'m>) -> Result<Vec<Tensor<'m>>>,
) -> Result<Module> {
    let mut module = Module::new(context, &caller());
    module.edit(|root| {
        let function = func::function(Builder::at_end(root.body()), "main", &[], &[]);
        let b = Builder::at_end(function.body());
        let results = build(KernelBuilder { b })?.into_iter().map(Tensor::value).collect_vec();
        func::return_values(b, &results);
        let types = |values: &[Value]| values.iter().map(|value| value.ty()).collect();
        function.set_attr("function_type", Type::Function(types(&function.body().arguments()), types(&results)));
        Ok(())
    })?;
    module.verify()?;
    Ok(module)
}

/// The indices of the first `N` loops: those over the result's shape, and then those of the reduction.
pub fn loops<const N: usize>() -> [AffineExpr; N] {
    std::array::from_fn(AffineExpr::dim)
}

/// An input, or something computed from the inputs.
#[derive(Clone, Copy)]
pub struct Tensor<'m>(Value<'m>);

impl<'m> Tensor<'m> {
    /// The element at an affine function of the [`loops`].
    pub fn at<const RANK: usize>(self, index: [&AffineExpr; RANK]) -> Access<'m> {
        Access::new(self.0, index.map(Clone::clone).into())
    }

    /// The tensor in the IR.
    pub fn value(self) -> Value<'m> {
        self.0
    }
}

/// Adds to the program that [`build_kernel`] is building.
#[derive(Clone, Copy)]
pub struct KernelBuilder<'m> {
    b: Builder<'m>,
}

impl<'m> KernelBuilder<'m> {
    /// The program's next argument.
    pub fn input(self, shape: &[i64], element: Scalar) -> Tensor<'m> {
        Tensor(self.b.block().add_argument(Type::Tensor(shape.to_vec(), element)))
    }

    /// An elementwise op: `compute` gives each element of the result from the elements that it reads.
    #[track_caller]
    pub fn map<const N: usize>(
        self,
        shape: &[i64],
        element: Scalar,
        reads: [Access<'m>; N],
        compute: impl FnOnce([Expr<'m>; N]) -> Expr<'m>,
    ) -> Result<Tensor<'m>> {
        let generic = Generic::map(self.checked(&reads, shape)?, &reads, shape, element);
        Ok(Tensor(generic.finish(&[compute(std::array::from_fn(|read| generic.inputs[read]))])[0]))
    }

    /// A tensor each of whose elements starts as `init`, and is updated at each point of the `reduction` loops.
    #[track_caller]
    pub fn reduce<const N: usize>(
        self,
        shape: &[i64],
        reduction: &[i64],
        init: Number,
        reads: [Access<'m>; N],
        update: impl FnOnce(Expr<'m>, [Expr<'m>; N]) -> Expr<'m>,
    ) -> Result<Tensor<'m>> {
        let b = self.checked(&reads, &[shape, reduction].concat())?;
        let generic = Generic::new(b, &reads, &[linalg::fill(b, arith::constant(b, init), shape)], reduction);
        let next = update(generic.accumulators[0], std::array::from_fn(|read| generic.inputs[read]));
        Ok(Tensor(generic.finish(&[next])[0]))
    }

    /// A tensor each of whose elements is the sum of `term` over the `reduction` loops.
    #[track_caller]
    pub fn sum<const N: usize>(
        self,
        shape: &[i64],
        reduction: &[i64],
        element: Scalar,
        reads: [Access<'m>; N],
        term: impl FnOnce([Expr<'m>; N]) -> Expr<'m>,
    ) -> Result<Tensor<'m>> {
        self.reduce(shape, reduction, Number::int(element, 0), reads, |sum, elements| sum + term(elements))
    }

    /// `source` with `low` and `high` more elements of `fill` on each side.
    #[track_caller]
    pub fn pad(self, source: Tensor<'m>, low: &[u32], high: &[u32], fill: Number) -> Result<Tensor<'m>> {
        let ty = source.0.ty();
        if low.len() != ty.shape().len() || high.len() != low.len() {
            return Err(caller().error(format!("padding {ty} takes {} widths on each side", ty.shape().len())));
        }
        let [low, high] = [low, high].map(|widths| widths.iter().map(|&width| width.into()).collect_vec());
        Ok(Tensor(tensor::pad(self.b.located(&caller()), source.0, &low, &high, |b| arith::constant(b, fill))))
    }

    /// The builder for an op whose reads all stay inside their tensors.
    #[track_caller]
    fn checked(self, reads: &[Access<'m>], loops: &[i64]) -> Result<Builder<'m>> {
        let (location, ranges) = (caller(), Interval::of_shape(loops));
        if loops.iter().any(|&size| size < 1) {
            return Err(location.error(format!("loops must have positive sizes, not {loops:?}")));
        }
        for (position, Access { tensor, index }) in reads.iter().enumerate() {
            let (ty, fail) = (tensor.ty(), |problem: String| Err(location.error(format!("read {position} {problem}"))));
            if index.len() != ty.shape().len() {
                return fail(format!("has {} indices for {ty}", index.len()));
            }
            for (dim, (expr, &size)) in index.iter().zip(ty.shape()).enumerate() {
                if expr.used_dims().last() >= Some(&loops.len()) {
                    return fail(format!("uses a loop beyond the {} that there are", loops.len()));
                }
                let Interval { min, max } = expr.simplified(&ranges).bounds(&ranges);
                if min < 0 || max >= size {
                    return fail(format!("runs from {min} to {max} in dimension {dim} of {ty}"));
                }
            }
        }
        Ok(self.b.located(&location))
    }
}

#[track_caller]
fn caller() -> Location {
    let caller = std::panic::Location::caller();
    Location { file: caller.file().into(), line: caller.line(), column: caller.column() }
}
