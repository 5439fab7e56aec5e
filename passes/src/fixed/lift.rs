//! Narrows integer vector arithmetic, and lifts it to the ops of the `fixed` dialect.
//!
//! Image and quantised code widens its bytes to `i32` so that nothing overflows. Compiled as written, it would use four
//! registers where one will do, and miss the instructions that saturate or round. This pass does what Halide's
//! `FindIntrinsics` does, with two analyses:
//!
//! - Interval analysis, forwards. If a value's range fits a narrower type, the value is computed in that and extended.
//! - Demanded bits, backwards. A user may need only the low bits of a value. The low bits of a sum or a product depend
//!   only on the low bits of its operands.
//!
//! [`Lifter::low`] rebuilds a value in a given width, starting from the stores and other ops that stay as they are. For
//! vectors `a` and `b` of `u8`, `trunc((zext(a) + zext(b) + 1) >> 1)` needs 8 bits of a sum that cannot wrap in `i32`.
//! So it becomes one `fixed.rounding_average` on bytes.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::fixed::Integer;
use ropt_dialects::vector;
use ropt_ir::{Builder, Configurable, Dense, Number, Op, Pass, Result, Scalar, Type, Value, erase_dead_ops};

use super::ranges::{Ranges, narrowest};
use crate::Target;

#[derive(Default)]
pub(crate) struct LiftFixedPoint;

impl Configurable for LiftFixedPoint {
    const NAME: &'static str = "ropt-lift-fixed-point";
    const SUMMARY: &'static str = "Narrows integer vectors by their ranges, and lifts sums of products, saturation, rounding and the like to `fixed` ops.";
}

impl Pass for LiftFixedPoint {
    fn run(&self, root: Op) -> Result<()> {
        erase_dead_ops(root);
        let is_for_dsp = Target::named_by(root).is_some_and(|target| !target.capabilities.all_lane_types);
        for function in root.find("func.func") {
            let ops = function.walk();
            let types = ops.iter().flat_map(|op| op.results()).filter_map(integer_lanes).filter(|&ty| ty != Scalar::I1);
            let Some(narrowest_lane) = types.min() else { continue };
            let mut lifter = Lifter { ranges: Ranges::default(), narrowest_lane, is_for_dsp, built: HashMap::new() };
            // All new values are built before any replaces an old one, since the rules look at the users of the old
            // values.
            let lifted = ops.into_iter().filter(|&op| kind(op).is_none()).map(|op| {
                let whole = |operand| integer_lanes(operand).map_or(operand, |ty| lifter.low(operand, ty).value());
                (op, op.operands().into_iter().map(whole).collect_vec())
            });
            lifted.collect_vec().into_iter().for_each(|(op, operands)| op.set_operands(&operands));
        }
        erase_dead_ops(root);
        Ok(())
    }
}

fn integer_lanes(value: Value) -> Option<Scalar> {
    match value.ty() {
        Type::Vector(shape, element) if shape.len() == 1 && !element.is_float() => Some(element),
        _ => None,
    }
}

/// The ops that are rebuilt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Constant,
    Broadcast,
    /// A shuffle that takes consecutive lanes from the concatenation of two vectors.
    Slide,
    Apply(ScalarOp),
}

pub(super) fn kind(op: Op) -> Option<Kind> {
    use ScalarOp::*;
    let is_condition = integer_lanes(op.results().into_iter().exactly_one().ok()?)? == Scalar::I1;
    let operands = op.operands();
    match op.name() {
        "arith.constant" => {
            return arith::constant_elements(op.result()).filter(|_| !is_condition).map(|_| Kind::Constant);
        }
        "vector.broadcast" => return (operands[0].ty().shape().is_empty() && !is_condition).then_some(Kind::Broadcast),
        "vector.shuffle" => return slide_start(op).filter(|_| !is_condition).map(|_| Kind::Slide),
        _ => operands.iter().all(|&operand| integer_lanes(operand).is_some()).then_some(())?,
    }
    let kind = ScalarOp::of(op)?;
    let is_rebuilt = match kind {
        CmpI(_) => integer_lanes(operands[0]) != Some(Scalar::I1),
        _ if is_condition => false,
        ShLI | ShRSI | ShRUI => arith::constant_number(operands[1]).is_some_and(|n| n.bits() < n.ty().bits().into()),
        AddI | SubI | MulI | AndI | OrI | XOrI | Select | ExtSI | ExtUI | TruncI | IndexCast => true,
        MinSI | MinUI | MaxSI | MaxUI | AbsI => true,
        _ => false,
    };
    is_rebuilt.then_some(Kind::Apply(kind))
}

/// The first lane of a shuffle that takes consecutive ones.
pub(super) fn slide_start(shuffle: Op) -> Option<i64> {
    let mask = shuffle.attr("mask")?.as_ints().filter(|_| integer_lanes(shuffle.operand(0)).is_some())?;
    let is_window = mask[0] >= 0 && mask.len() as i64 == shuffle.operand(0).ty().element_count();
    (is_window && mask.iter().copied().eq(mask[0]..mask[0] + mask.len() as i64)).then_some(mask[0])
}

/// The op that a value applies and its operands, if that op is rebuilt.
pub(super) fn applied(value: Value) -> Option<(ScalarOp, Vec<Value>)> {
    let op = value.producer()?;
    if let Kind::Apply(kind) = kind(op)? { Some((kind, op.operands())) } else { None }
}

pub(super) struct Lifter<'m> {
    pub ranges: Ranges<'m>,
    /// The narrowest lane type in the function. The vectors' lengths were chosen to fill registers with it, so
    /// narrowing further gains nothing.
    pub narrowest_lane: Scalar,
    /// Whether the target has a DSP's instructions: sums of four products of bytes, and shifts that round and narrow.
    pub is_for_dsp: bool,
    built: HashMap<(Value<'m>, Scalar), Value<'m>>,
}

