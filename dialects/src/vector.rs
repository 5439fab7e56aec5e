//! The `vector` dialect.

use itertools::Itertools;
use ropt_ir::{Attr, Builder, Dense, Number, Op, Scalar, Type, Value};

use crate::arith::{self, Expr, ScalarOp};
use crate::tensor::DYNAMIC;

/// A vector with the same scalar in each lane.
pub fn broadcast<'m>(b: Builder<'m>, scalar: Value<'m>, lanes: i64) -> Value<'m> {
    b.op("vector.broadcast").operands(&[scalar]).value(Type::Vector(vec![lanes], scalar.element()))
}

/// Lane `i` of the result is lane `mask[i]` of the two vectors laid end to end.
pub fn shuffle<'m>(b: Builder<'m>, first: Value<'m>, second: Value<'m>, mask: &[i64]) -> Value<'m> {
    let ty = Type::Vector(vec![mask.len() as i64], first.element());
    b.op("vector.shuffle").operands(&[first, second]).attr("mask", mask).value(ty)
}

/// Vectors end to end. Panics if there are none.
pub fn concat<'m>(b: Builder<'m>, vectors: impl IntoIterator<Item = Value<'m>>) -> Value<'m> {
    let join = |low: Value<'m>, high: Value<'m>| shuffle(b, low, high, &(0..lanes(low) + lanes(high)).collect_vec());
    vectors.into_iter().tree_reduce(join).expect("there is a vector")
}

/// `count` lanes from `start` on. Beyond the end, the last lane repeats.
pub fn window<'m>(b: Builder<'m>, vector: Value<'m>, start: i64, count: i64) -> Value<'m> {
    if (start, vector.ty().shape()) == (0, &[count]) {
        return vector;
    }
    shuffle(b, vector, vector, &(start..start + count).map(|lane| lane.min(lanes(vector) - 1)).collect_vec())
}

/// The lanes of two vectors of one length in turn.
pub fn interleave<'m>(b: Builder<'m>, even: Value<'m>, odd: Value<'m>) -> Value<'m> {
    shuffle(b, even, odd, &(0..lanes(even)).flat_map(|lane| [lane, lanes(even) + lane]).collect_vec())
}

/// The constant vector 0, `stride`, 2 × `stride` and so on.
pub fn steps<'m>(b: Builder<'m>, element: Scalar, lanes: i64, stride: i64) -> Expr<'m> {
    let numbers = Dense::new(element, (0..lanes).map(|lane| Number::int(element, lane * stride)));
    Expr::new(b, arith::dense(b, &Type::Vector(vec![lanes], element), numbers))
}

fn lanes(vector: Value) -> i64 {
    vector.ty().element_count()
}

/// A lane of a vector, or a row of a two-dimensional one.
pub fn extract<'m>(b: Builder<'m>, vector: Value<'m>, position: i64) -> Value<'m> {
    let ty = match vector.ty().shape() {
        [_] => vector.element().into(),
        shape => Type::Vector(shape[1..].to_vec(), vector.element()),
    };
    b.op("vector.extract").operands(&[vector]).attr("static_position", &[position][..]).value(ty)
}

/// The lane of a vector whose number is known only at run time.
pub fn extract_at<'m>(lane: Expr<'m>, vector: Value<'m>) -> Value<'m> {
    let op = lane.builder().op("vector.extract").operands(&[vector, lane.value()]);
    op.attr("static_position", &[DYNAMIC][..]).value(vector.element())
}

/// A vector with `scalar` in the lane whose number is known only at run time.
pub fn insert_at<'m>(lane: Expr<'m>, scalar: Value<'m>, vector: Value<'m>) -> Value<'m> {
    let op = lane.builder().op("vector.insert").operands(&[scalar, vector, lane.value()]);
    op.attr("static_position", &[DYNAMIC][..]).value(vector.ty())
}

