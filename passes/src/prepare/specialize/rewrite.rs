//! Writes what inference has found into the IR. An op that it does not understand keeps its types, between casts.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::shapes::{self, Constraints};
use ropt_dialects::size;
use ropt_dialects::tensor::{self, DYNAMIC};
use ropt_ir::{Attr, Block, Builder, Number, Op, Scalar, Size, Type, Value, erase_dead_ops};

use super::infer::Inferred;
use super::inline::splice;
use super::tensors::{is_elementwise, mixed_lists};

struct Rewriter<'r, 'm> {
    found: &'r Inferred<'m>,
    constraints: &'r Constraints,
    /// The operands that each op had before any was replaced, and their types.
    originals: HashMap<Op<'m>, Vec<(Value<'m>, Type)>>,
}

pub(super) fn rewrite<'m>(function: Op<'m>, found: &Inferred<'m>, constraints: &Constraints) {
    let original = |op: Op<'m>| (op, op.operands().into_iter().map(|value| (value, value.ty())).collect());
    let rewriter = Rewriter { found, constraints, originals: function.walk().into_iter().map(original).collect() };
    function.blocks().into_iter().for_each(|block| rewriter.block(block));
    let types = |values: Vec<Value>| values.iter().map(|value| value.ty()).collect();
    let results = function.find("func.return").first().map(|exit| types(exit.operands()));
    let results = results.unwrap_or_else(|| ropt_dialects::func::signature(function).1);
    function.set_attr("function_type", Type::Function(types(function.body().arguments()), results));
    erase_dead_ops(function);
}

/// The value under a type that has the same sizes at run time.
fn adapt<'m>(b: Builder<'m>, value: Value<'m>, ty: &Type) -> Value<'m> {
    match (value.ty(), ty) {
        (own, _) if own == *ty => value,
        (Type::Tensor(..), Type::Tensor(shape, _)) => shapes::conform(b, value, shape),
        _ => b.op("tensor.cast").operands(&[value]).value(ty.clone()),
    }
}

