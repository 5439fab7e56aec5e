//! Arithmetic, comparisons, conversions and activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::{Error, Result};

use super::Site;
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::onnx::tensors::element_type;
use crate::ops::{Array, Comparison, Element, Elementwise, Kind, Order, ensure, scalar};

pub const OPS: Ops = &[
    (
        "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Not Round Sigmoid \
         Sign Sin Sinh Sqrt Tan Tanh",
        "",
        One(|s| s.named(&hlo_name(s.op()), s.first::<1>()?)),
    ),
    (
        "Add And BitwiseAnd BitwiseOr BitwiseXor Div Mul Or Sub Xor",
        "",
        One(|s| s.named(&hlo_name(s.op()), s.first::<2>()?)),
    ),
    ("Max Min Sum", "", One(|s| combined(s, &hlo_name(s.op())))),
    ("Mean", "", One(|s| s.math([combined(s, "add")?], |[sum]| sum / s.inputs.len() as f64))),
    ("Equal Greater GreaterOrEqual Less LessOrEqual", "", One(compare)),
    ("Where", "", One(|s| s.named("select", s.first::<3>()?))),
    ("Pow", "", One(power)),
    ("Mod", "fmod", One(modulo)),
    ("BitShift", "direction", One(shift)),
    ("Clip", "min max", One(clip)),
    ("Cast", "to saturate round_mode", One(|s| cast(s, s.input(0)?, element_type(s.int("to", None)?)?))),
    ("CastLike", "saturate round_mode", One(|s| cast(s, s.input(0)?, s.input(1)?.element))),
    ("BitCast", "to", One(|s| s.apply(Elementwise::Bitcast(element_type(s.int("to", None)?)?), &s.first::<1>()?))),
    ("IsNaN", "", One(|s| s.apply(Elementwise::Compare(Comparison::Ne, Order::Partial), &[s.input(0)?; 2]))),
    ("IsInf", "detect_negative detect_positive", One(is_infinite)),
    ("Reciprocal", "", One(|s| s.math(s.first()?, |[x]| x.constant(1) / x))),
    ("Relu", "", One(|s| s.named("maximum", [s.input(0)?, s.filled(&[], s.input(0)?.element, 0.0)?]))),
    ("PRelu", "", One(leaky)),
    ("Celu Elu LeakyRelu Swish ThresholdedRelu", "alpha", One(|s| activation(s, s.op(), "alpha", "beta"))),
    ("HardSwish Mish Softplus Softsign", "", One(|s| activation(s, s.op(), "alpha", "beta"))),
    ("HardSigmoid", "alpha beta", One(|s| activation(s, s.op(), "alpha", "beta"))),
    ("Selu", "alpha gamma", One(|s| activation(s, s.op(), "alpha", "gamma"))),
    ("Shrink", "lambd bias", One(|s| activation(s, s.op(), "lambd", "bias"))),
    ("Gelu com.microsoft.Gelu", "approximate", One(|s| gelu(s, s.input(0)?))),
    ("GeGLU", "approximate", One(|s| gated(s, gelu(s, s.widened(s.input(0)?)?)?))),
    ("SwiGLU", "alpha", One(|s| gated(s, activation(s, "Swish", "alpha", "beta")?))),
    ("Dropout", "ratio seed", Many(dropout)),
];

fn hlo_name(op: &str) -> String {
    let name = op.trim_start_matches("Bitwise").to_lowercase();
    let own = match name.as_str() {
        "cos" => "cosine",
        "div" => "divide",
        "exp" => "exponential",
        "expm1" => "exponential-minus-one",
        "log1p" => "log-plus-one",
        "max" => "maximum",
        "min" => "minimum",
        "mul" => "multiply",
        "neg" => "negate",
        "round" => "round-nearest-even",
        "sigmoid" => "logistic",
        "sin" => "sine",
        "sub" => "subtract",
        "sum" => "add",
        same => same,
    };
    own.to_owned()
}

fn combined<'m>(s: &Site<'_, '_, 'm>, name: &str) -> Result<Array<'m>> {
    let all = s.all()?;
    all[1..].iter().try_fold(all[0], |so_far, &next| s.named(name, [so_far, next]))
}

