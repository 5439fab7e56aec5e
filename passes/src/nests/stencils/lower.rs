//! Writes the loops of a [stencil](super::Stencil).

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::Structured;
use ropt_dialects::{affine, memref};
use ropt_ir::{AffineExpr, Builder, Op, Value};

use super::{Stencil, borders, scalar_of, slice_offsets};
use crate::nests::read::is_arithmetic;

/// Where the elements of a tensor are. In its expressions, dimension 0 is the step.
#[derive(Clone)]
struct View<'m> {
    buffer: Value<'m>,
    slot: Option<AffineExpr>,
    offsets: Vec<i64>,
}

impl<'m> View<'m> {
    fn whole(buffer: Value<'m>) -> Self {
        Self { buffer, slot: None, offsets: vec![0; buffer.ty().shape().len()] }
    }

    fn in_slot(&self, slot: AffineExpr) -> Self {
        Self { slot: Some(slot), ..self.clone() }
    }

    fn shifted(&self, by: impl IntoIterator<Item = i64>) -> Self {
        Self { offsets: izip!(&self.offsets, by).map(|(offset, by)| offset + by).collect(), ..self.clone() }
    }

    /// The buffer's index for an index of the tensor, in which the dimensions count the loops after the step's.
    fn index(&self, index: &[AffineExpr]) -> Vec<AffineExpr> {
        let inner =
            izip!(index, &self.offsets).map(|(at, &offset)| at.substitute(&|dim| AffineExpr::dim(dim + 1)) + offset);
        self.slot.iter().cloned().chain(inner).collect()
    }

    fn load(&self, b: Builder<'m>, index: &[AffineExpr], counters: &[Value<'m>]) -> Value<'m> {
        affine::load_at(b, self.buffer, &self.index(index), self.buffer.element().into(), counters)
    }
}

struct Lowering<'s, 'm> {
    stencil: &'s Stencil<'m>,
    /// Where the code that runs once goes.
    before: Builder<'m>,
    inside: Builder<'m>,
    step: Value<'m>,
    /// For each carried tensor, the slot that the step writes.
    next: Vec<View<'m>>,
    views: HashMap<Value<'m>, View<'m>>,
}

pub(super) fn lower(stencil: &Stencil) {
    let (op, outside) = (stencil.op, Builder::before(stencil.op));
    let time = affine::for_loop(outside, &[0.into()][..]..&[stencil.steps.into()][..], 1, &[], &[]);
    let (inside, step, arguments) = (Builder::at_end(time.body()), time.body().arguments()[0], op.body().arguments());
    let counter = affine::apply(inside, &(AffineExpr::dim(0) + stencil.first), &[step]);
    arguments[0].replace_uses(Expr::new(inside, counter).resize(arguments[0].element()).value());
    op.body().ops().into_iter().filter(|&inner| is_arithmetic(inner)).for_each(|inner| inside.adopt(inner));

    let mut lowering =
        Lowering { stencil, before: Builder::before(time), inside, step, next: Vec::new(), views: HashMap::new() };
    let (slot, passed) = (|ahead: i64| (AffineExpr::dim(0) + ahead).modulo(2), op.body().passed());
    for (&argument, &next, &initial) in izip!(&arguments[1..], &passed, &op.operands()[3..]) {
        let (state, initial) =
            (lowering.allocate(&[argument, next], true), memref::of_tensor(lowering.before, initial));
        (0..2).for_each(|slot| {
            copy(lowering.before, &View::whole(initial), &state.in_slot(slot.into()), argument, initial)
        });
        lowering.views.insert(argument, state.in_slot(slot(0)));
        lowering.next.push(state.in_slot(slot(1)));
    }
    for (position, &value) in passed.iter().enumerate() {
        let (view, next) = (lowering.locate(value), lowering.next[position].clone());
        if view.buffer != next.buffer || view.slot != next.slot || view.offsets != next.offsets {
            lowering.write(value, &next);
        }
    }
    affine::yield_values(inside, &[]);

    // All copies come first, so that they are one run of loops with the others.
    let results = izip!(op.results(), &lowering.next).map(|(result, state)| {
        let own = memref::alloc(outside, result.ty().shape(), result.element());
        copy(outside, &state.in_slot((stencil.steps % 2).into()), &View::whole(own), result, own);
        own
    });
    op.replace(&results.collect_vec().into_iter().map(|own| memref::to_tensor(outside, own, true)).collect_vec());
}

/// Loops over a shape that store `element` in each place of a view. `element` gets the step, and then the counters.
fn fill<'m>(
    b: Builder<'m>,
    target: &View<'m>,
    shape: &[i64],
    step: Value<'m>,
    element: impl FnOnce(Builder<'m>, &[Value<'m>]) -> Value<'m>,
) {
    let (mut inner, mut counters) = (b, vec![step]);
    for &size in shape {
        let body = affine::for_loop(inner, &[0.into()][..]..&[size.into()][..], 1, &[], &[]).body();
        affine::yield_values(Builder::at_end(body), &[]);
        counters.push(body.arguments()[0]);
        inner = Builder::at_start(body);
    }
    affine::store_at(
        inner,
        element(inner, &counters),
        target.buffer,
        &target.index(&AffineExpr::dims(shape.len())),
        &counters,
    );
}