impl<'m> Rewriter<'_, 'm> {
    fn resolved(&self, ty: &Type) -> Type {
        match ty {
            Type::Tensor(shape, element) => Type::Tensor(self.constraints.resolve_all(shape), *element),
            other => other.clone(),
        }
    }

    fn new_type(&self, value: Value<'m>) -> Type {
        let inferred = self.found.shapes.get(&value).map(|shape| Type::Tensor(shape.clone(), value.element()));
        self.resolved(&inferred.unwrap_or_else(|| value.ty()))
    }

    fn set_type(&self, value: Value<'m>, ty: Type) {
        if value.ty() != ty {
            value.set_type(ty);
        }
    }

    fn block(&self, block: Block<'m>) {
        block.arguments().into_iter().for_each(|argument| self.set_type(argument, self.new_type(argument)));
        block.ops().into_iter().for_each(|op| self.op(op));
    }

    fn op(&self, op: Op<'m>) {
        // The block that combines the results of an `scf.forall` may hold nothing else.
        let b = Builder::before(op.parent().filter(|parent| parent.name() == "scf.forall.in_parallel").unwrap_or(op));
        let (originals, results) = (&self.originals[&op], op.results());
        if let [result] = results[..]
            && op.blocks().is_empty()
            && let Some(value) = self.number(b, result)
        {
            return op.replace(&[value]);
        }
        if self.is_idle_broadcast(op).is_some() {
            return op.replace(&[op.operand(2)]);
        }
        let wanted = self.found.operand_types.get(&op);
        if originals.iter().any(|(_, ty)| ty.is_tensor()) {
            let types =
                (0..originals.len()).map(|at| self.resolved(wanted.map_or(&originals[at].1, |types| &types[at])));
            op.set_operands(&izip!(op.operands(), types).map(|(value, ty)| adapt(b, value, &ty)).collect_vec());
        }
        if self.found.redundant.contains(&op) {
            return op.replace(&op.operands()[originals.len() - results.len()..]);
        }
        if op.name() == "scf.if"
            && let Some(condition) = self.found.exact_number(originals[0].0).and_then(Size::constant)
        {
            let Some(&taken) = op.blocks().get(usize::from(condition == 0)) else { return op.erase() };
            self.block(taken);
            return splice(taken, op);
        }
        op.blocks().into_iter().for_each(|block| self.block(block));
        for result in results.iter().copied().filter(|result| result.ty().is_tensor()) {
            let (declared, inferred) = (self.resolved(&result.ty()), self.new_type(result));
            if wanted.is_some() || op.name() == "scf.if" || declared == inferred {
                self.set_type(result, inferred);
            } else {
                result.retype(declared, |result| adapt(Builder::after(op), result, &inferred));
            }
        }
        if wanted.is_some() {
            self.fold_operands(b, op);
        }
    }

    /// A constant or a `ropt.size` to replace an integer, unless it is one already.
    fn number(&self, b: Builder<'m>, value: Value<'m>) -> Option<Value<'m>> {
        let size = self.found.exact_number(value).filter(|_| value.produced_by("arith.constant").is_none())?;
        match size.constant() {
            Some(number) => Some(arith::constant(b, Number::int(value.element(), number))),
            None if value.element() != Scalar::Index || size::of_value(value) == Some(size) => None,
            None => Some(size::value(b, size.0)),
        }
    }

    /// Exporters broadcast with `n == 1 ? 0 : i`, which is just `i` in a loop of size `n`.
    fn is_idle_broadcast(&self, op: Op<'m>) -> Option<()> {
        let ("arith.select", [(condition, _), (yes, _), _]) = (op.name(), &self.originals[&op][..]) else {
            return None;
        };
        let (index, parent) = (op.operand(2).produced_by("linalg.index")?, op.parent()?);
        let (size, one) = (self.found.loops.get(&parent)?[index.attr("dim")?.as_int()? as usize], Size(1));
        let is_one = shapes::equal(Size(size), one).filter(|_| index.parent() == Some(parent))?;
        (self.found.exact_number(*condition)? == is_one && self.found.exact_number(*yes)? == Size(0)).then_some(())
    }

    /// Makes an op's size operands agree with its new types, or replaces it by simpler ops.
    fn fold_operands(&self, b: Builder<'m>, op: Op<'m>) {
        let Some(Type::Tensor(shape, element)) = op.results().first().map(|result| result.ty()) else { return };
        let operands = op.operands();
        let new = match op.name() {
            "tensor.cast" | "bufferization.materialize_in_destination" => operands[0],
            "tensor.empty" | "bufferization.alloc_tensor" => match operands.iter().find(|it| it.ty().is_tensor()) {
                Some(&copied) => copied,
                None => tensor::empty(b, &shape, element),
            },
            "tensor.splat" => linalg::fill(b, operands[0], &shape),
            "tensor.generate" => generate(b, op, &shape, element),
            "tensor.collapse_shape" | "tensor.expand_shape" | "tensor.reshape" => {
                shapes::reshape(b, operands[0], &shape)
            }
            // Upstream's verifier refuses an empty slice at the end of its tensor.
            "tensor.extract_slice" if shape.contains(&0) => tensor::empty(b, &shape, element),
            "tensor.insert_slice" if operands[0].ty().shape().contains(&0) => operands[1],
            // Upstream's conversion would drop the open sizes.
            _ if is_elementwise(op) && Size::any_open(&shape) => return elementwise(b, op, &shape),
            _ => return self.fold_lists(b, op),
        };
        op.replace(&[new]);
    }

    fn fold_lists(&self, b: Builder<'m>, op: Op<'m>) {
        let Some((names, first)) = mixed_lists(op) else { return };
        let operands = op.operands();
        let mut dynamic = izip!(&operands, &self.originals[&op]).skip(first);
        let mut groups = operands[..first].iter().map(|&tensor| vec![tensor]).collect_vec();
        for name in names {
            let (mut numbers, mut values) =
                (op.attr(name).and_then(|list| list.as_ints()).unwrap_or_default(), Vec::new());
            for (number, (&value, (original, _))) in
                izip!(numbers.iter_mut().filter(|it| **it == DYNAMIC), &mut dynamic)
            {
                let known = self.found.number(*original).and_then(|size| size.checked_add(0));
                // As in the types, a size is not negative even where the op does not run.
                let in_type =
                    |size: Size| operands[0].ty().shape().iter().chain(op.result().ty().shape()).contains(&size.0);
                match known.map(|size| if *name == "static_sizes" && !in_type(size) { size.max(0) } else { size }) {
                    Some(size) if !size.is_open() => *number = size.0,
                    Some(size) if size::of_value(value) != Some(size) => values.push(size::value(b, size.0)),
                    _ => values.push(value),
                }
            }
            op.set_attr(name, &numbers[..]);
            groups.push(values);
        }
        op.set_operands(&groups.concat());
        op.set_attr("operandSegmentSizes", Attr::I32Array(groups.iter().map(|group| group.len() as i32).collect()));
    }
}

fn generate<'m>(b: Builder<'m>, op: Op<'m>, shape: &[i64], element: Scalar) -> Value<'m> {
    let (generic, mut ops) = (Generic::map(b, &[], shape, element), op.body().ops());
    op.body().arguments().iter().zip(0..).for_each(|(index, dim)| index.replace_uses(generic.index(dim).value()));
    let passed = ops.pop().expect("a body has a terminator").operand(0);
    ops.into_iter().for_each(|inner| generic.body.adopt(inner));
    generic.finish(&[Expr::new(generic.body, passed)])[0]
}

fn elementwise<'m>(b: Builder<'m>, op: Op<'m>, shape: &[i64]) {
    let inputs = op.operands().into_iter().map(Access::identity).collect_vec();
    let inits = op.results().iter().map(|result| tensor::empty(b, shape, result.element())).collect_vec();
    let generic = Generic::new(b, &inputs, &inits, &[]);
    let scalar = generic.body.op(if op.name() == "tensor.bitcast" { "arith.bitcast" } else { op.name() });
    let scalar = scalar.operands(&generic.inputs.iter().map(|input| input.value()).collect_vec());
    let scalar = op.attrs().into_iter().fold(scalar, |scalar, (name, attr)| scalar.attr(&name, attr));
    let results = scalar.results(inits.iter().map(|init| init.element().into())).build().results();
    op.replace(&generic.finish(&results.into_iter().map(|result| Expr::new(generic.body, result)).collect_vec()));
}
