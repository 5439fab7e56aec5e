//! The `affine` dialect. In the expressions given here, dimension `d` stands for the value `variables[d]`.

use std::ops::Range;

use itertools::Itertools;
use ropt_ir::{AffineExpr, AffineMap, Atom, Attr, Block, Builder, Op, Scalar, Size, Type, Value};

use crate::arith;

/// A map over just the variables that `exprs` use, and those variables.
fn compact<'m>(exprs: &[AffineExpr], variables: &[Value<'m>]) -> (AffineMap, Vec<Value<'m>>) {
    let used = exprs.iter().flat_map(AffineExpr::used_dims).sorted().dedup().collect_vec();
    let renumber = |dim: usize| AffineExpr::dim(used.partition_point(|&other| other < dim));
    let results = exprs.iter().map(|expr| expr.substitute(&renumber)).collect();
    (AffineMap { dims: used.len(), results }, used.iter().map(|&dim| variables[dim]).collect())
}

/// The value of an expression. Any open size in it becomes a `ropt.size`.
pub fn apply<'m>(b: Builder<'m>, expr: &AffineExpr, variables: &[Value<'m>]) -> Value<'m> {
    if expr.is_open() {
        let mut variables = variables.to_vec();
        return apply(b, &with_sizes_as_variables(b, expr, &mut variables), &variables);
    }
    if let Some(constant) = expr.as_constant() {
        return arith::index(b, constant);
    }
    if let Some(dim) = expr.as_dim() {
        return variables[dim];
    }
    let (map, operands) = compact(std::slice::from_ref(expr), variables);
    b.op("affine.apply").operands(&operands).attr("map", map).value(Scalar::Index)
}

/// An equal expression without open sizes. What needs one is computed, and added to the variables.
fn with_sizes_as_variables<'m>(b: Builder<'m>, expr: &AffineExpr, variables: &mut Vec<Value<'m>>) -> AffineExpr {
    let mut sum = AffineExpr::from(expr.offset());
    let open = Some(expr.invariant_part() - expr.offset()).filter(|open| open.is_open());
    let mut computed = Vec::from_iter(open.map(|open| crate::size::value(b, open.0)));
    for (atom, coefficient) in expr.terms() {
        let (part, operation, by) = match atom {
            _ if Size(*coefficient).is_open() => (atom.clone().into(), BySize::Multiply, *coefficient),
            Atom::FloorDiv(inner, divisor) if Size(*divisor).is_open() => ((**inner).clone(), BySize::Divide, *divisor),
            Atom::Mod(inner, divisor) if Size(*divisor).is_open() => ((**inner).clone(), BySize::Remainder, *divisor),
            _ => {
                let mut plain = |inner: &AffineExpr| with_sizes_as_variables(b, inner, variables);
                let term = match atom {
                    Atom::Dim(dim) => AffineExpr::dim(*dim),
                    Atom::FloorDiv(inner, divisor) => plain(inner).floor_div(*divisor),
                    Atom::Mod(inner, divisor) => plain(inner).modulo(*divisor),
                };
                sum = sum + term * *coefficient;
                continue;
            }
        };
        let value = operation.build(b, apply(b, &part, variables), crate::size::value(b, by));
        computed.push(if operation == BySize::Multiply {
            value
        } else {
            apply(b, &(AffineExpr::dim(0) * *coefficient), &[value])
        });
    }
    computed.into_iter().fold(sum, |sum, value| {
        variables.push(value);
        sum + AffineExpr::dim(variables.len() - 1)
    })
}

/// An operation between an index and a size that does not change within the function. The result is a valid dimension.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BySize {
    Multiply,
    Divide,
    Remainder,
}

impl BySize {
    /// Adds the op.
    pub fn build<'m>(self, b: Builder<'m>, index: Value<'m>, size: Value<'m>) -> Value<'m> {
        let map = match self {
            Self::Multiply => "affine_map<(d0)[s0] -> (d0 * s0)>",
            Self::Divide => "affine_map<(d0)[s0] -> (d0 floordiv s0)>",
            Self::Remainder => "affine_map<(d0)[s0] -> (d0 mod s0)>",
        };
        b.op("affine.apply").operands(&[index, size]).attr("map", Attr::text(map)).value(Scalar::Index)
    }
}

