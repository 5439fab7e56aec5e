//! From `slate` to linalg, `scf` and `func`. A record becomes its arrays, side by side.

use ropt::dialects::arith::{self, Expr};
use ropt::dialects::linalg::{self, Access, Generic};
use ropt::dialects::scf;
use ropt::ir::{
    AffineExpr, Builder, Configurable, ConversionTarget, Number, Op, Pass, Pattern, Result, Scalar, TypeConverter,
    Value,
};

use crate::dialect::{Field, Func, Matmul, Pack, Record, Repeat, Return, Transpose};

pub fn elementwise<'m>(b: Builder<'m>, op: Op<'m>, compute: impl Fn(&[Expr<'m>]) -> Expr<'m>) -> Value<'m> {
    let (ty, rank) = (op.result().ty(), op.result().ty().shape().len());
    let last_dims =
        |array: Value<'m>| Access::new(array, AffineExpr::dims(rank).split_off(rank - array.ty().shape().len()));
    let reads: Vec<Access> = op.operands().into_iter().map(last_dims).collect();
    let generic = Generic::map(b, &reads, ty.shape(), Scalar::F32);
    generic.finish(&[compute(&generic.inputs)])[0]
}

pub fn transpose<'m>(b: Builder<'m>, op: Transpose<'m>) -> Value<'m> {
    linalg::view(b, Access::new(op.input(), [1, 0].map(AffineExpr::dim).into()), op.result().ty().shape())
}

pub fn matmul<'m>(b: Builder<'m>, op: Matmul<'m>) -> Value<'m> {
    let zeros = linalg::fill(b, arith::constant(b, Number::float(Scalar::F32, 0.0)), op.result().ty().shape());
    let reads =
        [(op.lhs(), [0, 2]), (op.rhs(), [2, 1])].map(|(m, dims)| Access::new(m, dims.map(AffineExpr::dim).into()));
    let generic = Generic::new(b, &reads, &[zeros], &op.lhs().ty().shape()[1..]);
    generic.finish(&[generic.accumulators[0] + generic.inputs[0] * generic.inputs[1]])[0]
}

fn field<'m>(b: Builder<'m>, op: Field<'m>, types: &TypeConverter) -> Option<Vec<Value<'m>>> {
    let record = Record::cast(&op.record().ty())?;
    let before = types.convert_all(&record.fields[..record.position(&op.name())?]).len();
    Some(types.values(b, op.record())[before..][..types.convert(&op.result().ty()).len()].to_vec())
}

fn repeat<'m>(b: Builder<'m>, op: Repeat<'m>, types: &TypeConverter) -> Result<Vec<Value<'m>>> {
    let (body, turns) = (op.op().body(), arith::index(b, 0)..arith::index(b, op.count()));
    scf::for_loop(b, turns, &types.values(b, op.start()), |turn, current| {
        let b = turn.builder();
        body.arguments()[0].replace_uses(Value::from_parts(b, current, op.start().ty()));
        body.ops().into_iter().filter(|&op| Some(op) != body.terminator()).for_each(|op| b.adopt(op));
        Ok(types.values(b, body.passed()[0]))
    })
}

#[derive(Default)]
pub struct ToLinalg;

impl Configurable for ToLinalg {
    const NAME: &'static str = "slate-to-linalg";
    const SUMMARY: &'static str = "Converts all `slate` ops and types to those of upstream's dialects.";
}

impl Pass for ToLinalg {
    fn run(&self, root: Op) -> Result<()> {
        let types = &TypeConverter::default().rule(|ty, types| Some(types.convert_all(&Record::cast(ty)?.fields)));
        let is_known = |op: &Op| op.results().iter().all(|result| result.ty().is_tensor());
        let patterns = [
            Pattern::with_results("func", |b, op| Func::cast(op).map(|_| types.rebuild(b, op, "func.func").results())),
            Pattern::with_results("return", |b, op| {
                Return::cast(op).map(|_| types.rebuild(b, op, "func.return").results())
            }),
            Pattern::with_results("pack", |b, op| {
                Some(Pack::cast(op)?.fields().into_iter().flat_map(|field| types.values(b, field)).collect())
            }),
            Pattern::with_results("field", |b, op| field(b, Field::cast(op)?, types)),
            Pattern::with_results("repeat", |b, op| repeat(b, Repeat::cast(op)?, types).ok()),
            Pattern::new("arithmetic", |_, op| Some(op).filter(is_known)?.definition()?.expansion(op)),
        ];
        ConversionTarget::default().illegal("slate").apply(root, types, &patterns)
    }
}
