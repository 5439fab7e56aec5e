//! The `fixed` dialect: the idioms of fixed-point arithmetic that vector units have instructions for.

mod integer;

use itertools::Itertools;
use ropt_ir::{Builder, Number, Op, Scalar, Type, Value};

pub use self::integer::Integer;
use crate::arith::{Expr, ScalarOp};
use crate::{AttrValue, dialect, memref, scf, vector};

/// The most entries that `fixed.lookup` takes.
pub const MAX_TABLE_BYTES: i64 = 256;
/// The counts that `fixed.count_bytes` gives.
#[doc(hidden)]
pub const BYTE_VALUES: i64 = 256;

dialect! {
    /// Fixed-point idioms for any target, on scalars and on vectors of one dimension. Attributes such as `"u8"` say how
    /// operands are read. Nothing overflows on the way to a result; only a sum of products wraps, in its own width.
    pub static DIALECT = "fixed";

    /// `sum + a0 * b0`, where the sum is wider than the factors.
    op MulAdd = "mul_add"(sum, a0, b0) { a: Integer, b: Integer }
    pure: true,
    syntax: "$a `*` $b operands attr-dict `:` functional-type(operands, results)",
    verify: |op| Dot::verify(op.op()),
    expand: |b, op| Dot::expand(b, op.op());

    /// `sum + a0 * b0 + a1 * b1`, where the sum is wider than the factors.
    op Dot2 = "dot2"(sum, a0, b0, a1, b1) { a: Integer, b: Integer }
    pure: true,
    syntax: "$a `*` $b operands attr-dict `:` functional-type(operands, results)",
    verify: |op| Dot::verify(op.op()),
    expand: |b, op| Dot::expand(b, op.op());

    /// As `fixed.dot2`, with three products.
    op Dot3 = "dot3"(sum, a0, b0, a1, b1, a2, b2) { a: Integer, b: Integer }
    pure: true,
    syntax: "$a `*` $b operands attr-dict `:` functional-type(operands, results)",
    verify: |op| Dot::verify(op.op()),
    expand: |b, op| Dot::expand(b, op.op());

    /// As `fixed.dot2`, with four products.
    op Dot4 = "dot4"(sum, a0, b0, a1, b1, a2, b2, a3, b3) { a: Integer, b: Integer }
    pure: true,
    syntax: "$a `*` $b operands attr-dict `:` functional-type(operands, results)",
    verify: |op| Dot::verify(op.op()),
    expand: |b, op| Dot::expand(b, op.op());

    /// Reads each `i32` of both operands as two signed halves, and adds their two products.
    op PackedHalves = "packed_s16_s16"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| expand_packed(b, op.op());

    /// Reads each `i32` as four bytes, unsigned in `lhs` and signed in `rhs`, and adds their four products.
    op PackedMixedBytes = "packed_u8_s8"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| expand_packed(b, op.op());

    /// Reads each `i32` of both operands as four unsigned bytes, and adds their four products.
    op PackedUnsignedBytes = "packed_u8_u8"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| expand_packed(b, op.op());

    /// Reads each `i32` of both operands as four signed bytes, and adds their four products.
    op PackedSignedBytes = "packed_s8_s8"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| expand_packed(b, op.op());

    /// Reads each `i32` of both operands as two `bf16`, and adds their two products in `f32`. A target may take subnormal
    /// numbers for zeros, here and in a sum that this is added to.
    op PackedBfloats = "packed_bf16_bf16"(lhs, rhs)
    pure: true,
    syntax: "operands attr-dict `:` functional-type(operands, results)",
    verify: |op| {
        let ty = op.result().ty();
        let is_valid = is_lanes_of(&ty, Scalar::F32) && [op.lhs(), op.rhs()].iter().all(|it| it.ty() == ty.with_element(Scalar::I32));
        if is_valid { Ok(()) } else { Err("must take i32 to f32, in one shape".into()) }
    },
    expand: |b, op| {
        let [lhs, rhs] = [op.lhs(), op.rhs()].map(|pairs| bfloats(Expr::new(b, pairs)));
        (lhs[1] * rhs[1] + lhs[0] * rhs[0]).value()
    };

    /// The sum of the `f32` that have the operands' bits, as bits. It is rounded by itself.
    op AddFloatBits = "add_f32_bits"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| on_floats(b, op.op(), ScalarOp::StrictAddF);

    /// The difference of the `f32` that have the operands' bits, as bits. It is rounded by itself.
    op SubFloatBits = "sub_f32_bits"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| on_floats(b, op.op(), ScalarOp::SubF);

    /// The product of the `f32` that have the operands' bits, as bits. It is rounded by itself.
    op MulFloatBits = "mul_f32_bits"(lhs, rhs)
    pure: true,
    traits: [SameType],
    syntax: "operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), Scalar::I32),
    expand: |b, op| on_floats(b, op.op(), ScalarOp::StrictMulF);

    /// For each of the unsigned bytes `indices`, that entry of a table of up to 256 bytes. An index beyond the table
    /// gives no particular value.
    op Lookup = "lookup"(table, indices)
    pure: true,
    syntax: "operands attr-dict `:` functional-type(operands, results)",
    verify: |op| {
        let is_bytes = |ty: Type| matches!(ty, Type::Vector(lanes, Scalar::I8) if lanes.len() == 1);
        let fits = is_bytes(op.table().ty()) && op.table().ty().element_count() <= MAX_TABLE_BYTES;
        match fits && is_bytes(op.indices().ty()) && op.indices().ty() == op.result().ty() {
            true => Ok(()),
            false => Err("must take a vector of up to 256 i8 and a vector of i8 to a vector like the second".into()),
        }
    },
    expand: |b, op| look_up(Expr::new(b, op.table()), Expr::new(b, op.indices()));

    /// Writes into a buffer of 256 `i32` how often each unsigned value occurs in a flat buffer of bytes.
    op CountBytes = "count_bytes"(bytes, counts) -> ()
    effects: [Read, Write],
    verify: |op| match (op.bytes().ty(), op.counts().ty()) {
        (Type::MemRef(length, Scalar::I8), Type::MemRef(values, Scalar::I32)) if length.len() == 1 && values == [BYTE_VALUES] => Ok(()),
        _ => Err("needs a flat buffer of i8 and one of 256 i32".into()),
    },
    expand: |b, op| {
        op.count_in_scalars(b, 0);
        Vec::new()
    };

    /// The sum of each four neighbouring lanes, which wraps.
    op SumFours = "sum_fours"(input)
    pure: true,
    syntax: "$input attr-dict `:` type($input) `to` type($result)",
    verify: |op| match op.result().ty() {
        Type::Vector(lanes, Scalar::I32) if lanes.len() == 1 && op.input().ty() == Type::Vector(vec![4 * lanes[0]], Scalar::I32) => Ok(()),
        _ => Err("must take a vector of i32 to one of a quarter of its length".into()),
    },
    expand: |b, op| {
        let (x, lanes) = (op.input(), op.input().ty().element_count());
        let every = |start: i64| Expr::new(b, vector::shuffle(b, x, x, &(start..lanes).step_by(4).collect_vec()));
        (every(0) + every(1) + every(2) + every(3)).value()
    };

    /// The value of the narrower type `to` that is nearest to the input.
    op SaturatingNarrow = "saturating_narrow"(input) { from: Integer, to: Integer }
    pure: true,
    syntax: "$from `to` $to $input attr-dict `:` type($input) `to` type($result)",
    verify: |op| {
        let (ty, narrows) = (op.result().ty(), op.to().ty.bits() < op.from().ty.bits());
        let fits = is_lanes_of(&ty, op.to().ty) && op.input().ty() == ty.with_element(op.from().ty);
        if narrows && fits { Ok(()) } else { Err("must take 'from' to the narrower 'to', in one shape".into()) }
    },
    expand: |b, op| op.to().saturate(Expr::new(b, op.input()), op.from().signed).value();

    /// The sum, clamped to the type's range.
    op SaturatingAdd = "saturating_add"(lhs, rhs) { of: Integer }
    pure: true,
    traits: [SameType],
    syntax: "$of operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), op.of().ty),
    expand: |b, op| op.of().saturate(wide(b, op.lhs(), op.of()) + wide(b, op.rhs(), op.of()), true).value();

    /// The difference, clamped to the type's range.
    op SaturatingSub = "saturating_sub"(lhs, rhs) { of: Integer }
    pure: true,
    traits: [SameType],
    syntax: "$of operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), op.of().ty),
    expand: |b, op| op.of().saturate(wide(b, op.lhs(), op.of()) - wide(b, op.rhs(), op.of()), true).value();

    /// The input divided by two to the power of `amount`, to the nearest integer, with halves rounded up.
    op RoundingShift = "rounding_shift"(input) { of: Integer, amount: i64 }
    pure: true,
    traits: [SameType],
    syntax: "$of $input `by` $amount attr-dict `:` type($result)",
    verify: |op| match (1..op.of().ty.bits().into()).contains(&op.amount()) {
        true => all_are(op.op(), op.of().ty),
        false => Err("must shift by at least 1 and by less than the width".into()),
    },
    expand: |b, op| {
        let x = Expr::new(b, op.input());
        (x.binary(op.of().shift_right(), op.amount()) + ((x >> (op.amount() - 1)) & 1)).value()
    };

    /// `(lhs + rhs) / 2`, rounded down.
    op Average = "average"(lhs, rhs) { of: Integer }
    pure: true,
    traits: [SameType],
    syntax: "$of operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), op.of().ty),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        ((lhs & rhs) + (lhs ^ rhs).binary(op.of().shift_right(), 1)).value()
    };

    /// `(lhs + rhs) / 2`, rounded up.
    op RoundingAverage = "rounding_average"(lhs, rhs) { of: Integer }
    pure: true,
    traits: [SameType],
    syntax: "$of operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), op.of().ty),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        ((lhs | rhs) - (lhs ^ rhs).binary(op.of().shift_right(), 1)).value()
    };

    /// `|lhs - rhs|`, which is unsigned.
    op AbsDiff = "abs_diff"(lhs, rhs) { of: Integer }
    pure: true,
    traits: [SameType],
    syntax: "$of operands attr-dict `:` type($result)",
    verify: |op| all_are(op.op(), op.of().ty),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        let [max, min] = match op.of().signed {
            true => [ScalarOp::MaxSI, ScalarOp::MinSI],
            false => [ScalarOp::MaxUI, ScalarOp::MinUI],
        };
        (lhs.binary(max, rhs) - lhs.binary(min, rhs)).value()
    };
}

