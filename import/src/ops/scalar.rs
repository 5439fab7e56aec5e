//! What elementwise ops do to one element.

use ropt_dialects::arith::{Expr, FloatTest, IntTest, ScalarOp, high_product, integer_power, total};
use ropt_ir::{Builder, Error, Number, Result, Scalar};

use super::{Array, Complex, Element, Kind, complex, ensure, gamma, special, values};

/// An op that computes each element from the same element of its operands.
#[derive(Clone, Copy)]
pub enum Elementwise<'n> {
    /// An op without parameters, under the name that HLO gives it.
    Named(&'n str),
    Convert(Element),
    /// The same bits as another type of the same width.
    Bitcast(Element),
    Compare(Comparison, Order),
    ReducePrecision {
        exponent: i64,
        mantissa: i64,
    },
}

impl<'n> Elementwise<'n> {
    pub fn name(self) -> &'n str {
        match self {
            Self::Named(name) => name,
            Self::Convert(_) => "convert",
            Self::Bitcast(_) => "bitcast-convert",
            Self::Compare(..) => "compare",
            Self::ReducePrecision { .. } => "reduce-precision",
        }
    }

    /// The type of the result, given that of the last operand.
    pub fn result(self, operand: Element) -> Element {
        match self {
            Self::Convert(element) | Self::Bitcast(element) => element,
            Self::Compare(..) | Self::Named("is-finite" | "is-inf" | "is-neg-inf" | "is-pos-inf") => Element::PRED,
            Self::Named("abs" | "real" | "imag") => operand.real(),
            Self::Named("complex") => operand.complex(),
            _ => operand,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    pub const NAMES: [(&str, Self); 6] =
        [("EQ", Self::Eq), ("NE", Self::Ne), ("LT", Self::Lt), ("LE", Self::Le), ("GT", Self::Gt), ("GE", Self::Ge)];
}

const FLOAT_FUNCTIONS: [(&str, ScalarOp); 26] = [
    ("acos", ScalarOp::Acos),
    ("acosh", ScalarOp::Acosh),
    ("asin", ScalarOp::Asin),
    ("asinh", ScalarOp::Asinh),
    ("atan", ScalarOp::Atan),
    ("atanh", ScalarOp::Atanh),
    ("cbrt", ScalarOp::Cbrt),
    ("ceil", ScalarOp::Ceil),
    ("cosh", ScalarOp::Cosh),
    ("cosine", ScalarOp::Cos),
    ("erf", ScalarOp::Erf),
    ("exponential", ScalarOp::Exp),
    ("exponential-minus-one", ScalarOp::ExpM1),
    ("exp2", ScalarOp::Exp2),
    ("floor", ScalarOp::Floor),
    ("log", ScalarOp::Log),
    ("log-plus-one", ScalarOp::Log1p),
    ("log2", ScalarOp::Log2),
    ("round-nearest-afz", ScalarOp::Round),
    ("round-nearest-even", ScalarOp::RoundEven),
    ("rsqrt", ScalarOp::Rsqrt),
    ("sine", ScalarOp::Sin),
    ("sinh", ScalarOp::Sinh),
    ("sqrt", ScalarOp::Sqrt),
    ("tan", ScalarOp::Tan),
    ("tanh", ScalarOp::Tanh),
];

fn float_function(opcode: &str) -> Option<ScalarOp> {
    FLOAT_FUNCTIONS.iter().find(|(name, _)| *name == opcode).map(|(_, op)| *op)
}

/// The number of operands, if the op is elementwise.
fn arity(opcode: &str) -> Option<usize> {
    match opcode {
        "abs"
        | "conj"
        | "convert"
        | "bitcast-convert"
        | "count-leading-zeros"
        | "bessel-i1e"
        | "digamma"
        | "erf-inv"
        | "erfc"
        | "imag"
        | "is-inf"
        | "is-neg-inf"
        | "is-pos-inf"
        | "square"
        | "is-finite"
        | "lgamma"
        | "logistic"
        | "negate"
        | "not"
        | "popcnt"
        | "real"
        | "reduce-precision"
        | "sign" => Some(1),
        "add"
        | "and"
        | "atan2"
        | "compare"
        | "complex"
        | "divide"
        | "maximum"
        | "minimum"
        | "mulhi"
        | "multiply"
        | "next-after"
        | "polygamma"
        | "zeta"
        | "or"
        | "power"
        | "remainder"
        | "shift-left"
        | "shift-right-arithmetic"
        | "shift-right-logical"
        | "subtract"
        | "xor" => Some(2),
        "clamp" | "fma" | "select" => Some(3),
        _ => float_function(opcode).map(|_| 1),
    }
}

/// The op on scalars.
pub fn apply<'m>(b: Builder<'m>, op: Elementwise, operands: &[Array<'m>]) -> Result<Array<'m>> {
    let opcode = op.name();
    let count = arity(opcode).ok_or_else(|| Error::new(format!("the op '{opcode}' is not supported on scalars")))?;
    ensure(operands.len() == count, format!("{opcode} takes {count} operands, not {}", operands.len()))?;
    let data = &operands[usize::from(opcode == "select")..];
    let element = data[0].element;
    if let Some(other) = data.iter().find(|operand| operand.element != element) {
        return Err(Error::new(format!(
            "the operands of {opcode} are of different types, {element} and {}",
            other.element
        )));
    }
    ensure(opcode != "select" || operands[0].element == Element::PRED, "the first operand of select must be a pred")?;
    let (x, y) = (data[0].expr(b), data[data.len() - 1].expr(b));
    let result = match (op, element.kind) {
        (Elementwise::Convert(to), _) => return Ok(convert_any(Complex::of(b, data[0]), element, to).scalar(to)),
        (Elementwise::Bitcast(to), _) if to == element => return Ok(data[0]),
        (Elementwise::Bitcast(to), _) => {
            ensure(
                element.bits() == to.bits() && element.planes() + to.planes() == 2,
                "the types must be of one width",
            )?;
            x.bitcast(to.scalar)
        }
        (Elementwise::Named("complex"), Kind::Float) if !element.scalar.is_half() => {
            return Ok(Complex::new(x, y).scalar(element.complex()));
        }
        (_, Kind::Complex) => {
            let numbers = data.iter().map(|&scalar| Complex::of(b, scalar)).collect::<Vec<_>>();
            return Ok(complex::apply(op, operands[0].expr(b), &numbers)?.scalar(op.result(element)));
        }
        (Elementwise::Named("select"), _) => operands[0].expr(b).ne(0).select(x, y),
        (_, Kind::Narrow(narrow)) => {
            // These depend on the width itself, and not only on the values.
            let counts_bits = opcode.starts_with("shift-right-l")
                || matches!(opcode, "popcnt" | "count-leading-zeros" | "mulhi" | "next-after");
            ensure(!counts_bits, format!("{opcode} is not supported on {element}"))?;
            let decoded = data.iter().map(|scalar| Array::new(narrow.decode(scalar.expr(b)).value(), narrow.wide()));
            let wide = apply(b, op, &decoded.collect::<Vec<_>>())?;
            convert(wide.expr(b), wide.element, op.result(element))
        }
        (Elementwise::Compare(comparison, order), kind) => to_pred(compare(comparison, order, x, y, kind)),
        (Elementwise::ReducePrecision { exponent, mantissa }, Kind::Float) => {
            ensure(exponent >= 1 && mantissa >= 0, "exponent_bits must be at least 1, and mantissa_bits at least 0")?;
            reduce_precision(x, exponent, mantissa)
        }
        (Elementwise::Named("is-finite"), Kind::Float) => to_pred(x.abs().lt(f64::INFINITY)),
        (Elementwise::Named("is-inf"), Kind::Float) => to_pred(x.abs().eq(f64::INFINITY)),
        (Elementwise::Named("is-pos-inf"), Kind::Float) => to_pred(x.eq(f64::INFINITY)),
        (Elementwise::Named("is-neg-inf"), Kind::Float) => to_pred(x.eq(f64::NEG_INFINITY)),
        (Elementwise::Named("clamp"), _) => {
            let raised = arithmetic("maximum", data[1].expr(b), x, element)?;
            arithmetic("minimum", raised, y, element)?
        }
        (Elementwise::Named("fma"), Kind::Float) => x.with(ScalarOp::Fma.build(b, &values(data), x.ty())),
        _ => arithmetic(opcode, x, y, element)?,
    };
    Ok(Array::new(result.value(), op.result(element)))
}

pub fn to_pred(condition: Expr) -> Expr {
    condition.resize_unsigned(Element::PRED.scalar)
}

/// An op whose result has its operands' type. A unary one ignores `y`.
pub fn arithmetic<'m>(opcode: &str, x: Expr<'m>, y: Expr<'m>, element: Element) -> Result<Expr<'m>> {
    use Kind::{Float, Pred, Signed, Unsigned};
    let partial = |op: ScalarOp| total(op, &[x, y], element.scalar);
    Ok(match (opcode, element.kind) {
        ("add" | "or" | "maximum", Pred) | ("or", Signed | Unsigned) => x | y,
        ("multiply" | "and" | "minimum", Pred) | ("and", Signed | Unsigned) => x & y,
        ("xor", Pred | Signed | Unsigned) => x ^ y,
        ("not", Pred) => x ^ 1,
        (_, Pred) => return Err(Error::new(format!("{opcode} is not defined on pred"))),
        ("add", _) => x + y,
        ("subtract", _) => x - y,
        ("multiply" | "square", _) => x * y,
        ("mulhi", Signed | Unsigned) => high_product(x, y, element.kind == Signed),
        ("negate", _) => -x,
        ("real" | "conj", _) | ("abs", Unsigned) => x,
        ("imag", _) => x.constant(0),
        ("abs", _) => x.abs(),
        ("maximum", Unsigned) => x.binary(ScalarOp::MaxUI, y),
        ("minimum", Unsigned) => x.binary(ScalarOp::MinUI, y),
        ("maximum", _) => x.max(y),
        ("minimum", _) => x.min(y),
        ("divide", Float) => x / y,
        ("divide", Signed) => partial(ScalarOp::DivSI),
        ("divide", Unsigned) => partial(ScalarOp::DivUI),
        ("remainder", Float) => x % y,
        ("remainder", Signed) => partial(ScalarOp::RemSI),
        ("remainder", Unsigned) => partial(ScalarOp::RemUI),
        ("sign", Float) => x.unless(x.gt(0), 1).unless(x.lt(0), -1),
        ("sign", Signed) => x.max(-1).min(1),
        ("sign", Unsigned) => x.binary(ScalarOp::MinUI, 1),
        ("power", Float) => x.binary(ScalarOp::Pow, y),
        ("power", _) => integer_power(x, y, element.kind == Kind::Signed),
        ("atan2", Float) => x.binary(ScalarOp::Atan2, y),
        ("logistic", Float) => logistic(x),
        ("erfc", Float) => x.unary(ScalarOp::Erfc),
        ("erf-inv", Float) => special::erf_inv(x),
        ("next-after", Float) => special::next_after(x, y),
        ("lgamma", Float) => gamma::lgamma(x),
        ("digamma", Float) => gamma::digamma(x),
        ("polygamma", Float) => gamma::polygamma(x, y),
        ("zeta", Float) => gamma::zeta(x, y),
        ("bessel-i1e", Float) => special::bessel_i1e(x),
        ("not", Signed | Unsigned) => !x,
        ("popcnt", Signed | Unsigned) => x.unary(ScalarOp::CtPop),
        ("count-leading-zeros", Signed | Unsigned) => x.unary(ScalarOp::Ctlz),
        ("shift-left", Signed | Unsigned) => partial(ScalarOp::ShLI),
        ("shift-right-arithmetic", Signed | Unsigned) => partial(ScalarOp::ShRSI),
        ("shift-right-logical", Signed | Unsigned) => partial(ScalarOp::ShRUI),
        (_, kind) => match float_function(opcode) {
            Some(function) if kind == Float => x.unary(function),
            _ => return Err(Error::new(format!("{opcode} is not defined on {element}"))),
        },
    })
}

/// [`convert`] where either type may be complex. A real result takes the real part.
pub(super) fn convert_any(x: Complex, from: Element, to: Element) -> Complex {
    match to.kind {
        Kind::Pred if from.is_complex() => to_pred(!x.is_zero()).into(),
        Kind::Complex => x.map(|part| convert(part, from.real(), to.real())),
        _ => convert(x.re, from.real(), to).into(),
    }
}

/// Between types that are not complex.
pub fn convert(x: Expr, from: Element, to: Element) -> Expr {
    match (from.kind, to.kind) {
        _ if from == to => x,
        (Kind::Narrow(narrow), _) => convert(narrow.decode(x), narrow.wide(), to),
        (Kind::Float, Kind::Narrow(narrow)) if narrow.wide().is_integer() => {
            let (least, greatest) = if narrow.wide().kind == Kind::Signed { (-8, 7) } else { (0, 15) };
            narrow.encode(total(ScalarOp::FPToSI, &[x], Scalar::I8).max(least).min(greatest))
        }
        // Rounding to `f32` first could move a value onto a tie.
        (Kind::Float, Kind::Narrow(narrow)) if from.scalar == Scalar::F64 => narrow.encode(x),
        (_, Kind::Narrow(narrow)) => narrow.encode(convert(x, from, narrow.wide())),
        (_, Kind::Pred) => to_pred(x.ne(0)),
        (Kind::Float, Kind::Signed) => total(ScalarOp::FPToSI, &[x], to.scalar),
        (Kind::Float, Kind::Unsigned) => total(ScalarOp::FPToUI, &[x], to.scalar),
        (Kind::Signed, Kind::Float) => x.cast(ScalarOp::SIToFP, to.scalar),
        (Kind::Pred | Kind::Unsigned, Kind::Float) => x.cast(ScalarOp::UIToFP, to.scalar),
        (Kind::Pred | Kind::Unsigned, _) => x.resize_unsigned(to.scalar),
        (Kind::Float | Kind::Signed | Kind::Complex, _) => x.resize(to.scalar),
    }
}

/// A float as a signed integer that sorts as IEEE 754's total order does.
fn total_order_key(x: Expr) -> Expr {
    let bits = x.to_bits();
    bits ^ (bits.binary(ScalarOp::ShRSI, i64::from(x.element().bits()) - 1) >> 1)
}

/// How a comparison treats zeros and NaNs.
#[derive(Clone, Copy)]
pub enum Order {
    /// IEEE 754's: a NaN is unordered, and the zeros are equal.
    Partial,
    /// By sign and then by bits: -NaN < -∞ < -0 < +0 < +∞ < +NaN.
    Total,
    /// The zeros are equal, and all NaNs are equal and greater than +∞.
    Weak,
}

impl Order {
    /// The "type" of a comparison. As in XLA, the element type alone says whether integers are signed.
    pub const TYPES: [(&str, Self); 4] =
        [("FLOAT", Self::Partial), ("TOTALORDER", Self::Total), ("SIGNED", Self::Total), ("UNSIGNED", Self::Total)];
}

fn compare<'m>(comparison: Comparison, order: Order, x: Expr<'m>, y: Expr<'m>, kind: Kind) -> Expr<'m> {
    let (float, signed, unsigned) = match comparison {
        Comparison::Eq => (FloatTest::Oeq, IntTest::Eq, IntTest::Eq),
        Comparison::Ne => (FloatTest::Une, IntTest::Ne, IntTest::Ne),
        Comparison::Lt => (FloatTest::Olt, IntTest::Slt, IntTest::Ult),
        Comparison::Le => (FloatTest::Ole, IntTest::Sle, IntTest::Ule),
        Comparison::Gt => (FloatTest::Ogt, IntTest::Sgt, IntTest::Ugt),
        Comparison::Ge => (FloatTest::Oge, IntTest::Sge, IntTest::Uge),
    };
    let weak_key =
        |x: Expr<'m>| total_order_key(x).unless(x.eq(0.0), 0).unless(x.is_nan(), !(-1i64 << (x.element().bits() - 1)));
    match (kind, order) {
        (Kind::Float, Order::Partial) => x.binary(ScalarOp::CmpF(float), y),
        (Kind::Float, Order::Total) => total_order_key(x).binary(ScalarOp::CmpI(signed), total_order_key(y)),
        (Kind::Float, Order::Weak) => weak_key(x).binary(ScalarOp::CmpI(signed), weak_key(y)),
        (Kind::Signed, _) => x.binary(ScalarOp::CmpI(signed), y),
        _ => x.binary(ScalarOp::CmpI(unsigned), y),
    }
}

/// Computed from `exp(-|x|)`, which cannot overflow, so that tiny results keep their digits.
pub fn logistic(x: Expr) -> Expr {
    let wide = if x.element().is_half() { x.resize(Scalar::F32) } else { x };
    let small = (-wide.abs()).unary(ScalarOp::Exp);
    (small.unless(wide.ge(0), 1) / (small + 1)).resize(x.element())
}

/// Rounds to nearest even at `mantissa` bits, then overflows or flushes as a type with `exponent` bits would.
fn reduce_precision(x: Expr, exponent: i64, mantissa: i64) -> Expr {
    let (ty, width) = (x.element(), i64::from(x.element().bits()));
    let infinity = Number::float(ty, f64::INFINITY).bits() as i64;
    let own_mantissa = i64::from(infinity.trailing_zeros());
    let own_exponent = width - 1 - own_mantissa;
    let mut bits = x.to_bits();
    if mantissa < own_mantissa {
        let dropped = own_mantissa - mantissa;
        bits = (bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) & (-1i64 << dropped);
    }
    if exponent < own_exponent {
        let (own_bias, bias) = ((1i64 << (own_exponent - 1)) - 1, (1i64 << (exponent - 1)) - 1);
        let (field, zero) = (bits & infinity, bits & (-1i64 << (width - 1)));
        bits = bits
            .unless(field.gt((own_bias + bias) << own_mantissa), zero | infinity)
            .unless(field.le((own_bias - bias) << own_mantissa), zero);
    }
    bits.bitcast(ty).unless(x.is_nan(), x)
}
