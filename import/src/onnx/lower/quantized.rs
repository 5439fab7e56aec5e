//! Quantised arithmetic. A quantised number `q` stands for `(q - zero_point) * scale`.

use itertools::Itertools;
use ropt_dialects::arith::{self, ScalarOp};
use ropt_ir::{Error, Result, Scalar, Size};

use super::Site;
use super::algebra::{product, spliced};
use super::convolutions::{ATTRIBUTES, spatial_dims};
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Element, Kind, Padding, ensure};

pub const OPS: Ops = &[
    (
        "QuantizeLinear com.microsoft.QuantizeLinear",
        "axis block_size output_dtype precision saturate",
        One(quantize_linear),
    ),
    ("DequantizeLinear com.microsoft.DequantizeLinear", "axis block_size output_dtype", One(dequantize_linear)),
    ("DynamicQuantizeLinear", "", Many(quantize_dynamically)),
    ("MatMulInteger", "", One(|s| integer_matmul(s, [(0, 2), (1, 3)]))),
    ("ConvInteger", ATTRIBUTES, One(|s| integer_convolution(s, [(0, 2), (1, 3)]))),
    ("QLinearMatMul", "", One(quantized_matmul)),
    ("QLinearConv", ATTRIBUTES, One(quantized_convolution)),
    // ONNX Runtime's quantiser writes these, for want of standard ops.
    ("com.microsoft.QLinearAdd com.microsoft.QLinearMul", "", One(quantized_arithmetic)),
    ("com.microsoft.QLinearGlobalAveragePool", "channels_last", One(quantized_mean)),
    ("com.microsoft.QGemm", "alpha transA transB", One(quantized_gemm)),
    ("com.microsoft.MatMulNBits", "K N accuracy_level bits block_size", One(matmul_by_packed)),
];

const U8: Element = Element { kind: Kind::Unsigned, scalar: Scalar::I8 };
const S16: Element = Element { kind: Kind::Signed, scalar: Scalar::I16 };

impl<'m> Site<'_, '_, 'm> {
    /// An optional scale or zero point for the whole of `like`, for each position along an axis, or for each block.
    fn parameter(&self, position: usize, like: Array<'m>, axis: i64) -> Result<Option<Array<'m>>> {
        let Some(array) = self.optional(position)? else { return Ok(None) };
        let (axis, block) = (super::site::axis_in(axis, like.rank()), self.int("block_size", 0)?);
        Ok(Some(match array.rank() {
            _ if product(&array.dims())? == 1 => self.reshape(array, &[])?,
            _ if block > 0 => {
                let (axis, dims) = (axis?, like.dims());
                let blocks = self.shaped(array, &spliced(&dims, axis, &[Size(dims[axis]).ceil_div(block).0]))?;
                self.part(self.repeated(blocks, axis, block)?, axis, 0, dims[axis])?
            }
            1 => self.along(array, like, axis?)?,
            _ => array,
        }))
    }

    fn scale(&self, position: usize, like: Array<'m>, axis: i64) -> Result<Array<'m>> {
        self.parameter(position, like, axis)?.map_or_else(|| self.input(position), Ok)
    }

    /// `q - zero_point`, in a type that holds it.
    fn centered(&self, q: Array<'m>, zero_point: usize, axis: i64) -> Result<Array<'m>> {
        let element = match q.element.widened() {
            wide if !wide.is_integer() => Element::F32,
            wide => {
                if wide.bits() == 8 {
                    S16
                } else {
                    Element::S32
                }
            }
        };
        let (wide, zero_point) = (self.ops.converted(q, element), self.parameter(zero_point, q, axis)?);
        zero_point
            .map_or(Ok(wide), |zero_point| self.named("subtract", [wide, self.ops.converted(zero_point, element)]))
    }

    /// The floats of the input at `position`, whose scale and zero point follow it.
    fn dequantized(&self, position: usize, axis: i64) -> Result<Array<'m>> {
        let q = self.input(position)?;
        let centered = self.ops.converted(self.centered(q, position + 2, axis)?, Element::F32);
        self.shaped(self.math([centered, self.scale(position + 1, q, axis)?], |[x, scale]| x * scale)?, &q.dims())
    }

    /// Floats that are already divided by the scale, as quantised numbers.
    fn rounded(&self, scaled: Array<'m>, zero_point: Option<Array<'m>>, element: Element) -> Result<Array<'m>> {
        let (scaled, zero_point) = (self.widened(scaled)?, zero_point.map_or_else(|| self.filled(&[], U8, 0.0), Ok)?);
        let is_integer = element.widened().is_integer();
        let shifted = self.math([scaled, zero_point], |[x, zero]| {
            (if is_integer { x.unary(ScalarOp::RoundEven) } else { x }) + zero
        })?;
        // The conversion saturates.
        super::elementwise::cast(self, self.shaped(shifted, &scaled.dims())?, element)
    }

    /// The result of an op from its exact sums, each of which stands for a multiple of `unit`. Its scale is at `position`.
    fn requantized(&self, sums: Array<'m>, unit: Array<'m>, position: usize) -> Result<Array<'m>> {
        let factor = self.math([unit, self.scale(position, sums, 1)?], |[unit, scale]| unit / scale)?;
        let scaled = self.math([self.ops.converted(sums, Element::F32), factor], |[x, factor]| x * factor)?;
        self.as_output(scaled, position + 1)
    }