impl<'m> CountBytes<'m> {
    /// Writes the counts of the bytes from position `first` on.
    #[doc(hidden)]
    pub fn count_in_scalars(self, b: Builder<'m>, first: i64) {
        scf::repeat(Expr::index(b, 0)..Expr::index(b, BYTE_VALUES), &[], |at, _| {
            let zero = Expr::number(at.builder(), Number::int(Scalar::I32, 0));
            memref::store(at.builder(), zero.value(), self.counts(), &[at.value()]);
            Vec::new()
        });
        scf::repeat(Expr::index(b, first)..Expr::index(b, self.bytes().ty().element_count()), &[], |at, _| {
            let b = at.builder();
            let value = [at.with(memref::load(b, self.bytes(), &[at.value()])).resize_unsigned(Scalar::Index).value()];
            memref::store(b, (at.with(memref::load(b, self.counts(), &value)) + 1).value(), self.counts(), &value);
            Vec::new()
        });
    }
}

/// `fixed.mul_add` or a `fixed.dot`, whatever its number of products.
#[derive(Clone)]
pub struct Dot<'m> {
    /// What the products are added to.
    pub sum: Value<'m>,
    /// The factors of one to four products.
    pub products: Vec<[Value<'m>; 2]>,
    /// The type of each product's first factor, and of its second.
    pub types: [Integer; 2],
}

