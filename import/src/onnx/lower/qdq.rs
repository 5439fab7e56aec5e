//! Contractions of dequantised operands, which is how the "QDQ" form of a quantised model writes them.
//!
//! `Conv(DequantizeLinear(x), DequantizeLinear(w))` is the exact integer convolution of `x` and `w`, times their scales. That is
//! faster than the sum in floats, and no less accurate.

use ropt_ir::{Result, Size};

use super::quantized::{integer_convolution, integer_matmul, is_byte};
use super::site::axis_in;
use super::{Datum, Site};
use crate::onnx::model::Attribute;
use crate::ops::{Array, Element};

/// A longer sum of products of bytes could overflow 32 bits.
const MAX_DEPTH: i64 = i32::MAX as i64 / (255 * 255);
/// Where the operands and their zero points are, among the inputs of two `DequantizeLinear` nodes.
const OPERANDS: [(usize, usize); 2] = [(0, 2), (3, 5)];

type Contraction<'m> = fn(&Site<'_, '_, 'm>, [(usize, usize); 2]) -> Result<Array<'m>>;

impl<'m> Site<'_, '_, 'm> {
    /// The bytes, the scale and the zero point that an input was dequantised from. The last two must be the same for all
    /// elements, or vary along `axis` alone.
    fn quantized_input(&self, position: usize, axis: Option<i64>) -> Option<Vec<Datum<'m>>> {
        let node = self.scope.producers.get(self.node.inputs.get(position)?.as_str())?;
        (node.op == "DequantizeLinear" && self.input(position).ok()?.element == Element::F32).then_some(())?;
        let int = |name: &str, default: i64| match node.attributes.iter().find(|(own, _)| own == name) {
            Some((_, Attribute::Int(number))) => Some(*number),
            other => other.is_none().then_some(default),
        };
        let look_up =
            |at: usize| self.importer.look_up(self.ops.b, node.inputs.get(at).map_or("", |it| it), self.scope);
        let inputs = (0..3).map(look_up).collect::<Result<Vec<_>>>().ok()?;
        let (bytes, scale) = (inputs[0].tensor().ok()?, inputs[1].tensor().ok()?);
        let [own, wanted] = [int("axis", 1), axis].map(|axis| axis_in(axis?, bytes.rank()).ok());
        let is_uniform = Size::product(&scale.dims()) == Size(1);
        let fits = is_uniform || (scale.rank() == 1 && own.is_some() && own == wanted);
        (fits && is_byte(bytes) && scale.element == Element::F32 && int("block_size", 0)? == 0).then_some(inputs)
    }

    /// The node's contraction of `depth` products in integers, if both operands are dequantised. `filters` is the axis of the
    /// second along which the result's axis `columns` runs.
    fn in_integers(
        &self,
        depth: &[i64],
        [filters, columns]: [i64; 2],
        contract: Contraction<'m>,
    ) -> Option<Result<Array<'m>>> {
        let inputs = [self.quantized_input(0, None)?, self.quantized_input(1, Some(filters))?].concat();
        let s = Site { inputs: &inputs, ..*self };
        let scaled = |sums: Array<'m>| {
            let unit = s.unit(sums, [(1, columns), (4, columns)])?;
            s.math([s.ops.converted(sums, Element::F32), unit], |[sum, unit]| sum * unit)
        };
        Size::product(depth).is_at_most(MAX_DEPTH).then(|| contract(&s, OPERANDS).and_then(scaled))
    }

    /// A `Conv` without its bias.
    pub fn dequantized_convolution(&self) -> Option<Result<Array<'m>>> {
        self.in_integers(self.input(1).ok()?.dims().get(1..)?, [0, 1], integer_convolution)
    }

    /// The product in a `MatMul` or a `Gemm`.
    pub fn dequantized_matmul(&self) -> Option<Result<Array<'m>>> {
        let [left, right] = self.first().ok().filter(|all: &[Array; 2]| all.iter().all(|it| it.rank() >= 2))?;
        let (dims, is_transposed) = (right.dims(), self.flag("transB", false).ok()?);
        let (depth, filters) = if is_transposed { (dims.len() - 1, -2) } else { (dims.len() - 2, -1) };
        (left.element == right.element)
            .then(|| self.in_integers(&dims[depth..=depth], [filters, -1], integer_matmul))?
    }
}
