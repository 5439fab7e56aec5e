//! The `linalg` dialect.

use itertools::Itertools;
use ropt_ir::{AffineExpr, AffineMap, Attr, Block, Builder, Op, Scalar, Type, Value};

use crate::arith::Expr;
use crate::tensor;

/// A tensor, and its index as a function of the loops.
#[derive(Clone)]
pub struct Access<'m> {
    /// What is read or written.
    pub tensor: Value<'m>,
    /// One expression for each of its dimensions.
    pub index: Vec<AffineExpr>,
}

impl<'m> Access<'m> {
    /// The tensor at the given index.
    pub fn new(tensor: Value<'m>, index: Vec<AffineExpr>) -> Self {
        Self { tensor, index }
    }

    /// The tensor at the indices of the first loops.
    pub fn identity(tensor: Value<'m>) -> Self {
        Self::new(tensor, AffineExpr::dims(tensor.ty().shape().len()))
    }
}

/// A `linalg.generic` with an empty body. Its loops run over the shape of `inits`, and then over `reduction`.
pub struct Generic<'m> {
    /// The op.
    pub op: Op<'m>,
    /// Adds to the body, which is to end in [`Generic::finish`].
    pub body: Builder<'m>,
    /// The element of each input.
    pub inputs: Vec<Expr<'m>>,
    /// The running value of each result.
    pub accumulators: Vec<Expr<'m>>,
}

impl<'m> Generic<'m> {
    /// Adds the op. Any in-bounds indices are accepted, since this adapts the operands to linalg's stricter rules on
    /// shapes.
    pub fn new(b: Builder<'m>, inputs: &[Access<'m>], inits: &[Value<'m>], reduction: &[i64]) -> Self {
        let rank = inits[0].ty().shape().len();
        let loops = [inits[0].ty().shape(), reduction].concat();
        // An indexing map cannot hold an open size, so the body reads such an input itself.
        let is_mapped = |input: &&Access<'m>| !input.index.iter().any(AffineExpr::is_open);
        let mut operands = inputs.iter().filter(is_mapped).map(|input| cropped(b, input, &loops)).collect_vec();
        // linalg takes each loop's size from an operand that it indexes directly.
        let is_sized = |dim: usize| operands.iter().flat_map(|input| &input.index).any(|e| e.as_dim() == Some(dim));
        if !(rank..loops.len()).all(is_sized) {
            let index = (rank..loops.len()).map(AffineExpr::dim).collect();
            operands.push(Access::new(tensor::empty(b, reduction, Scalar::I8), index));
        }
        let values = operands.iter().map(|operand| operand.tensor).collect_vec();
        operands.extend(inits.iter().map(|&init| Access::identity(init)));
        let maps = operands.iter().map(|operand| AffineMap { dims: loops.len(), results: operand.index.clone() });
        let iterator = |dim| format!("#linalg.iterator_type<{}>", if dim < rank { "parallel" } else { "reduction" });
        let op = b
            .op("linalg.generic")
            .operand_groups(&[&values, inits])
            .attr("indexing_maps", Attr::from_iter(maps))
            .attr("iterator_types", Attr::from_iter((0..loops.len()).map(iterator).map(Attr::Text)))
            .results(inits.iter().map(|init| init.ty()))
            .regions(1)
            .build();
        let elements = operands.iter().filter_map(|operand| operand.tensor.ty().element()).map(Type::from);
        let block = op.add_block(0, &elements.collect_vec());
        let body = Builder::at_end(block);
        let arguments = block.arguments().into_iter().map(|argument| Expr::new(body, argument)).collect_vec();
        let mut generic = Self { op, body, inputs: Vec::new(), accumulators: arguments[values.len()..].to_vec() };
        let mut mapped = arguments.into_iter();
        let element = |input: &Access<'m>| match is_mapped(&input) {
            true => mapped.next().expect("each mapped input has an argument"),
            false => {
                let index = input.index.iter().map(|at| generic.apply(at).value()).collect_vec();
                Expr::new(body, tensor::extract(body, input.tensor, &index))
            }
        };
        generic.inputs = inputs.iter().map(element).collect();
        generic
    }

    /// The value of a function of the loops, inside the body.
    #[doc(hidden)]
    pub fn apply(&self, expr: &AffineExpr) -> Expr<'m> {
        let count = expr.used_dims().pop().map_or(usize::from(!expr.is_open()), |last| last + 1);
        let loops = (0..count).map(|dim| self.index(dim).value()).collect_vec();
        Expr::new(self.body, crate::affine::apply(self.body, expr, &loops))
    }

    /// An op without reduction loops and with one result.
    pub fn map(b: Builder<'m>, inputs: &[Access<'m>], shape: &[i64], element: Scalar) -> Self {
        Self::new(b, inputs, &[tensor::empty(b, shape, element)], &[])
    }

    /// The index of a loop, inside the body.
    pub fn index(&self, dim: usize) -> Expr<'m> {
        Expr::new(self.body, self.body.op("linalg.index").attr("dim", dim as i64).value(Scalar::Index))
    }

    /// Ends the body with the new value of each result, and returns the results.
    pub fn finish(&self, values: &[Expr<'m>]) -> Vec<Value<'m>> {
        self.body.op("linalg.yield").operands(&values.iter().map(|value| value.value()).collect_vec()).build();
        self.op.results()
    }
}

/// Slices an operand to the loops' sizes, since linalg requires a dimension that a loop indexes directly to be as long
/// as it.
fn cropped<'m>(b: Builder<'m>, access: &Access<'m>, loops: &[i64]) -> Access<'m> {
    let ty = access.tensor.ty();
    let sizes = access.index.iter().zip(ty.shape()).map(|(e, &size)| e.as_dim().map_or(size, |dim| loops[dim]));
    let (sizes, rank) = (sizes.collect_vec(), access.index.len());
    Access::new(tensor::slice(b, access.tensor, &vec![0; rank], &sizes, &vec![1; rank]), access.index.clone())
}

/// A tensor of the given shape whose elements are those of `source`: a broadcast, transpose, slice or the like.
pub fn view<'m>(b: Builder<'m>, source: Access<'m>, shape: &[i64]) -> Value<'m> {
    let element = source.tensor.ty().element().expect("the source is a tensor");
    let generic = Generic::map(b, &[source], shape, element);
    generic.finish(&generic.inputs)[0]
}

/// A tensor with the same scalar everywhere.
pub fn fill<'m>(b: Builder<'m>, scalar: Value<'m>, shape: &[i64]) -> Value<'m> {
    let element = scalar.ty().element().expect("the value is a scalar");
    let init = tensor::empty(b, shape, element);
    let op = b.op("linalg.fill").operand_groups(&[&[scalar], &[init]]).results([init.ty()]).regions(1).build();
    let body = op.add_block(0, &[element.into(), element.into()]);
    Builder::at_end(body).op("linalg.yield").operands(&body.arguments()[..1]).build();
    op.result()
}

/// Copies one buffer into another of the same shape, whatever their layouts.
pub fn copy<'m>(b: Builder<'m>, source: Value<'m>, target: Value<'m>) {
    let op = b.op("linalg.copy").operand_groups(&[&[source], &[target]]).regions(1).build();
    let element = source.element_type();
    let body = op.add_block(0, &[element.clone(), element]);
    Builder::at_end(body).op("linalg.yield").operands(&body.arguments()[..1]).build();
}