impl<'m> Dot<'m> {
    const NAMES: [&'static str; 4] = [MulAdd::NAME, Dot2::NAME, Dot3::NAME, Dot4::NAME];

    /// The view, if `op` is such an op.
    pub fn of(op: Op<'m>) -> Option<Self> {
        let operands = Self::NAMES.contains(&op.name()).then(|| op.operands())?;
        let products = operands[1..].iter().tuples().map(|(&a, &b)| [a, b]).collect();
        let types = [Integer::from_attr(op.attr("a")?)?, Integer::from_attr(op.attr("b")?)?];
        Some(Self { sum: operands[0], products, types })
    }

    /// Adds the op, and returns its result.
    pub fn build(&self, b: Builder<'m>) -> Value<'m> {
        let op = b.op(Self::NAMES[self.products.len() - 1]).operands(&[self.sum]).operands(&self.products.concat());
        op.attr("a", self.types[0].into_attr()).attr("b", self.types[1].into_attr()).value(self.sum.ty())
    }

    fn verify(op: Op<'m>) -> Result<(), String> {
        let (Self { sum, products, types }, ty) = (Self::of(op).expect("the attributes are checked"), op.result().ty());
        let is_wider = |&wide: &Scalar| is_lanes_of(&ty, wide) && wide.bits() > types[0].ty.bits();
        if sum.ty() != ty || types[0].ty != types[1].ty || !([Scalar::I16, Scalar::I32].iter().any(is_wider)) {
            return Err("needs factors of one width, and a wider sum and result of i16 or i32".into());
        }
        let factor = ty.with_element(types[0].ty);
        if products.concat().iter().all(|value| value.ty() == factor) {
            Ok(())
        } else {
            Err(format!("needs factors of {factor}"))
        }
    }

    fn expand(b: Builder<'m>, op: Op<'m>) -> Value<'m> {
        let Self { sum, products, types } = Self::of(op).expect("the op is verified");
        let sum = Expr::new(b, sum);
        let factor = |product: &[Value<'m>; 2], side: usize| types[side].extend(sum.with(product[side]), sum.element());
        products.iter().fold(sum, |sum, product| sum + factor(product, 0) * factor(product, 1)).value()
    }
}

/// The first three of [`packed_dots`].
pub const PACKED_DOTS: [(ScalarOp, [Integer; 2]); 3] = [
    (ScalarOp::PackedHalves, [Integer::signed(Scalar::I16); 2]),
    (ScalarOp::PackedMixedBytes, [Integer::unsigned(Scalar::I8), Integer::signed(Scalar::I8)]),
    (ScalarOp::PackedUnsignedBytes, [Integer::unsigned(Scalar::I8); 2]),
];

/// The ops that multiply the integer parts of two `i32` and add the products, with how each operand's parts are read.
pub fn packed_dots() -> impl Iterator<Item = (ScalarOp, [Integer; 2])> {
    PACKED_DOTS.into_iter().chain([(ScalarOp::PackedSignedBytes, [Integer::signed(Scalar::I8); 2])])
}

pub(crate) fn packed_dot<'m>(op: ScalarOp, operands: [Expr<'m>; 2]) -> Expr<'m> {
    let (_, types) = packed_dots().find(|(packed, _)| *packed == op).expect("the op is a packed dot");
    let bits = i64::from(types[0].ty.bits());
    let part = |side: usize, above: i64| (operands[side] << above).binary(types[side].shift_right(), 32 - bits);
    let product = |above: i64| part(0, above) * part(1, above);
    (1..32 / bits).fold(product(0), |sum, part| sum + product(part * bits))
}