/// Copies as many elements as `like` has. Outside the loop, no view depends on the `step`, and any value will do.
fn copy<'m>(b: Builder<'m>, source: &View<'m>, target: &View<'m>, like: Value<'m>, step: Value<'m>) {
    let shape = like.ty().shape().to_vec();
    fill(b, target, &shape, step, |b, counters| source.load(b, &AffineExpr::dims(shape.len()), counters));
}

impl<'m> Lowering<'_, 'm> {
    /// A buffer for some tensors of one type, with room for each pad of them.
    fn allocate(&self, tensors: &[Value<'m>], has_slots: bool) -> View<'m> {
        let (b, shape) = (self.before, tensors[0].ty().shape().to_vec());
        let pads = tensors
            .iter()
            .flat_map(|tensor| tensor.users())
            .filter(|user| self.is_own_pad(*user))
            .filter_map(borders)
            .collect_vec();
        let widest = |side: usize| {
            (0..shape.len()).map(|dim| pads.iter().map(|pad| pad[side][dim]).fold(0, i64::max)).collect_vec()
        };
        let padded = izip!(&shape, widest(0), widest(1)).map(|(size, low, high)| low + size + high);
        let whole = has_slots.then_some(2).into_iter().chain(padded).collect_vec();
        let buffer = memref::alloc(b, &whole, tensors[0].element());
        if let Some(padding) = self.stencil.padding.filter(|_| !pads.is_empty()) {
            fill(b, &View::whole(buffer), &whole, buffer, |b, _| arith::constant(b, padding));
        }
        View { buffer, slot: None, offsets: widest(0) }
    }

    fn is_own_pad(&self, op: Op<'m>) -> bool {
        op.name() == "tensor.pad" && op.parent() == Some(self.stencil.op)
    }

    /// Where a tensor is. It is computed now if it is not yet anywhere.
    fn locate(&mut self, tensor: Value<'m>) -> View<'m> {
        if let Some(view) = self.views.get(&tensor) {
            return view.clone();
        }
        let (body, is_padded) = (self.stencil.op.body(), tensor.users().into_iter().any(|user| self.is_own_pad(user)));
        let view = if tensor.block() != body {
            let given = View::whole(memref::of_tensor(self.before, tensor));
            let own = is_padded.then(|| self.allocate(&[tensor], false));
            own.inspect(|own| copy(self.before, &given, own, tensor, given.buffer)).unwrap_or(given)
        } else if let Some(view) = (!is_padded).then(|| self.part_of_another(tensor)).flatten() {
            view
        } else {
            let position = body.passed().iter().position(|&next| next == tensor);
            let view = position.map_or_else(|| self.allocate(&[tensor], false), |position| self.next[position].clone());
            self.write(tensor, &view);
            view
        };
        self.views.insert(tensor, view.clone());
        view
    }

    fn part_of_another(&mut self, tensor: Value<'m>) -> Option<View<'m>> {
        let op = tensor.producer()?;
        let shift = match op.name() {
            "tensor.extract_slice" => slice_offsets(op)?,
            "tensor.pad" => borders(op)?[0].iter().map(|low| -low).collect(),
            _ => return None,
        };
        Some(self.locate(op.operand(0)).shifted(shift))
    }

    /// Puts a tensor's elements in a view.
    fn write(&mut self, tensor: Value<'m>, target: &View<'m>) {
        let op =
            tensor.producer().filter(|op| op.parent() == Some(self.stencil.op) && !self.views.contains_key(&tensor));
        match op.map(|op| (op, op.name())) {
            Some((_, "tensor.empty")) => {}
            Some((op, "linalg.generic")) => self.compute(op, target),
            Some((op, "tensor.insert_slice")) => {
                if op.operand(0).ty() != tensor.ty() {
                    self.write(op.operand(1), target);
                }
                self.write(op.operand(0), &target.shifted(slice_offsets(op).expect("the stencil was checked")));
            }
            _ => {
                let source = op.and_then(|_| self.part_of_another(tensor)).unwrap_or_else(|| self.locate(tensor));
                // Both slots start with the same elements, so those that no step changes are in place.
                let stays =
                    tensor.producer().is_none() && source.buffer == target.buffer && source.offsets == target.offsets;
                if !stays {
                    copy(self.inside, &source, target, tensor, self.step);
                }
            }
        }
    }

    fn compute(&mut self, op: Op<'m>, target: &View<'m>) {
        let Structured { loops, inputs, .. } = Structured::of(op).expect("the stencil was checked");
        let sources =
            inputs.iter().map(|input| scalar_of(input.tensor).ok_or_else(|| self.locate(input.tensor))).collect_vec();
        fill(self.inside.located(&op.location()), target, &loops, self.step, |b, counters| {
            let mut old: IndexSet<Value> = op.body().arguments().into_iter().take(inputs.len()).collect();
            let mut new = izip!(&sources, &inputs)
                .map(|(source, input)| source.clone().unwrap_or_else(|view| view.load(b, &input.index, counters)))
                .collect_vec();
            for inner in op.body().ops().into_iter().dropping_back(1) {
                new.push(
                    match inner.attr("dim").and_then(|dim| dim.as_int()).filter(|_| inner.name() == "linalg.index") {
                        Some(dim) => counters[1 + dim as usize],
                        None => {
                            let copied = b.copy(inner);
                            copied.rename(&old, &new);
                            copied.result()
                        }
                    },
                );
                old.insert(inner.result());
            }
            let result = op.body().passed()[0];
            old.get_index_of(&result).map_or(result, |position| new[position])
        });
    }
}