/// How many operands of a structured op are only read. The rest are its outputs.
pub fn input_count(op: Op) -> Option<usize> {
    let outputs = op.blocks().first().filter(|_| op.dialect() == "linalg")?.terminator()?.operands().len();
    op.operands().len().checked_sub(outputs)
}

/// A view of a structured op on tensors of static or [open](ropt_ir::Size) sizes, named or generic.
#[non_exhaustive]
pub struct Structured<'m> {
    /// The size of each loop.
    pub loops: Vec<i64>,
    /// The operands that are only read. A scalar has an empty index.
    pub inputs: Vec<Access<'m>>,
    /// The operands that the results start from.
    pub inits: Vec<Access<'m>>,
    /// Takes an element of each input, and then, in most ops, of each init.
    pub body: Block<'m>,
}

impl<'m> Structured<'m> {
    /// The view, if `op` is such an op.
    pub fn of(op: Op<'m>) -> Option<Self> {
        let is_static = |value: &Value| matches!(value.ty(), Type::Tensor(..) | Type::Scalar(_));
        if op.dialect() != "linalg" || op.results().is_empty() || !op.operands().iter().all(is_static) {
            return None;
        }
        let maps = op.indexing_maps()?;
        let mut loops = vec![None; maps[0].dims];
        let mut inputs = Vec::new();
        for (tensor, map) in op.operands().into_iter().zip(maps) {
            for (expr, &size) in map.results.iter().zip(tensor.ty().shape()) {
                if let Some(dim) = expr.as_dim() {
                    loops[dim].get_or_insert(size);
                }
            }
            inputs.push(Access::new(tensor, map.results));
        }
        let inits = inputs.split_off(inputs.len() - op.results().len());
        Some(Self { loops: loops.into_iter().collect::<Option<_>>()?, inputs, inits, body: *op.blocks().first()? })
    }
}
