//! Reductions over dimensions and over sliding windows.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Result, Scalar};

use super::{Array, Site, ensure, retyped, values};
use crate::hlo::ast::{Element, Kind};
use crate::hlo::attributes::Window;

/// The loops of a sliding window: one for each dimension of the result, then one for each that the window spans.
struct Sliding {
    index: Vec<AffineExpr>,
    dims: Vec<i64>,
    reduction: Vec<i64>,
}

impl Sliding {
    fn new(window: &[Window], padded: &[i64]) -> Self {
        let mut sliding = Self { index: Vec::new(), dims: Vec::new(), reduction: Vec::new() };
        for (dim, (w, &size)) in window.iter().zip(padded).enumerate() {
            let mut at = AffineExpr::dim(dim) * w.stride;
            if w.size != 1 {
                at = at + AffineExpr::dim(window.len() + sliding.reduction.len()) * w.dilation;
                sliding.reduction.push(w.size);
            }
            sliding.index.push(at);
            sliding.dims.push(w.positions(size));
        }
        sliding
    }
}

impl<'m> Site<'_, 'm> {
    /// The arrays to reduce, and the scalar that each starts from.
    fn inputs_and_inits(&self) -> Result<(Vec<Array<'m>>, Vec<Array<'m>>)> {
        let mut inputs = self.operands.concat();
        ensure(
            !inputs.is_empty() && inputs.len().is_multiple_of(2),
            "expected arrays, and then an initial value for each",
        )?;
        let inits = inputs.split_off(inputs.len() / 2);
        ensure(inputs.iter().map(|input| input.dims()).all_equal(), "the arrays must have the same dimensions")?;
        ensure(inits.iter().all(|init| init.rank() == 0), "initial values must be scalars")?;
        Ok((inputs, inits))
    }

    fn fold(&self, inputs: &[Array<'m>], inits: &[Array<'m>], loops: Sliding) -> Result<Vec<Array<'m>>> {
        let starts = inits.iter().map(|&init| self.splat(init, &loops.dims)).collect_vec();
        if loops.reduction.contains(&0) {
            return Ok(starts);
        }
        let accesses = inputs.iter().map(|input| Access::new(input.value, loops.index.clone())).collect_vec();
        let generic = Generic::new(self.b, &accesses, &values(&starts), &loops.reduction);
        let scalars = generic.accumulators.iter().chain(&generic.inputs).map(|scalar| scalar.value());
        let elements = inits.iter().map(|init| init.element).collect_vec();
        let next = self.apply("to_apply", generic.body, &retyped(&[inits, inputs].concat(), scalars), &elements)?;
        Ok(retyped(inits, generic.finish(&next)))
    }

    pub(super) fn reduce(&self) -> Result<Vec<Array<'m>>> {
        let (inputs, inits) = self.inputs_and_inits()?;
        let sizes = inputs[0].dims();
        let named = self.instruction.dims("dimensions", sizes.len())?;
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..sizes.len()).partition(|dim| named.contains(dim));
        let index =
            kept.iter().chain(&reduced).zip(0..).sorted().map(|(_, of_loop)| AffineExpr::dim(of_loop)).collect();
        let sizes_of = |dims: &[usize]| dims.iter().map(|&dim| sizes[dim]).collect();
        self.fold(&inputs, &inits, Sliding { index, dims: sizes_of(&kept), reduction: sizes_of(&reduced) })
    }

    pub(super) fn reduce_window(&self) -> Result<Vec<Array<'m>>> {
        let (inputs, inits) = self.inputs_and_inits()?;
        let window = self.instruction.window(inputs[0].rank())?;
        let padding = window.iter().map(|w| w.padding).collect_vec();
        let inputs: Vec<_> =
            izip!(inputs, &inits).map(|(input, &init)| self.padded(input, init, &padding)).try_collect()?;
        self.fold(&inputs, &inits, Sliding::new(&window, &inputs[0].dims()))
    }

    /// First finds the position that each window selects, and then scatters the source there, in order.
    pub(super) fn select_and_scatter(&self) -> Result<Array<'m>> {
        let [operand, source, init] = self.arrays()?;
        ensure(init.rank() == 0, "the initial value must be a scalar")?;
        let (dims, window) = (operand.dims(), self.instruction.window(operand.rank())?);
        let padding = window.iter().map(|w| w.padding).collect_vec();
        let (position, count) = (Element { kind: Kind::Signed, scalar: Scalar::I64 }, dims.iter().product());
        let positions = self.count_along(&[count], 0, position);
        let positions = positions.with(tensor::reshape(self.b, positions.value, &dims));

        // Padding has position -1, and is never selected.
        let candidates = [
            self.padded(operand, self.filled(&[], operand.element, 0), &padding)?,
            self.padded(positions, self.filled(&[], position, -1), &padding)?,
        ];
        let loops = Sliding::new(&window, &candidates[0].dims());
        ensure(
            loops.dims == source.dims(),
            format!("the source must have one element for each window, {:?}", loops.dims),
        )?;
        let result = self.splat(init, &[count]);
        if loops.dims.contains(&0) || loops.reduction.contains(&0) {
            return Ok(self.splat(init, &dims));
        }
        let inits = [self.filled(&loops.dims, operand.element, 0), self.filled(&loops.dims, position, -1)];
        let accesses = candidates.map(|candidate| Access::new(candidate.value, loops.index.clone()));
        let generic = Generic::new(self.b, &accesses, &values(&inits), &loops.reduction);
        let (best, next) = (&generic.accumulators, &generic.inputs);
        let pair = [operand.with(best[0].value()), operand.with(next[0].value())];
        let keeps = self.apply("select", generic.body, &pair, &[Element::PRED])?[0];
        let moves = next[1].ge(0) & (best[1].lt(0) | keeps.eq(0));
        let selected = generic.finish(&[0, 1].map(|part| moves.select(next[part], best[part])))[1];

        let scattered = self.update_each("scatter", &[result], &[source], |b, index| {
            let position = Expr::new(b, tensor::extract(b, selected, &index.iter().map(|at| at.value()).collect_vec()));
            (position.ge(0), vec![position.resize(Scalar::Index)])
        })?;
        Ok(result.with(tensor::reshape(self.b, scattered[0].value, &dims)))
    }
}