/// A loop from the greatest of `lower` to the least of `upper` that carries values from `initial`.
///
/// The body's arguments are the index and the carried values. End it with [`yield_values`].
pub fn for_loop<'m>(
    b: Builder<'m>,
    bounds: Range<&[AffineExpr]>,
    step: i64,
    initial: &[Value<'m>],
    variables: &[Value<'m>],
) -> Op<'m> {
    let ((lower, lower_operands), (upper, upper_operands)) =
        (compact(bounds.start, variables), compact(bounds.end, variables));
    let carried = initial.iter().map(|value| value.ty()).collect_vec();
    let op = b
        .op("affine.for")
        .operand_groups(&[&lower_operands, &upper_operands, initial])
        .attr("lowerBoundMap", lower)
        .attr("upperBoundMap", upper)
        .attr("step", ropt_ir::Number::int(Scalar::Index, step))
        .results(carried.clone())
        .regions(1)
        .build();
    op.add_block(0, &[vec![Scalar::Index.into()], carried].concat());
    op
}

/// An `affine.if` with two empty blocks, the first of which runs if no expression of `conditions` is negative.
pub fn if_else<'m>(
    b: Builder<'m>,
    conditions: &[AffineExpr],
    results: &[Type],
    variables: &[Value<'m>],
) -> (Op<'m>, [Block<'m>; 2]) {
    let (map, operands) = compact(conditions, variables);
    // The C API's integer sets are not worth a type of their own for this one use.
    let dims = (0..map.dims).map(|dim| format!("d{dim}")).join(", ");
    let constraints = map.results.iter().map(|expr| format!("{} >= 0", syntax(expr))).join(", ");
    let set = Attr::text(format!("affine_set<({dims}) : ({constraints})>"));
    let op = b.op("affine.if").operands(&operands).attr("condition", set).results(results.to_vec()).regions(2).build();
    (op, [0, 1].map(|region| op.add_block(region, &[])))
}

fn syntax(expr: &AffineExpr) -> String {
    let term = |(atom, coefficient): &(Atom, i64)| match atom {
        Atom::Dim(dim) => format!("d{dim} * {coefficient}"),
        Atom::FloorDiv(inner, divisor) => format!("(({}) floordiv {divisor}) * {coefficient}", syntax(inner)),
        Atom::Mod(inner, divisor) => format!("(({}) mod {divisor}) * {coefficient}", syntax(inner)),
    };
    expr.terms().iter().map(term).chain([expr.offset().to_string()]).join(" + ")
}

/// Ends the body of an `affine.for` or an `affine.if`.
pub fn yield_values<'m>(b: Builder<'m>, values: &[Value<'m>]) {
    b.op("affine.yield").operands(values).build();
}

/// Loads a scalar, or a vector of neighbouring elements, from a one-dimensional buffer.
pub fn load<'m>(b: Builder<'m>, buffer: Value<'m>, at: &AffineExpr, ty: Type, variables: &[Value<'m>]) -> Value<'m> {
    load_at(b, buffer, std::slice::from_ref(at), ty, variables)
}

/// [`load`] for a buffer of any rank.
#[doc(hidden)]
pub fn load_at<'m>(
    b: Builder<'m>,
    buffer: Value<'m>,
    at: &[AffineExpr],
    ty: Type,
    variables: &[Value<'m>],
) -> Value<'m> {
    let (map, operands) = compact(at, variables);
    let name = if matches!(ty, Type::Vector(..)) { "affine.vector_load" } else { "affine.load" };
    b.op(name).operands(&[buffer]).operands(&operands).attr("map", map).value(ty)
}

/// Stores a scalar or a vector into a one-dimensional buffer.
pub fn store<'m>(b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, at: &AffineExpr, variables: &[Value<'m>]) {
    store_at(b, value, buffer, std::slice::from_ref(at), variables);
}

/// [`store`] for a buffer of any rank.
#[doc(hidden)]
pub fn store_at<'m>(b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, at: &[AffineExpr], variables: &[Value<'m>]) {
    let (map, operands) = compact(at, variables);
    let name = if matches!(value.ty(), Type::Vector(..)) { "affine.vector_store" } else { "affine.store" };
    b.op(name).operands(&[value, buffer]).operands(&operands).attr("map", map).build();
}
