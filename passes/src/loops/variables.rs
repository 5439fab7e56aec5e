//! The index variables of one function, and the code for expressions in them.
//!
//! MLIR's affine ops take only constant coefficients. So each product with an open size becomes a variable of its own,
//! which is computed once, next to the index that it multiplies: `(i + 3) * n + j` is `v + 3 * n + j` with `v = i * n`.

use std::cell::RefCell;
use std::collections::HashMap;

use ropt_dialects::affine::{self, BySize};
use ropt_dialects::{memref, size};
use ropt_ir::{AffineExpr, Atom, Builder, Size, Type, Value};

/// Dimension `d` of an expression stands for variable `d`.
pub(super) struct Variables<'m> {
    values: RefCell<Vec<Value<'m>>>,
    /// For each variable, whether affine ops accept it as a dimension.
    is_affine: RefCell<Vec<bool>>,
    sizes: RefCell<size::Evaluator<'m>>,
    /// The variable for each product of symbols, alone or times another variable.
    products: RefCell<HashMap<(Size, Option<usize>), AffineExpr>>,
}

impl<'m> Variables<'m> {
    /// `sizes` builds at the start of the function.
    pub fn new(sizes: size::Evaluator<'m>) -> Self {
        let (values, is_affine, products) = Default::default();
        Self { values, is_affine, sizes: sizes.into(), products }
    }

    /// Adds the index of an affine loop, a parameter, or an affine function of those.
    pub fn add(&self, value: Value<'m>) -> AffineExpr {
        self.push(value, true)
    }

    /// Adds any other index. The accesses that use it are not affine ops.
    pub fn add_computed(&self, value: Value<'m>) -> AffineExpr {
        self.push(value, false)
    }

    fn push(&self, value: Value<'m>, is_affine: bool) -> AffineExpr {
        self.values.borrow_mut().push(value);
        self.is_affine.borrow_mut().push(is_affine);
        AffineExpr::dim(self.values.borrow().len() - 1)
    }

    pub fn size(&self, size: impl Into<Size>) -> Value<'m> {
        self.sizes.borrow_mut().value(size.into())
    }

    /// Gives `build` equal expressions without open sizes, and the values of the variables.
    pub fn with_closed<T>(
        &self,
        b: Builder<'m>,
        exprs: &[AffineExpr],
        build: impl FnOnce(&[AffineExpr], &[Value<'m>]) -> T,
    ) -> T {
        if !exprs.iter().any(AffineExpr::is_open) {
            return build(exprs, &self.values.borrow());
        }
        let closed: Vec<AffineExpr> = exprs.iter().map(|expr| self.closed(b, expr)).collect();
        build(&closed, &self.values.borrow())
    }

    pub fn value(&self, b: Builder<'m>, expr: &AffineExpr) -> Value<'m> {
        self.with_closed(b, std::slice::from_ref(expr), |expr, values| affine::apply(b, &expr[0], values))
    }

    pub fn load(&self, b: Builder<'m>, buffer: Value<'m>, at: &AffineExpr, ty: Type) -> Value<'m> {
        self.with_closed(b, std::slice::from_ref(at), |at, values| match ty {
            _ if self.are_affine(&at[0]) => affine::load(b, buffer, &at[0], ty, values),
            Type::Scalar(_) => memref::load(b, buffer, &[affine::apply(b, &at[0], values)]),
            _ => b.op("vector.load").operands(&[buffer, affine::apply(b, &at[0], values)]).value(ty),
        })
    }

    pub fn store(&self, b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, at: &AffineExpr) {
        self.with_closed(b, std::slice::from_ref(at), |at, values| match value.ty() {
            _ if self.are_affine(&at[0]) => affine::store(b, value, buffer, &at[0], values),
            Type::Scalar(_) => memref::store(b, value, buffer, &[affine::apply(b, &at[0], values)]),
            _ => _ = b.op("vector.store").operands(&[value, buffer, affine::apply(b, &at[0], values)]).build(),
        });
    }

    fn are_affine(&self, expr: &AffineExpr) -> bool {
        expr.used_dims().into_iter().all(|variable| self.is_affine.borrow()[variable])
    }

    fn closed(&self, b: Builder<'m>, expr: &AffineExpr) -> AffineExpr {
        let term = |(atom, coefficient): &(Atom, i64)| {
            let plain = match atom {
                Atom::Dim(variable) => AffineExpr::dim(*variable),
                Atom::FloorDiv(inner, by) if Size(*by).is_open() => self.by_size(b, inner, BySize::Divide, Size(*by)),
                Atom::Mod(inner, by) if Size(*by).is_open() => self.by_size(b, inner, BySize::Remainder, Size(*by)),
                Atom::FloorDiv(inner, by) => self.closed(b, inner).floor_div(*by),
                Atom::Mod(inner, by) => self.closed(b, inner).modulo(*by),
            };
            self.scaled(b, Some(&plain), Size(*coefficient))
        };
        expr.terms().iter().map(term).fold(self.scaled(b, None, expr.invariant_part()), |sum, term| sum + term)
    }

    /// `size` times an expression that has no open sizes, or `size` alone.
    fn scaled(&self, b: Builder<'m>, expr: Option<&AffineExpr>, size: Size) -> AffineExpr {
        let constant_part = expr.cloned().unwrap_or(1.into()) * size.offset();
        size.open_terms().iter().fold(constant_part, |sum, (factors, coefficient)| {
            let factor = Size::of_factors(factors);
            let product = match expr.map(|expr| (expr, expr.as_dim())) {
                Some((expr, None)) => self.by_size(b, expr, BySize::Multiply, factor),
                other => self.shared_product(other.and_then(|(_, variable)| variable), factor),
            };
            sum + product * *coefficient
        })
    }

    fn shared_product(&self, variable: Option<usize>, factor: Size) -> AffineExpr {
        if let Some(known) = self.products.borrow().get(&(factor, variable)) {
            return known.clone();
        }
        let product = match variable {
            None => self.add(self.size(factor)),
            Some(variable) => {
                let value = self.values.borrow()[variable];
                let b = value.producer().map_or_else(|| Builder::at_start(value.block()), Builder::after);
                self.by_size(b, &AffineExpr::dim(variable), BySize::Multiply, factor)
            }
        };
        self.products.borrow_mut().insert((factor, variable), product.clone());
        product
    }

    fn by_size(&self, b: Builder<'m>, expr: &AffineExpr, operation: BySize, size: Size) -> AffineExpr {
        let expr = self.closed(b, expr);
        self.push(operation.build(b, self.value(b, &expr), self.size(size)), self.are_affine(&expr))
    }
}