/// A vector of the given scalars.
pub fn from_elements<'m>(b: Builder<'m>, scalars: &[Value<'m>]) -> Value<'m> {
    b.op("vector.from_elements").operands(scalars).value(Type::Vector(vec![scalars.len() as i64], scalars[0].element()))
}

/// The same bits as a vector of another element type.
pub fn bitcast<'m>(b: Builder<'m>, vector: Value<'m>, to: Scalar) -> Value<'m> {
    let lanes = vector.ty().element_count() * i64::from(vector.element().bits()) / i64::from(to.bits());
    b.op("vector.bitcast").operands(&[vector]).value(Type::Vector(vec![lanes], to))
}

/// The same lanes under another shape.
pub fn reshape<'m>(b: Builder<'m>, vector: Value<'m>, shape: &[i64]) -> Value<'m> {
    let ty = Type::Vector(shape.to_vec(), vector.element());
    if vector.ty() == ty { vector } else { b.op("vector.shape_cast").operands(&[vector]).value(ty) }
}

/// A two-dimensional vector with the given rows.
pub fn from_rows<'m>(b: Builder<'m>, rows: &[Value<'m>]) -> Value<'m> {
    let ty = Type::Vector(vec![rows.len() as i64, rows[0].ty().element_count()], rows[0].element());
    rows.iter().zip(0..).fold(b.op("ub.poison").value(ty.clone()), |matrix, (&row, position)| {
        b.op("vector.insert").operands(&[row, matrix]).attr("static_position", &[position][..]).value(ty.clone())
    })
}

/// The value at `position` of a vector, if a `vector.insert` put it there.
pub fn inserted<'m>(mut vector: Value<'m>, position: &[i64]) -> Option<Value<'m>> {
    loop {
        let insert = vector.produced_by("vector.insert").filter(|insert| insert.operands().len() == 2)?;
        if insert.attr("static_position")?.as_ints().filter(|at| at.len() == position.len())? == position {
            return Some(insert.operand(0));
        }
        vector = insert.operand(1);
    }
}

/// The columns of the matrix that has the given rows.
pub fn transpose<'m>(b: Builder<'m>, rows: &[Value<'m>]) -> Vec<Value<'m>> {
    let (height, width) = (rows.len() as i64, rows[0].ty().element_count());
    let op = b.op("vector.transpose").operands(&[from_rows(b, rows)]).attr("permutation", &[1, 0][..]);
    let columns = op.value(Type::Vector(vec![width, height], rows[0].element()));
    (0..width).map(|column| extract(b, columns, column)).collect()
}

const KINDS: [(ScalarOp, &str); 13] = [
    (ScalarOp::AddF, "add"),
    (ScalarOp::AddI, "add"),
    (ScalarOp::MulF, "mul"),
    (ScalarOp::MulI, "mul"),
    (ScalarOp::MaximumF, "maximumf"),
    (ScalarOp::MinimumF, "minimumf"),
    (ScalarOp::MaxSI, "maxsi"),
    (ScalarOp::MinSI, "minsi"),
    (ScalarOp::MaxUI, "maxui"),
    (ScalarOp::MinUI, "minui"),
    (ScalarOp::AndI, "and"),
    (ScalarOp::OrI, "or"),
    (ScalarOp::XOrI, "xor"),
];

fn kind_attr(kind: &str) -> Attr {
    Attr::text(format!("#vector.kind<{kind}>"))
}

/// Combines all lanes with an op that has an [identity](ScalarOp::identity).
pub fn reduction<'m>(b: Builder<'m>, combiner: ScalarOp, vector: Value<'m>) -> Value<'m> {
    let (_, kind) = KINDS.iter().find(|(op, _)| *op == combiner).expect("the op can be regrouped");
    b.op("vector.reduction").operands(&[vector]).attr("kind", kind_attr(kind)).value(vector.element())
}

/// The op that a `vector.reduction` without an accumulator combines with.
pub fn reduction_combiner(op: Op) -> Option<ScalarOp> {
    if op.name() != "vector.reduction" || op.operands().len() != 1 {
        return None;
    }
    let (kind, is_float) = (op.attr("kind")?, op.result().ty().element()?.is_float());
    let mut kinds = KINDS.iter().filter(|(op, _)| op.name().ends_with('f') == is_float);
    kinds.find(|(_, name)| kind_attr(name) == kind).map(|(op, _)| *op)
}