fn compare<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let comparison = match s.op() {
        "Equal" => Comparison::Eq,
        "Greater" => Comparison::Gt,
        "GreaterOrEqual" => Comparison::Ge,
        "Less" => Comparison::Lt,
        _ => Comparison::Le,
    };
    s.apply(Elementwise::Compare(comparison, Order::Partial), &s.first::<2>()?)
}

fn power<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [base, exponent] = s.first()?;
    match (base.element.kind, s.known_number(exponent)) {
        // Exporters write squares and cubes this way, and the multiplications are well within the error of a power.
        (Kind::Float, Some(2.0)) => s.math([base, exponent], |[x, _]| x * x),
        (Kind::Float, Some(3.0)) => s.math([base, exponent], |[x, _]| x * x * x),
        (Kind::Float, _) => s.math([base, exponent], |[x, y]| x.binary(ScalarOp::Pow, y)),
        _ => {
            let element = if exponent.element.is_integer() { base.element } else { Element::F64 };
            let result = s.named("power", [base, exponent].map(|array| s.ops.converted(array, element)))?;
            Ok(s.ops.converted(result, base.element))
        }
    }
}

fn modulo<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [x, y] = s.first()?;
    let truncated = s.named("remainder", [x, y])?;
    let with_sign_of = |rest: Expr<'m>, y: Expr<'m>| rest.unless(rest.ne(0) & (rest.lt(0) ^ y.lt(0)), rest + y);
    match x.element.kind {
        _ if s.flag("fmod", false)? => Ok(truncated),
        Kind::Unsigned => Ok(truncated),
        Kind::Signed => s.map([truncated, y], x.element, |[rest, y]| with_sign_of(rest, y)),
        _ => s.math([truncated, y], |[rest, y]| with_sign_of(rest, y).binary(ScalarOp::CopySign, y)),
    }
}

fn shift<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let name = match (s.choice("direction", &["LEFT", "RIGHT"])?, s.input(0)?.element.kind) {
        ("LEFT", _) => "shift-left",
        (_, Kind::Signed) => "shift-right-arithmetic",
        _ => "shift-right-logical",
    };
    s.named(name, s.first::<2>()?)
}

fn clip<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    [(1, "min", "maximum"), (2, "max", "minimum")].into_iter().try_fold(s.input(0)?, |x, (position, name, op)| {
        let stated = s.attribute(name).map(|_| s.filled(&[], x.element, s.float(name, 0.0)?)).transpose()?;
        s.optional(position)?.or(stated).map_or(Ok(x), |bound| s.named(op, [x, bound]))
    })
}

/// Unless the node says otherwise, a value beyond the range of an 8-bit float becomes the nearest one within it.
pub fn cast<'m>(s: &Site<'_, '_, 'm>, array: Array<'m>, to: Element) -> Result<Array<'m>> {
    let largest = match to.to_string().as_str() {
        "f8e4m3fn" => 448.0,
        "f8e4m3fnuz" => 240.0,
        "f8e5m2" | "f8e5m2fnuz" => 57344.0,
        _ => return Ok(s.ops.converted(array, to)),
    };
    let wide = if array.element == Element::F64 { array } else { s.ops.converted(array, Element::F32) };
    let within = if s.flag("saturate", true)? { s.math([wide], |[x]| x.max(-largest).min(largest))? } else { wide };
    Ok(s.ops.converted(within, to))
}

fn is_infinite<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let name = match (s.flag("detect_negative", true)?, s.flag("detect_positive", true)?) {
        (true, true) => "is-inf",
        (true, false) => "is-neg-inf",
        (false, true) => "is-pos-inf",
        (false, false) => return s.filled(&s.input(0)?.dims(), Element::PRED, 0.0),
    };
    s.named(name, s.first::<1>()?)
}

fn leaky<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let [x, slope] = s.first()?;
    let is_negative =
        s.apply(Elementwise::Compare(Comparison::Lt, Order::Partial), &[x, s.filled(&[], x.element, 0.0)?])?;
    s.named("select", [is_negative, s.named("multiply", [x, slope])?, x])
}

/// An activation of its argument and of its two parameters.
type Formula = for<'m> fn(Expr<'m>, f64, f64) -> Expr<'m>;

/// A function of one float, with up to two parameters.
#[derive(Clone, Copy)]
pub struct Activation {
    pub parameters: [f64; 2],
    /// How many of the parameters it uses.
    pub count: usize,
    formula: Formula,
}

