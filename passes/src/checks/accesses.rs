//! The elements of an array that an op reads, writes or makes a view of.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::tensor::DYNAMIC;
use ropt_dialects::vector;
use ropt_ir::{Attr, Builder, Op, Scalar, Type, Value};

/// A number that an op has as an attribute or as an operand.
#[derive(Clone, Copy)]
pub(super) enum Operand<'m> {
    Fixed(i64),
    Value(Value<'m>),
}

impl<'m> Operand<'m> {
    pub fn expr(self, b: Builder<'m>) -> Expr<'m> {
        match self {
            Self::Fixed(number) => Expr::index(b, number),
            Self::Value(value) => Expr::new(b, value),
        }
    }
}

/// The indices that an op touches along one dimension.
pub(super) enum Extent<'m> {
    /// `count` indices from `start`, `stride` apart.
    Run { start: Operand<'m>, count: Operand<'m>, stride: Operand<'m> },
    /// `start` plus each lane of `offsets` in which `mask` is on.
    Lanes { start: Value<'m>, offsets: Value<'m>, mask: Value<'m> },
    /// From `start`, as far as the array goes.
    Clipped { start: Value<'m> },
}

pub(super) struct Access<'m> {
    pub array: Value<'m>,
    /// One for each dimension.
    pub extents: Vec<Extent<'m>>,
}

fn run(start: Value, count: i64) -> Extent {
    Extent::Run { start: Operand::Value(start), count: Operand::Fixed(count), stride: Operand::Fixed(1) }
}

impl<'m> Access<'m> {
    /// `None` for an op that is not known to access an array. It may build the indices, before the op.
    pub fn of(op: Op<'m>) -> Option<Self> {
        let (b, operands) = (Builder::before(op), op.operands());
        let position = match op.name() {
            "tensor.insert"
            | "tensor.insert_slice"
            | "memref.store"
            | "memref.atomic_rmw"
            | "vector.store"
            | "affine.store"
            | "affine.vector_store"
            | "vector.transfer_write"
            | "tensor.parallel_insert_slice" => 1,
            _ => 0,
        };
        let (array, rest) = (*operands.get(position)?, &operands[position + 1..]);
        let rank = array.dims()?.len();
        let moved = if position == 0 { op.results().first().copied() } else { Some(operands[0]) };
        let block = |index: &[Value<'m>], shape: &[i64]| {
            let counts = std::iter::repeat_n(1, rank.checked_sub(shape.len())?).chain(shape.iter().copied());
            Some(izip!(index.get(..rank)?, counts).map(|(&start, count)| run(start, count)).collect_vec())
        };
        let lanes = |offsets: Value<'m>, mask: Value<'m>| {
            let mut extents = block(rest, &[]).filter(|_| mask.ty().shape().len() == 1)?;
            *extents.last_mut()? = Extent::Lanes { start: rest[rank - 1], offsets, mask };
            Some(extents)
        };
        // An array of vectors holds a whole vector at each index.
        let shape =
            |moved: Value| if moved.ty() == array.element_type() { Vec::new() } else { moved.ty().shape().to_vec() };
        let extents = match op.name() {
            "tensor.extract"
            | "tensor.insert"
            | "memref.load"
            | "memref.store"
            | "memref.atomic_rmw"
            | "memref.generic_atomic_rmw"
            | "vector.load"
            | "vector.store" => block(rest, &shape(moved?))?,
            "affine.load" | "affine.store" | "affine.vector_load" | "affine.vector_store" => {
                block(&affine_index(b, op, rest)?, &shape(moved?))?
            }
            "vector.maskedload" | "vector.maskedstore" => {
                let steps = vector::steps(b, Scalar::Index, rest[rank].ty().element_count(), 1);
                lanes(steps.value(), rest[rank])?
            }
            "vector.gather" | "vector.scatter" => lanes(rest[rank], rest[rank + 1])?,
            "vector.transfer_read" | "vector.transfer_write" => transfer(op, &rest[..rank], moved?.ty().shape())?,
            "tensor.extract_slice" | "tensor.insert_slice" | "tensor.parallel_insert_slice" | "memref.subview" => {
                slice(op, rest)?
            }
            "memref.view" if rest.len() == 1 && matches!(op.result().ty(), Type::MemRef(..)) => {
                vec![run(rest[0], op.result().ty().element_count() * op.result().element().bytes())]
            }
            _ => return None,
        };
        Some(Self { array, extents })
    }
}

fn affine_index<'m>(b: Builder<'m>, op: Op<'m>, variables: &[Value<'m>]) -> Option<Vec<Value<'m>>> {
    let apply = |map: Attr| b.op("affine.apply").operands(variables).attr("map", map).value(Scalar::Index);
    Some(match op.attr("map")? {
        Attr::Map(map) => map.results.iter().map(|at| ropt_dialects::affine::apply(b, at, variables)).collect(),
        // A map with symbols is only text here. No result of a map contains a comma.
        Attr::Text(map) => {
            let (inputs, results) = map.strip_suffix(")>")?.split_once("-> (")?;
            results.split(',').map(|result| apply(Attr::Text(format!("{inputs}-> ({result})>")))).collect()
        }
        _ => return None,
    })
}

/// A transfer stops at the array's end by itself, along each dimension that does not claim to be in bounds.
fn transfer<'m>(op: Op<'m>, index: &[Value<'m>], shape: &[i64]) -> Option<Vec<Extent<'m>>> {
    let (Attr::Map(map), in_bounds) = (op.attr("permutation_map")?, op.attr("in_bounds")?.as_ints()?) else {
        return None;
    };
    let extent = |(dim, &start): (usize, &Value<'m>)| match map.results.iter().position(|at| at.as_dim() == Some(dim)) {
        Some(along) if in_bounds[along] == 0 => Extent::Clipped { start },
        along => run(start, along.map_or(1, |along| shape[along])),
    };
    Some(index.iter().enumerate().map(extent).collect())
}

fn slice<'m>(op: Op<'m>, dynamic: &[Value<'m>]) -> Option<Vec<Extent<'m>>> {
    let mut dynamic = dynamic.iter().copied();
    let [starts, counts, strides] = ["static_offsets", "static_sizes", "static_strides"].map(|name| {
        let operand =
            |number| if number == DYNAMIC { dynamic.next().map(Operand::Value) } else { Some(Operand::Fixed(number)) };
        op.attr(name)?.as_ints()?.into_iter().map(operand).collect::<Option<Vec<_>>>()
    });
    Some(izip!(starts?, counts?, strides?).map(|(start, count, stride)| Extent::Run { start, count, stride }).collect())
}
