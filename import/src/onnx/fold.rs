//! Shape arithmetic: the elements of small tensors that follow from constants and sizes.
//!
//! An exporter writes `x.reshape(b, t, -1)` as nodes that take a shape apart and join another: `Shape`, `Gather`,
//! `Unsqueeze` and `Concat`, and often `Where` or `Cast` too. Those are imported like any others. This module then
//! interprets the IR that was built for them, with numbers that may be open sizes. So no op needs a rule of its own.

use std::collections::HashMap;
use std::rc::Rc;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, FloatTest, ScalarOp};
use ropt_dialects::linalg::Structured;
use ropt_dialects::{shapes, size};
use ropt_ir::{Dense, Number, Op, Scalar, Size, Value};

/// A larger tensor is not folded.
const MAX_ELEMENTS: i64 = 256;
/// The most scalars that are looked at for one tensor.
const MAX_STEPS: u32 = 1 << 15;
/// Floats that come from open sizes are followed in units of one over this.
const UNITS: i64 = 1 << 10;

#[derive(Clone, Copy)]
pub enum Known {
    Number(Number),
    /// An integer that is open.
    Size(Size),
    /// A float that is open, in [`UNITS`]. Exporters compute the size of a resized image like this.
    Scaled(Size),
}

impl Known {
    fn integer(size: Size, ty: Scalar) -> Option<Self> {
        let fits = ty.bits() >= 32 || Size(0).is_at_most(size) && size.is_at_most(1);
        size.constant().map(|number| Self::Number(Number::int(ty, number))).or(fits.then_some(Self::Size(size)))
    }

    /// An integer, taken as signed. A constant too negative to be told from an open size is raised.
    pub fn size(self) -> Option<Size> {
        match self {
            Self::Number(number) if number.ty() == Scalar::I1 => Some(Size(number.bits() as i64)),
            Self::Number(number) if !number.ty().is_float() => Some(Size(number.signed().max(-(1 << 62)))),
            Self::Size(size) => Some(size),
            _ => None,
        }
    }

    pub fn number(self) -> Option<Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    fn scaled(self) -> Option<Size> {
        match self {
            Self::Scaled(size) => Some(size),
            _ => Some(self.number()?.to_f64() * UNITS as f64)
                .filter(|units| units.fract() == 0.0)
                .and_then(|units| Size::checked(units as i64)),
        }
    }
}

#[derive(Clone)]
enum Contents {
    Stored(Dense),
    Listed(Rc<[Option<Known>]>),
    Unknown,
}

/// What is known of each node's results. The interpreter goes no further back than to those.
#[derive(Default)]
pub struct Folder<'m> {
    tensors: HashMap<Value<'m>, Contents>,
    steps: u32,
}

/// One point of the loops of a linalg op.
struct Point<'a, 'm> {
    op: &'a Structured<'m>,
    index: &'a [i64],
    scalars: HashMap<Value<'m>, Option<Known>>,
}

impl<'m> Folder<'m> {
    /// Records the value of a weight.
    pub fn store(&mut self, value: Value<'m>, elements: Dense) {
        self.tensors.insert(value, Contents::Stored(elements));
    }

    /// Each element of a tensor, if all are known.
    pub fn elements(&mut self, value: Value<'m>) -> Option<Vec<Known>> {
        let count = Size(value.ty().element_count()).constant().filter(|&count| count <= MAX_ELEMENTS);
        if !self.tensors.contains_key(&value) {
            self.steps = 0;
            // A shape is of use even if only some of its sizes are known.
            let is_promising = count.is_some() && (!value.element().is_float() || self.at(value, 0).is_some());
            let listed = count.filter(|_| is_promising).map(|count| (0..count).map(|at| self.at(value, at)).collect());
            self.tensors.insert(value, listed.map_or(Contents::Unknown, Contents::Listed));
        }
        self.steps = 0;
        (0..count?).map(|position| self.at(value, position)).collect()
    }

