//! Reductions over dimensions and over sliding windows.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::shapes::{self, show};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Result, Scalar, Size};

use super::{Array, ArrayBuilder, Element, Kind, Region, Window, apply, ensure, retyped, values};

/// The loops of a sliding window: one for each dimension of the result, then one for each that the window spans.
struct Sliding {
    index: Vec<AffineExpr>,
    dims: Vec<i64>,
    reduction: Vec<i64>,
}

impl Sliding {
    fn new(window: &[Window], padded: &[i64]) -> Result<Self> {
        let mut sliding = Self { index: Vec::new(), dims: Vec::new(), reduction: Vec::new() };
        for (dim, (w, &size)) in window.iter().zip(padded).enumerate() {
            let mut at = AffineExpr::dim(dim) * w.stride;
            if w.size != 1 {
                at = at + AffineExpr::dim(window.len() + sliding.reduction.len()) * w.dilation;
                sliding.reduction.push(w.size);
            }
            sliding.index.push(at);
            sliding.dims.push(w.positions(size)?);
        }
        Ok(sliding)
    }
}

impl<'m> ArrayBuilder<'_, 'm> {
    /// Checks that there is a scalar for each of the arrays to start from, and gives the arrays one shape.
    fn reducible(&self, inputs: &[Array<'m>], inits: &[Array<'m>]) -> Result<Vec<Array<'m>>> {
        ensure(
            !inputs.is_empty() && inputs.len() == inits.len(),
            "expected arrays, and then an initial value for each",
        )?;
        ensure(inits.iter().all(|init| init.rank() == 0), "initial values must be scalars")?;
        self.alike(inputs, "the arrays must have the same dimensions")
    }

    fn fold(
        &self,
        inputs: &[Array<'m>],
        inits: &[Array<'m>],
        loops: Sliding,
        combine: Region<'_, 'm>,
    ) -> Result<Vec<Array<'m>>> {
        let starts = inits.iter().map(|&init| self.splat(init, &loops.dims)).collect_vec();
        if loops.reduction.contains(&0) {
            return Ok(starts);
        }
        let accesses = inputs.iter().map(|input| Access::new(input.value, loops.index.clone())).collect_vec();
        let generic = Generic::new(self.b, &accesses, &values(&starts), &loops.reduction);
        let scalars = generic.accumulators.iter().chain(&generic.inputs).map(|scalar| scalar.value());
        let elements = inits.iter().map(|init| init.element).collect_vec();
        let next = apply(combine, generic.body, &retyped(&[inits, inputs].concat(), scalars), &elements)?;
        Ok(retyped(inits, generic.finish(&next)))
    }

    /// `combine` takes the running values, and then the next element of each array.
    pub fn reduce(
        &self,
        inputs: &[Array<'m>],
        inits: &[Array<'m>],
        named: &[usize],
        combine: Region<'_, 'm>,
    ) -> Result<Vec<Array<'m>>> {
        let inputs = self.reducible(inputs, inits)?;
        let sizes = inputs[0].dims();
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..sizes.len()).partition(|dim| named.contains(dim));
        let index =
            kept.iter().chain(&reduced).zip(0..).sorted().map(|(_, of_loop)| AffineExpr::dim(of_loop)).collect();
        let sizes_of = |dims: &[usize]| dims.iter().map(|&dim| sizes[dim]).collect();
        self.fold(&inputs, inits, Sliding { index, dims: sizes_of(&kept), reduction: sizes_of(&reduced) }, combine)
    }

    pub fn reduce_window(
        &self,
        inputs: &[Array<'m>],
        inits: &[Array<'m>],
        window: &[Window],
        combine: Region<'_, 'm>,
    ) -> Result<Vec<Array<'m>>> {
        let inputs = self.reducible(inputs, inits)?;
        let padding = window.iter().map(|w| w.padding).collect_vec();
        let inputs: Vec<_> =
            izip!(inputs, inits).map(|(input, &init)| self.pad(input, init, &padding)).try_collect()?;
        self.fold(&inputs, inits, Sliding::new(window, &inputs[0].dims())?, combine)
    }

    /// First finds the position that each window selects, and then scatters the source there, in order.
    pub fn select_and_scatter(
        &self,
        [operand, source, init]: [Array<'m>; 3],
        window: &[Window],
        [select, scatter]: [Region<'_, 'm>; 2],
    ) -> Result<Array<'m>> {
        ensure(init.rank() == 0, "the initial value must be a scalar")?;
        let dims = operand.dims();
        let padding = window.iter().map(|w| w.padding).collect_vec();
        let (position, count) = (Element { kind: Kind::Signed, scalar: Scalar::I64 }, Size::product(&dims).0);
        let positions = self.iota(&[count], 0, position);
        let positions = positions.with(shapes::reshape(self.b, positions.value, &dims));

        // Padding has position -1, and is never selected.
        let candidates = [
            self.pad(operand, self.filled(&[], operand.element, 0), &padding)?,
            self.pad(positions, self.filled(&[], position, -1), &padding)?,
        ];
        let loops = Sliding::new(window, &candidates[0].dims())?;
        let why = || format!("the source must have one element for each window, {}", show(&loops.dims));
        let source = self.conformed(source, &loops.dims, why)?;
        let result = self.splat(init, &[count]);
        if loops.dims.contains(&0) || loops.reduction.contains(&0) {
            return Ok(self.splat(init, &dims));
        }
        let inits = [self.filled(&loops.dims, operand.element, 0), self.filled(&loops.dims, position, -1)];
        let accesses = candidates.map(|candidate| Access::new(candidate.value, loops.index.clone()));
        let generic = Generic::new(self.b, &accesses, &values(&inits), &loops.reduction);
        let (best, next) = (&generic.accumulators, &generic.inputs);
        let pair = [operand.with(best[0].value()), operand.with(next[0].value())];
        let keeps = apply(select, generic.body, &pair, &[Element::PRED])?[0];
        let moves = next[1].ge(0) & (best[1].lt(0) | keeps.eq(0));
        let selected = generic.finish(&[0, 1].map(|part| moves.select(next[part], best[part])))[1];

        let scattered = self.update_each(scatter, &[result], &[source], |b, index| {
            let position = Expr::new(b, tensor::extract(b, selected, &index.iter().map(|at| at.value()).collect_vec()));
            (position.ge(0), vec![position.resize(Scalar::Index)])
        })?;
        Ok(result.with(shapes::reshape(self.b, scattered[0].value, &dims)))
    }
}
