//! The `slate` dialect.

use ropt::dialects::{arith, dialect};
use ropt::ir::{Attr, Dense, Elements, Folded, Number, Scalar, Symbol, Type};

use crate::shapes::{self, InferShape};
use crate::{lower, simplify};

dialect! {
    /// Arrays of `f32`, records of them, and functions that work on any shape.
    pub static DIALECT = "slate";

    /// The type of a value whose shape is not known yet.
    type Unknown = "unknown";

    /// Named fields, each an array or another record.
    type Record = "record" { names: Vec<String>, fields: Vec<Type> }
    verify: |ty| if ty.names.len() == ty.fields.len() { Ok(()) } else { Err("needs a name for each field".into()) };

    /// A function. Its arguments may be of unknown type.
    op Func = "func"() { sym_name: String, function_type: Type, sym_visibility: Option<String> } -> ()
    regions: [body],
    traits: [Function],
    syntax: "$sym_name function-signature attr-dict-with-keyword $body";

    /// Calls a function.
    op Call = "call"(arguments*) { callee: Symbol }
    traits: [Call],
    syntax: "$callee `(` $arguments `)` attr-dict `:` functional-type($arguments, results)";

    /// Ends a function.
    op Return = "return"(value) -> ()
    pure: true,
    traits: [Return, HasParent("slate.func")],
    syntax: "$value attr-dict `:` type($value)",
    implements: [InferShape];

    /// Forgets or recalls a value's type. The inliner adds it where an argument meets a parameter.
    op Cast = "cast"(input)
    pure: true,
    traits: [Cast],
    syntax: "$input attr-dict `:` type($input) `to` type($result)",
    implements: [InferShape];

    /// An array of given numbers.
    op Constant = "constant"() { value: Elements }
    pure: true,
    traits: [Constant],
    syntax: "$value attr-dict",
    infer: |op| shapes::array(&op.value.0).map(|_| op.value.0.clone()),
    expand: |b, op| arith::dense(b, &op.value().0, op.value().1);

    /// Adds elements. An operand of lower rank is repeated along the other's first dimensions.
    op Add = "add"(lhs, rhs)
    pure: true,
    traits: [Commutative],
    syntax: "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs)",
    infer: |op| shapes::broadcast(&op.lhs, &op.rhs),
    expand: |b, op| lower::elementwise(b, op.op(), |x| x[0] + x[1]);

    /// Multiplies elements, as `add` adds them.
    op Mul = "mul"(lhs, rhs)
    pure: true,
    traits: [Commutative],
    syntax: "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs)",
    infer: |op| shapes::broadcast(&op.lhs, &op.rhs),
    expand: |b, op| lower::elementwise(b, op.op(), |x| x[0] * x[1]);

    /// The greater of each two elements, or NaN if either is.
    op Max = "max"(lhs, rhs)
    pure: true,
    traits: [Commutative],
    syntax: "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs)",
    infer: |op| shapes::broadcast(&op.lhs, &op.rhs),
    expand: |b, op| lower::elementwise(b, op.op(), |x| x[0].max(x[1]));

    /// Changes the sign of each element.
    op Neg = "neg"(input)
    pure: true,
    traits: [Involution],
    syntax: "$input attr-dict `:` type($input)",
    infer: |op| shapes::broadcast(&op.input, &op.input),
    fold: |_, constants| negated(constants[0].as_ref()?).map(Folded::Constant),
    expand: |b, op| lower::elementwise(b, op.op(), |x| -x[0]);

    /// Swaps a matrix's rows and columns.
    op Transpose = "transpose"(input)
    pure: true,
    syntax: "$input attr-dict `:` type($input)",
    infer: |op| shapes::transposed(&op.input),
    canonicalize: simplify::transpose_patterns,
    expand: lower::transpose;

    /// Multiplies two matrices.
    op Matmul = "matmul"(lhs, rhs)
    pure: true,
    syntax: "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs)",
    infer: |op| shapes::product(&op.lhs, &op.rhs),
    expand: lower::matmul;

    /// Makes a record.
    op Pack = "pack"(fields*) { names: Vec<String> }
    pure: true,
    syntax: "$names `(` $fields `)` attr-dict `:` type($fields)",
    infer: |op| shapes::record(op.names, op.fields);

    /// Reads one field of a record.
    op Field = "field"(record) { name: String }
    pure: true,
    syntax: "$name `of` $record attr-dict `:` type($record)",
    infer: |op| shapes::field(&op.record, &op.name),
    fold: |op, _| simplify::packed_field(op).map(Folded::Value);

    /// Runs its body `count` times: first on `start`, and then on what the body last gave.
    op Repeat = "repeat"(start) { count: i64 }
    regions: [body],
    pure: true,
    traits: [SameType, SingleBlock],
    syntax: "$count `from` $start attr-dict `:` type($start) $body",
    verify: shapes::check_repeat,
    implements: [InferShape];

    /// Ends the body of a `repeat`.
    op Yield = "yield"(value) -> ()
    pure: true,
    traits: [Terminator, HasParent("slate.repeat")],
    syntax: "$value attr-dict `:` type($value)";
}

fn negated(constant: &Attr) -> Option<Attr> {
    let Attr::Dense(ty, elements) = constant else { return None };
    let numbers = (0..ty.element_count() as usize).map(|at| Number::float(Scalar::F32, -elements.get(at).to_f64()));
    Some(Attr::Dense(ty.clone(), Dense::new(Scalar::F32, numbers)))
}