    fn as_output(&self, scaled: Array<'m>, zero_point: usize) -> Result<Array<'m>> {
        let zero_point = self.parameter(zero_point, scaled, 1)?;
        self.rounded(scaled, zero_point, zero_point.map_or(self.input(0)?.element, |it| it.element))
    }

    /// `sums`, less the product of a zero point and the sums of `factor` along an axis.
    fn less_multiple(
        &self,
        sums: Array<'m>,
        zero_point: Option<Array<'m>>,
        factor: Array<'m>,
        axis: usize,
    ) -> Result<Array<'m>> {
        let Some(zero_point) = zero_point.map(|it| self.ops.converted(it, Element::S32)) else { return Ok(sums) };
        let totals = self.reduce("add", self.ops.converted(factor, Element::S32), &[axis], true)?;
        self.named("subtract", [sums, self.named("multiply", [zero_point, totals])?])
    }

    /// The product of the scales at two positions.
    pub fn unit(&self, sums: Array<'m>, [(first, rows), (second, columns)]: [(usize, i64); 2]) -> Result<Array<'m>> {
        self.math([self.widened(self.scale(first, sums, rows)?)?, self.scale(second, sums, columns)?], |[a, b]| a * b)
    }
}

fn quantize_linear<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (x, axis) = (s.input(0)?, s.int("axis", 1)?);
    let (scale, zero_point) = (s.scale(1, x, axis)?, s.parameter(2, x, axis)?);
    let precision =
        s.element("precision", if scale.element.kind == Kind::Float { scale.element } else { Element::F32 })?;
    let scaled = s.named("divide", [x, scale].map(|array| s.ops.converted(array, precision)))?;
    s.rounded(scaled, zero_point, s.element("output_dtype", zero_point.map_or(U8, |it| it.element))?)
}

fn dequantize_linear<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    Ok(s.ops.converted(s.dequantized(0, s.int("axis", 1)?)?, s.element("output_dtype", s.input(1)?.element)?))
}

fn quantize_dynamically<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let (x, axes) = (s.input(0)?, (0..s.input(0)?.rank()).collect_vec());
    let [low, high] = [s.reduce("minimum", x, &axes, false)?, s.reduce("maximum", x, &axes, false)?];
    let scale = s.math([low, high], |[low, high]| {
        let range = high.max(0) - low.min(0);
        (range / 255).unless(range.eq(0), 1)
    })?;
    let zero_point = s.rounded(s.math([low, scale], |[low, scale]| -low.min(0) / scale)?, None, U8)?;
    Ok(vec![s.rounded(s.named("divide", [x, scale])?, Some(zero_point), U8)?, scale, zero_point])
}

/// Each factor is given by its position and that of its zero point.
pub fn integer_matmul<'m>(s: &Site<'_, '_, 'm>, [(a, a_zero), (b, b_zero)]: [(usize, usize); 2]) -> Result<Array<'m>> {
    let [a, b] = s.oriented([s.input(a)?, s.input(b)?])?;
    let centered = [s.centered(a, a_zero, -2)?, s.centered(b, b_zero, -1)?];
    if ![a, b].iter().all(|it| is_byte(*it) && it.rank() >= 2) {
        let are_integers = centered.iter().all(|it| it.element.is_integer());
        return s.matmul(centered, if are_integers { Element::S32 } else { Element::F32 });
    }
    // Σ (a − p) (b − q) = Σ a b − p Σ b − q Σ (a − p), so that the products are of bytes.
    let sums = s.less_multiple(s.matmul([a, b], Element::S32)?, s.parameter(a_zero, a, -2)?, b, b.rank() - 2)?;
    s.less_multiple(sums, s.parameter(b_zero, b, -1)?, centered[0], a.rank() - 1)
}

pub fn is_byte(array: Array) -> bool {
    array.element.is_integer() && array.element.bits() == 8
}