/// The low and the high `bf16` in each `i32`, as `f32`.
pub(crate) fn bfloats(pairs: Expr) -> [Expr; 2] {
    [pairs << 16, pairs & (-1 << 16)].map(|bits| bits.bitcast(Scalar::F32))
}

fn expand_packed<'m>(b: Builder<'m>, op: Op<'m>) -> Value<'m> {
    packed_dot(ScalarOp::of(op).expect("it is a scalar op"), [0, 1].map(|side| Expr::new(b, op.operand(side)))).value()
}

fn wide<'m>(b: Builder<'m>, value: Value<'m>, of: Integer) -> Expr<'m> {
    of.extend(Expr::new(b, value), of.doubled())
}

fn is_lanes_of(ty: &Type, element: Scalar) -> bool {
    matches!(ty, Type::Scalar(own) | Type::Vector(_, own) if *own == element) && ty.shape().len() < 2
}

fn all_are(op: Op, element: Scalar) -> Result<(), String> {
    let ty = op.result().ty();
    let is_valid = is_lanes_of(&ty, element) && op.operands().iter().all(|operand| operand.ty() == ty);
    if is_valid { Ok(()) } else { Err(format!("works on {element} of one shape")) }
}

/// The entries of a vector of bytes at some unsigned positions.
pub(crate) fn look_up<'m>(table: Expr<'m>, positions: Expr<'m>) -> Value<'m> {
    let (b, last) = (table.builder(), table.ty().element_count() - 1);
    let positions = positions.resize_unsigned(Scalar::I32).binary(ScalarOp::MinUI, last).value();
    // As straight-line code, a few lookups would take LLVM a minute.
    let lanes = Expr::index(b, 0)..Expr::index(b, positions.ty().element_count());
    let start = Expr::new(b, positions).resize(Scalar::I8).value();
    scf::repeat(lanes, &[start], |lane, found| {
        let position = lane.with(vector::extract_at(lane, positions)).resize(Scalar::Index);
        vec![vector::insert_at(lane, vector::extract_at(position, table.value()), found[0])]
    })[0]
}

fn on_floats<'m>(b: Builder<'m>, op: Op<'m>, kind: ScalarOp) -> Value<'m> {
    let [lhs, rhs] = [0, 1].map(|side| Expr::new(b, op.operand(side)).bitcast(Scalar::F32));
    lhs.binary(kind, rhs).to_bits().value()
}