fn softplus(x: Expr) -> Expr {
    x.max(0) + (-x.abs()).unary(ScalarOp::Exp).unary(ScalarOp::Log1p)
}

impl Activation {
    /// The function of this name, with its default parameters.
    pub fn named(name: &str) -> Result<Self> {
        use ScalarOp::{ExpM1, Tanh};
        let (defaults, formula): (&[f32], Formula) = match &*name.to_lowercase() {
            "affine" => (&[1.0, 0.0], |x, a, b| x * a + b),
            "celu" => (&[1.0], |x, a, _| x.unless(x.lt(0), (x / a).unary(ExpM1) * a)),
            "elu" => (&[1.0], |x, a, _| x.unless(x.lt(0), x.unary(ExpM1) * a)),
            "hardsigmoid" => (&[0.2, 0.5], |x, a, b| (x * a + b).max(0).min(1)),
            "hardswish" => (&[], |x, _, _| x * (x * (1.0 / 6.0) + 0.5).max(0).min(1)),
            "leakyrelu" => (&[0.01], |x, a, _| x.unless(x.lt(0), x * a)),
            "mish" => (&[], |x, _, _| x * softplus(x).unary(Tanh)),
            "relu" => (&[], |x, _, _| x.max(0)),
            "scaledtanh" => (&[1.0, 1.0], |x, a, b| (x * b).unary(Tanh) * a),
            "selu" => (&[1.673_263_2, 1.050_701], |x, a, b| x.unless(x.le(0), x.unary(ExpM1) * a) * b),
            "shrink" => (&[0.5, 0.0], |x, a, b| x.constant(0).unless(x.gt(a), x - b).unless(x.lt(-a), x + b)),
            "sigmoid" => (&[], |x, _, _| scalar::logistic(x)),
            "softplus" => (&[], |x, _, _| softplus(x)),
            "softsign" => (&[], |x, _, _| x / (x.abs() + 1)),
            "swish" => (&[1.0], |x, a, _| x * scalar::logistic(x * a)),
            "tanh" => (&[], |x, _, _| x.unary(Tanh)),
            "thresholdedrelu" => (&[1.0], |x, a, _| x.gt(a).select(x, 0)),
            _ => return Err(Error::new(format!("the activation {name:?} is not supported"))),
        };
        let parameters = [0, 1].map(|at| defaults.get(at).copied().unwrap_or_default().into());
        Ok(Self { parameters, count: defaults.len(), formula })
    }

    pub fn of<'m>(self, x: Expr<'m>) -> Expr<'m> {
        (self.formula)(x, self.parameters[0], self.parameters[1])
    }
}

/// `first` and `second` are the attributes that hold the function's parameters.
fn activation<'m>(s: &Site<'_, '_, 'm>, name: &str, first: &str, second: &str) -> Result<Array<'m>> {
    let mut function = Activation::named(name)?;
    let [a, b] = function.parameters;
    function.parameters = [s.float(first, a as f32)?, s.float(second, b as f32)?];
    s.math(s.first()?, |[x]| function.of(x))
}

fn gelu<'m>(s: &Site<'_, '_, 'm>, input: Array<'m>) -> Result<Array<'m>> {
    match s.choice("approximate", &["none", "tanh"])? {
        "none" => s.math([input], |[x]| x * 0.5 * ((x * FRAC_1_SQRT_2).unary(ScalarOp::Erf) + 1)),
        _ => {
            s.math([input], |[x]| x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).unary(ScalarOp::Tanh) + 1))
        }
    }
}

fn gated<'m>(s: &Site<'_, '_, 'm>, gate: Array<'m>) -> Result<Array<'m>> {
    s.math([s.shaped(s.input(1)?, &gate.dims())?, gate], |[value, gate]| gate * value)
}

fn dropout<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let is_zero = |position| Ok::<_, Error>(s.optional(position)?.map(|it| s.known_number(it) == Some(0.0)));
    ensure(
        is_zero(2)? != Some(false) || is_zero(1)? == Some(true),
        "random dropout, as in training, is not supported",
    )?;
    let input = s.input(0)?;
    Ok(vec![input, s.filled(&input.dims(), if s.node.opset < 10 { input.element } else { Element::PRED }, 1.0)?])
}