pub fn integer_convolution<'m>(
    s: &Site<'_, '_, 'm>,
    [(x, x_zero), (w, w_zero)]: [(usize, usize); 2],
) -> Result<Array<'m>> {
    let (x, w) = (s.input(x)?, s.input(w)?);
    let is_zero = |array: Array| arith::constant_number(array.value).is_some_and(|number| number.bits() == 0);
    let has_bytes = is_byte(x) && is_byte(w) && s.optional(w_zero)?.is_none_or(is_zero);
    let Some(zero) = s.parameter(x_zero, x, 1)?.filter(|it| has_bytes && it.rank() == 0 && it.element == x.element)
    else {
        return s.convolve([s.centered(x, x_zero, 1)?, s.centered(w, w_zero, 0)?], Element::S32);
    };
    // Σ (x − p) w = Σ x w − p Σ w, if the image is padded with p.
    let mut window = s.window(x, &spatial_dims(w)?)?;
    let borders = window.iter_mut().map(|window| std::mem::take(&mut window.padding));
    let padded = s.ops.pad(x, zero, &[Padding::default(); 2].into_iter().chain(borders).collect_vec())?;
    let sums = s.convolve_by([padded, w], window, s.int("group", 1)?, Element::S32)?;
    let filters = s.reshape(w, &spliced(&vec![1; w.rank() - 2], 0, &[1, w.dims()[0], product(&w.dims()[1..])?]))?;
    s.less_multiple(sums, Some(zero), filters, 2)
}

fn quantized_matmul<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let sums = integer_matmul(s, [(0, 2), (3, 5)])?;
    s.requantized(sums, s.unit(sums, [(1, -2), (4, -1)])?, 6)
}

fn quantized_convolution<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let sums = s.with_bias(integer_convolution(s, [(0, 2), (3, 5)])?, 8)?;
    s.requantized(sums, s.unit(sums, [(1, 1), (4, 1)])?, 6)
}

fn quantized_gemm<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (sums, alpha) = (s.plus(integer_matmul(s, [(0, 2), (3, 5)])?, s.optional(6)?)?, s.float("alpha", 1.0)?);
    let unit = s.math([s.unit(sums, [(1, -2), (4, -1)])?], |[unit]| unit * alpha)?;
    if s.optional(7)?.is_some() { s.requantized(sums, unit, 7) } else { s.math([unit, sums], |[unit, x]| x * unit) }
}

fn quantized_arithmetic<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let name = if s.op().ends_with("Add") { "add" } else { "multiply" };
    let exact = s.named(name, [s.dequantized(0, 1)?, s.dequantized(3, 1)?])?;
    s.as_output(s.math([exact, s.scale(6, exact, 1)?], |[x, scale]| x / scale)?, 7)
}

fn quantized_mean<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    ensure(!s.flag("channels_last", false)?, "channels_last is not supported")?;
    let means = super::pooling::global_mean(s, s.dequantized(0, 1)?)?;
    s.as_output(s.math([means, s.scale(3, means, 1)?], |[x, scale]| x / scale)?, 4)
}

/// `count` numbers of `bits` bits from each row of bytes, low bits first.
fn unpacked<'m>(s: &Site<'_, '_, 'm>, bytes: Array<'m>, [rows, count]: [i64; 2], bits: i64) -> Result<Array<'m>> {
    ensure(bytes.element == U8, "packed numbers must be stored as uint8")?;
    let (per_byte, length) = (8 / bits, Size(count).ceil_div(8 / bits).0);
    let numbers =
        s.compute(&[rows, length, per_byte], U8, &[s.reshape(bytes, &[rows, length, 1])?], |generic, xs| {
            Ok((xs[0] >> (generic.index(2).resize(Scalar::I8) * bits)) & ((1 << bits) - 1))
        })?;
    s.part(s.reshape(numbers, &[rows, length * per_byte])?, 1, 0, count)
}

fn matmul_by_packed<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let ([x, packed, scales], [depth, columns]) = (s.first()?, [s.int("K", None)?, s.int("N", None)?]);
    let (bits, block) = (s.int("bits", 4)?, s.int("block_size", None)?);
    ensure([2, 4, 8].contains(&bits) && block > 0 && depth > 0, "the bits must be 2, 4 or 8, and the sizes positive")?;
    s.optional(4)?.map_or(Ok(()), |_| Err(Error::new("group indices are not supported")))?;
    let blocks = Size(depth).ceil_div(block).0;
    let zero_points = match s.optional(3)? {
        Some(bytes) if bytes.element == U8 => unpacked(s, bytes, [columns, blocks], bits)?,
        Some(floats) => floats,
        None => s.filled(&[columns, blocks], U8, f64::from(1 << (bits - 1)))?,
    };
    let [scales, zero_points] =
        [s.reshape(scales, &[columns, blocks, 1])?, s.reshape(zero_points, &[columns, blocks, 1])?];
    let numbers = s.reshape(unpacked(s, packed, [columns, blocks * block], bits)?, &[columns, blocks, block])?;
    let weights = s.math([scales, numbers, zero_points], |[scale, q, zero]| (q - zero) * scale)?;
    let weights = s.part(s.reshape(weights, &[columns, blocks * block])?, 1, 0, depth)?;
    s.plus(s.matmul([x, s.moved(weights, 0, 1)?], x.element)?, s.optional(5)?)
}