    /// The element at a row-major position.
    fn at(&mut self, value: Value<'m>, position: i64) -> Option<Known> {
        let shape = value.ty().shape().to_vec();
        self.steps += 1;
        (self.steps < MAX_STEPS && !Size::any_open(&shape) && position < Size::product(&shape).0).then_some(())?;
        match self.tensors.get(&value) {
            Some(Contents::Stored(elements)) => return Some(Known::Number(elements.get(position as usize))),
            Some(Contents::Listed(list)) => return list[position as usize],
            Some(Contents::Unknown) => return None,
            None => {}
        }
        let (op, mut index) = (value.producer()?, unflatten(position, &shape));
        match op.name() {
            "arith.constant" => Some(Known::Number(arith::constant_elements(value)?.get(position as usize))),
            "tensor.collapse_shape" | "tensor.expand_shape" => self.at(op.operand(0), position),
            "tensor.extract_slice" if op.operands().len() == 1 => {
                let (offsets, strides) = (op.attr("static_offsets")?.as_ints()?, op.attr("static_strides")?.as_ints()?);
                let index = izip!(index, offsets, strides).map(|(at, offset, stride)| offset + at * stride);
                self.read(op.operand(0), &index.collect_vec())
            }
            "tensor.concat" => {
                let dim = op.attr("dim")?.as_int()? as usize;
                for part in op.operands() {
                    match index[dim] - part.ty().shape()[dim] {
                        ..0 => return self.read(part, &index),
                        rest => index[dim] = rest,
                    }
                }
                None
            }
            "tensor.pad" if op.operands().len() == 1 => {
                let index = izip!(index, op.attr("static_low")?.as_ints()?).map(|(at, low)| at - low).collect_vec();
                match flatten(&index, op.operand(0).ty().shape()) {
                    Some(position) => self.at(op.operand(0), position),
                    None => self.scalar(op.body().terminator()?.operand(0), None),
                }
            }
            _ => self.computed(op, &index),
        }
    }

    fn read(&mut self, tensor: Value<'m>, index: &[i64]) -> Option<Known> {
        self.at(tensor, flatten(index, tensor.ty().shape())?)
    }

    /// An element of the only result of a linalg op.
    fn computed(&mut self, op: Op<'m>, index: &[i64]) -> Option<Known> {
        let op = Structured::of(op).filter(|op| op.inits.len() == 1 && !Size::any_open(&op.loops))?;
        let (reduction, init) = (&op.loops[index.len()..], op.inits[0].tensor);
        // The order and the precision of a float sum are for the passes to choose.
        (reduction.is_empty() || !init.element().is_float()).then_some(())?;
        let mut running = if reduction.is_empty() { None } else { Some(self.read(init, index)?) };
        for step in 0..Size::product(reduction).0 {
            let index = [index, &unflatten(step, reduction)].concat();
            let scalars = HashMap::from([(*op.body.arguments().last()?, running)]);
            let mut point = Point { op: &op, index: &index, scalars };
            running = Some(self.scalar(op.body.terminator()?.operand(0), Some(&mut point))?);
        }
        running
    }

    fn scalar(&mut self, value: Value<'m>, mut point: Option<&mut Point<'_, 'm>>) -> Option<Known> {
        if let Some(&known) = point.as_ref().and_then(|point| point.scalars.get(&value)) {
            return known;
        }
        self.steps += 1;
        let known = match value.producer() {
            _ if self.steps >= MAX_STEPS => None,
            Some(op) => self.result(op, point.as_deref_mut()),
            None => {
                let Point { op, index, .. } = point.as_deref()?;
                let input = &op.inputs[op.body.arguments().iter().position(|&argument| argument == value)?];
                match input.tensor.ty().is_tensor() {
                    true => self.read(input.tensor, &input.index.iter().map(|at| at.evaluate(index)).collect_vec()),
                    false => self.scalar(input.tensor, None),
                }
            }
        };
        point.map(|point| point.scalars.insert(value, known));
        known
    }

