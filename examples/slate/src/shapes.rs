//! The type of each op's result, and the pass that works out those that are unknown.

use ropt::dialects::as_interface;
use ropt::ir::{Configurable, Op, Pass, Result, Scalar, Type, Value};

use crate::dialect::{Cast, Record, Repeat, Return, Unknown, Yield};

/// A result's type, or what is wrong with the operands.
type Inferred = Result<Type, String>;

fn is_unknown(ty: &Type) -> bool {
    Unknown::cast(ty).is_some()
}

/// Nothing can be said of a result until all operands are known.
fn once_known(operands: &[&Type], infer: impl FnOnce() -> Inferred) -> Inferred {
    if operands.iter().any(|ty| is_unknown(ty)) { Ok(Unknown {}.into()) } else { infer() }
}

pub fn array(ty: &Type) -> Result<&[i64], String> {
    match ty {
        Type::Tensor(shape, Scalar::F32) => Ok(shape),
        _ => Err(format!("needs an array of f32, and not {ty}")),
    }
}

pub fn broadcast(lhs: &Type, rhs: &Type) -> Inferred {
    once_known(&[lhs, rhs], || match (array(lhs)?, array(rhs)?) {
        (long, short) | (short, long) if long.ends_with(short) => Ok(Type::tensor(long, Scalar::F32)),
        (lhs, rhs) => Err(format!("cannot combine the shapes {lhs:?} and {rhs:?}")),
    })
}

pub fn transposed(input: &Type) -> Inferred {
    once_known(&[input], || match *array(input)? {
        [rows, columns] => Ok(Type::tensor(&[columns, rows], Scalar::F32)),
        ref shape => Err(format!("needs a matrix, and not the shape {shape:?}")),
    })
}

pub fn product(lhs: &Type, rhs: &Type) -> Inferred {
    once_known(&[lhs, rhs], || match (array(lhs)?, array(rhs)?) {
        (&[rows, inner], &[other, columns]) if inner == other => Ok(Type::tensor(&[rows, columns], Scalar::F32)),
        (lhs, rhs) => Err(format!("cannot multiply the shapes {lhs:?} and {rhs:?}")),
    })
}

pub fn record(names: Vec<String>, fields: Vec<Type>) -> Inferred {
    if names.len() != fields.len() || (1..names.len()).any(|at| names[..at].contains(&names[at])) {
        return Err("needs a name of its own for each field".into());
    }
    once_known(&fields.iter().collect::<Vec<_>>(), || Ok(Record { names, fields: fields.clone() }.into()))
}

pub fn field(record: &Type, name: &str) -> Inferred {
    once_known(&[record], || {
        let record = Record::cast(record).ok_or(format!("needs a record, and not {record}"))?;
        let position = record.position(name).ok_or(format!("finds no '{name}' among {:?}", record.names))?;
        Ok(record.fields[position].clone())
    })
}

impl Record {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == name)
    }
}

pub fn check_repeat(op: Repeat) -> Result<(), String> {
    let (body, start) = (op.op().body(), op.start().ty());
    let next = body.terminator().and_then(Yield::cast).ok_or("must end in 'slate.yield'")?.value().ty();
    match body.arguments()[..] {
        _ if op.count() < 0 => Err("needs a count that is not negative".into()),
        _ if next != start && !is_unknown(&next) && !is_unknown(&start) => {
            Err(format!("starts with {start}, but goes on with {next}"))
        }
        [current] if current.ty() == start => Ok(()),
        _ => Err(format!("needs one argument of type {start} in its body")),
    }
}

/// The interface of the ops that hand a type on to something other than a result of their own declaration.
pub trait InferShape<'m> {
    /// Sets the types that follow from those of the operands.
    fn infer_shape(&self);
}

impl<'m> InferShape<'m> for Cast<'m> {
    fn infer_shape(&self) {
        self.result().set_type(self.input().ty());
    }
}

impl<'m> InferShape<'m> for Repeat<'m> {
    fn infer_shape(&self) {
        for value in [self.op().body().arguments()[0], self.result()] {
            value.set_type(self.start().ty());
        }
    }
}

impl<'m> InferShape<'m> for Return<'m> {
    fn infer_shape(&self) {
        let function = self.op().parent().expect("the verifier checks the parent");
        let arguments = function.body().arguments().into_iter().map(Value::ty).collect();
        function.set_attr("function_type", Type::Function(arguments, vec![self.value().ty()]));
    }
}

#[derive(Default)]
pub struct InferShapes;

impl Configurable for InferShapes {
    const NAME: &'static str = "slate-infer-shapes";
    const SUMMARY: &'static str = "Works out the unknown types in a function whose calls have been inlined.";
}

impl Pass for InferShapes {
    fn run(&self, function: Op) -> Result<()> {
        // A value is defined before it is used, so one walk is enough.
        for op in function.walk() {
            match as_interface!(op, InferShape) {
                Some(op) => op.infer_shape(),
                None => infer_as_declared(op)?,
            }
        }
        Ok(())
    }
}

fn infer_as_declared(op: Op) -> Result<()> {
    let operands: Vec<Type> = op.operands().into_iter().map(Value::ty).collect();
    if let Some(types) = op.definition().and_then(|it| it.result_types(&operands, |name| op.attr(name))) {
        let types = types.map_err(|problem| op.error(format!("'{}' op {problem}", op.name())))?;
        op.results().into_iter().zip(types).for_each(|(result, ty)| result.set_type(ty));
    }
    Ok(())
}