impl<'m> Lifter<'m> {
    /// The narrowest type that `value` is an extension of, and its bounds in that type.
    pub fn fit(&self, value: Value<'m>) -> Option<(Integer, (i128, i128))> {
        let (integer, ends) = narrowest(self.ranges.of(value))?;
        Some((if integer.ty < self.narrowest_lane { Integer::signed(self.narrowest_lane) } else { integer }, ends))
    }

    /// The narrowest type that holds all of `values`, when they are read with or without sign.
    pub fn common(&self, values: &[Value<'m>], is_signed: bool) -> Integer {
        let own = Integer { ty: values[0].element(), signed: is_signed };
        let holds = |integer: &Integer| values.iter().all(|&value| integer.holds(own.read(self.ranges.of(value))));
        Integer::ALL
            .into_iter()
            .filter(|integer| (self.narrowest_lane..=own.ty).contains(&integer.ty))
            .find(holds)
            .unwrap_or(own)
    }

    /// The low bits of `value` in a type that is no wider than its own. They are built where `value` is defined.
    pub fn low(&mut self, value: Value<'m>, ty: Scalar) -> Expr<'m> {
        let op = value.producer();
        let b = op.map_or_else(|| Builder::at_start(value.block()), Builder::after);
        if let Some(&known) = self.built.get(&(value, ty)) {
            return Expr::new(b, known);
        }
        let built = match op.and_then(|op| Some((op, kind(op)?))) {
            Some((op, kind)) => self.rebuilt(op, kind, ty),
            None => Expr::new(b, value).resize(ty),
        };
        self.built.insert((value, ty), built.value());
        built
    }

    /// As [`Lifter::low`], for further ops at `b`.
    pub fn operand(&mut self, b: Builder<'m>, value: Value<'m>, ty: Scalar) -> Expr<'m> {
        Expr::new(b, self.low(value, ty).value())
    }

    fn rebuilt(&mut self, op: Op<'m>, kind: Kind, ty: Scalar) -> Expr<'m> {
        let (b, value, lanes) = (Builder::before(op), op.result(), op.result().ty().element_count());
        let fit = self.fit(value).map(|(integer, _)| integer).filter(|integer| integer.ty <= value.element());
        let full = fit.map_or(value.element(), |integer| integer.ty);
        let is_cast = matches!(kind, Kind::Apply(ScalarOp::ExtSI | ScalarOp::ExtUI | ScalarOp::TruncI));
        let built = match (kind, fit) {
            (Kind::Constant, _) => {
                let elements = arith::constant_elements(value).expect("it is a constant");
                let numbers = (0..lanes as usize).map(|lane| Number::from_bits(ty, elements.get(lane).bits()));
                arith::dense(b, &value.ty().with_element(ty), Dense::new(ty, numbers))
            }
            (Kind::Broadcast, _) => vector::broadcast(b, Expr::new(b, op.operand(0)).resize(ty).value(), lanes),
            (_, Some(fit)) if fit.ty < ty => fit.extend(self.operand(b, value, fit.ty), ty).value(),
            // A shared value is computed once in its full width, and truncated for each user.
            _ if ty < full && full.bits() <= 32 && !is_cast && value.users().len() > 1 => {
                self.operand(b, value, full).resize(ty).value()
            }
            (Kind::Slide, _) => {
                let [first, second] = [0, 1].map(|side| self.low(op.operand(side), ty).value());
                let start = slide_start(op).expect("it is a slide");
                vector::shuffle(b, first, second, &(start..start + lanes).collect_vec())
            }
            (Kind::Apply(kind), _) => self.applied(b, kind, value, &op.operands(), ty).value(),
        };
        Expr::new(b, built)
    }

    fn applied(&mut self, b: Builder<'m>, kind: ScalarOp, value: Value<'m>, x: &[Value<'m>], ty: Scalar) -> Expr<'m> {
        use ScalarOp::*;
        match kind {
            AddI | SubI | MulI | ShLI => self.sum(b, value, ty),
            ShRSI | ShRUI => self.shift_right(b, x, kind == ShRSI, ty),
            MinSI | MinUI | MaxSI | MaxUI => self.extreme(b, kind, value, x, ty),
            AbsI => self.magnitude(b, x[0], ty),
            AndI | OrI | XOrI => self.operand(b, x[0], ty).binary(kind, self.low(x[1], ty)),
            Select => self.operand(b, x[0], Scalar::I1).select(self.low(x[1], ty), self.low(x[2], ty)),
            CmpI(test) => self.compare(b, test, x),
            _ if ty.bits() < x[0].element().bits() || ty == x[0].element() => self.operand(b, x[0], ty),
            _ => {
                Integer { ty: x[0].element(), signed: kind != ExtUI }.extend(self.operand(b, x[0], x[0].element()), ty)
            }
        }
    }

    fn compare(&mut self, b: Builder<'m>, test: IntTest, x: &[Value<'m>]) -> Expr<'m> {
        use IntTest::*;
        let common = match test {
            Eq | Ne => std::cmp::min_by_key(self.common(x, true), self.common(x, false), |integer| integer.ty),
            _ => self.common(x, test < Ult),
        };
        let pairs = [[Ult, Slt], [Ule, Sle], [Ugt, Sgt], [Uge, Sge]];
        let test = pairs.iter().find(|pair| pair.contains(&test)).map_or(test, |pair| pair[usize::from(common.signed)]);
        self.operand(b, x[0], common.ty).binary(ScalarOp::CmpI(test), self.low(x[1], common.ty))
    }
}