    fn result(&mut self, op: Op<'m>, mut point: Option<&mut Point<'_, 'm>>) -> Option<Known> {
        let ty = op.results().first()?.element();
        match op.name() {
            "arith.constant" => return arith::constant_number(op.result()).map(Known::Number),
            "ropt.size" => return Known::integer(size::of_value(op.result())?, ty),
            "linalg.index" => return Known::integer(Size(point?.index[op.attr("dim")?.as_int()? as usize]), ty),
            "tensor.extract" => {
                let coordinate = |at: &Value<'m>| self.scalar(*at, point.as_deref_mut())?.size()?.constant();
                let index: Vec<i64> = op.operands()[1..].iter().map(coordinate).collect::<Option<_>>()?;
                return self.read(op.operand(0), &index);
            }
            _ => {}
        }
        let (kind, types) = (ScalarOp::of(op)?, op.operands().into_iter().map(Value::element).collect_vec());
        let operands = op.operands().into_iter().map(|value| self.scalar(value, point.as_deref_mut())).collect_vec();
        if let (ScalarOp::Select, Some(Known::Number(condition))) = (kind, operands[0]) {
            return operands[2 - condition.bits() as usize];
        }
        if let Some(numbers) = operands.iter().map(|known| known.and_then(Known::number)).collect::<Option<Vec<_>>>() {
            return kind.evaluate(&numbers, ty).or_else(|| math_function(kind, &numbers, ty)).map(Known::Number);
        }
        if ty.is_float() || types[0].is_float() {
            return open_float(kind, &operands.into_iter().collect::<Option<Vec<_>>>()?, ty);
        }
        Known::integer(shapes::fold(op, &operands.iter().map(|known| (*known)?.size()).collect_vec(), &types, ty)?, ty)
    }
}

/// Exporters take the side of a square grid as `int(count ** 0.5)`, and the depth of a pyramid by a logarithm.
fn math_function(op: ScalarOp, operands: &[Number], ty: Scalar) -> Option<Number> {
    let x = || operands[0].to_f64();
    let result = match op {
        ScalarOp::Pow => libm::pow(x(), operands[1].to_f64()),
        ScalarOp::Exp => libm::exp(x()),
        ScalarOp::Log => libm::log(x()),
        _ => return None,
    };
    Some(Number::float(ty, result))
}

/// An op on floats of which one is open. The results are those of `f32` for as long as that has no need to round.
fn open_float(op: ScalarOp, operands: &[Known], ty: Scalar) -> Option<Known> {
    let (x, y) = (operands[0].scaled(), || operands.get(1)?.scaled());
    let scaled = match op {
        _ if ty.is_half() => None,
        ScalarOp::SIToFP => operands[0].size()?.checked_mul(UNITS),
        ScalarOp::ExtF | ScalarOp::TruncF => x,
        ScalarOp::AddF => x?.checked_add(y()?),
        ScalarOp::SubF => x?.checked_add(-y()?),
        ScalarOp::MulF => x?.checked_mul(y()?)?.exact_div(UNITS),
        ScalarOp::DivF => x?.checked_mul(UNITS)?.exact_div(y().filter(|y| y.0 > 0)?),
        ScalarOp::Floor => x?.floor_div(UNITS).checked_mul(UNITS),
        ScalarOp::Ceil => x?.ceil_div(UNITS).checked_mul(UNITS),
        ScalarOp::FPToSI => return Known::integer(shapes::divide(x?, Size(UNITS))?, ty),
        // These two guard a conversion to an integer.
        ScalarOp::CmpF(test @ (FloatTest::Oge | FloatTest::Olt)) => {
            let (bounds, limit) = (x?.bounds(), operands[1].number()?.to_f64() * UNITS as f64);
            let [least, greatest] = [bounds.min, bounds.max].map(|end| (end as f64) < limit);
            return Known::integer(Size((least == (test == FloatTest::Olt)).into()), ty).filter(|_| least == greatest);
        }
        _ => None,
    }?;
    let constant = scaled.constant().map(|units| Number::float(ty, units as f64 / UNITS as f64));
    Some(constant.map_or(Known::Scaled(scaled), Known::Number))
}

fn unflatten(mut position: i64, shape: &[i64]) -> Vec<i64> {
    let mut index = vec![0; shape.len()];
    for (at, size) in izip!(&mut index, shape).rev() {
        (*at, position) = (position % size, position / size);
    }
    index
}

/// `None` if the index is outside the shape.
fn flatten(index: &[i64], shape: &[i64]) -> Option<i64> {
    izip!(index, shape).try_fold(0, |position, (at, &size)| (0..size).contains(at).then(|| position * size + at))
}
