//! A `cf.assert` before each access whose index is data, unless the index is known to be in range.

use std::collections::HashSet;

use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::{size, status, vector};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Size, Type, Value, erase_dead_ops};

use super::accesses::{Access, Extent, Operand};
use super::data::data_values;
use super::hoist::hoist_asserts;
use super::sized::is_known_inside;
use crate::{Interface, Ranges, Workspace};

#[derive(Default)]
pub(crate) struct GuardIndices;

impl Configurable for GuardIndices {
    const NAME: &'static str = "ropt-guard-indices";
    const SUMMARY: &'static str = "Asserts that each index that depends on the inputs lies in its array, unless the module has `ropt.indices_in_range`, and moves asserts out of linalg ops.";
}

impl Pass for GuardIndices {
    fn run(&self, root: Op) -> Result<()> {
        // A module with a workspace has already been through this pass, and any new accesses in it are ropt's own.
        if !status::indices_are_in_range(root) && Workspace::of(root).is_none() {
            guard_all(root)?;
            // Later passes index and reshape buffers by open sizes, which a second run must not take for the user's.
            if Interface::of(root).is_some_and(|interface| interface.is_open()) {
                status::promise_indices_in_range(root.root());
            }
        }
        hoist_asserts(root);
        Ok(())
    }
}

fn is_index(value: &Value) -> bool {
    value.ty() == Scalar::Index.into()
}

fn guard_all(root: Op) -> Result<()> {
    let may_access = |op: &Op| {
        let operands = op.operands();
        operands.iter().any(is_index) && operands.into_iter().any(Value::is_buffer) && op.dialect() != "linalg"
    };
    let mut accesses: Vec<Op> = root.walk().into_iter().filter(may_access).collect();
    if accesses.is_empty() {
        return Ok(());
    }
    let guard = Guard { data: data_values(root), ranges: Ranges::default() };
    let may_affect_index =
        |value: &Value| guard.data.contains(value) && !value.element().is_float() || has_dynamic_size(value);
    accesses.retain(|op| op.operands().iter().any(may_affect_index));
    if !accesses.is_empty() {
        accesses.into_iter().try_for_each(|op| guard.protect(op))?;
        erase_dead_ops(root);
        status::promise_indices_in_range(root.root());
    }
    Ok(())
}

/// Whether a value is an array with a dynamic dimension.
fn has_dynamic_size(value: &Value) -> bool {
    value.dims().is_some_and(|dims| dims.contains(&None))
}

struct Guard<'m> {
    data: HashSet<Value<'m>>,
    ranges: Ranges<'m>,
}

impl<'m> Guard<'m> {
    fn is_data(&self, operand: Operand<'m>) -> bool {
        let Operand::Value(value) = operand else { return false };
        // An affine index has just been built, after the analysis.
        let inputs = value.produced_by("affine.apply").map(Op::operands).unwrap_or_default();
        self.data.contains(&value) || inputs.iter().any(|input| self.data.contains(input))
    }

    fn protect(&self, op: Op<'m>) -> Result<()> {
        let Some(Access { array, extents }) = Access::of(op) else {
            // These ops take an offset that this pass cannot check. Other ops only pass arrays on, or give them sizes.
            let moves_by_index = matches!(op.dialect(), "memref" | "vector" | "affine")
                && op.blocks().is_empty()
                && op.operands().iter().any(|value| is_index(value) && self.data.contains(value))
                && !matches!(op.name(), "memref.dim" | "memref.prefetch" | "memref.expand_shape" | "affine.yield");
            return match moves_by_index {
                true => Err(op.error(format!("an index of '{}' is data, and cannot be checked", op.name())).with_note(
                    "if the program keeps all indices in range, give the module the attribute ropt.indices_in_range",
                )),
                false => Ok(()),
            };
        };
        // The block that combines the results of an `scf.forall` may hold nothing else.
        let b = Builder::before(op.parent().filter(|parent| parent.name() == "scf.forall.in_parallel").unwrap_or(op));
        let (b, sizes) = (b.located(&op.location()), array.dims().unwrap_or_default());
        let conditions = extents.iter().zip(sizes).zip(0..).filter_map(|((extent, size), dim)| {
            if let Type::Tensor(shape, _) = array.ty() {
                let size = shape[dim as usize];
                (!is_known_inside(op, extent, size)).then_some(())?;
                if Size(size).is_open() {
                    return self.condition(b, extent, Operand::Value(size::value(b, size)));
                }
            }
            let query = if array.ty().is_tensor() { "tensor.dim" } else { "memref.dim" };
            let open = || Operand::Value(b.op(query).operands(&[array, arith::index(b, dim)]).value(Scalar::Index));
            self.condition(b, extent, size.map_or_else(open, Operand::Fixed))
        });
        if let Some(is_inside) = conditions.reduce(|all, next| all & next) {
            status::assert(is_inside, &format!("an index must lie within {}", array.ty()));
        }
        Ok(())
    }

    /// Whether the extent lies in a dimension of this size; `None` if that needs no check.
    fn condition(&self, b: Builder<'m>, extent: &Extent<'m>, size: Operand<'m>) -> Option<Expr<'m>> {
        let involves_data =
            |parts: &[Operand<'m>]| matches!(size, Operand::Value(_)) || parts.iter().any(|&part| self.is_data(part));
        let is_below = |index: Expr<'m>, end: Expr<'m>| index.binary(ScalarOp::CmpI(IntTest::Ult), end);
        match *extent {
            Extent::Run { count: Operand::Fixed(0), .. } => None,
            Extent::Run { start, count, stride } if !involves_data(&[start, count, stride]) => None,
            Extent::Run { start, count: Operand::Fixed(count), stride: Operand::Fixed(stride) } => {
                let reach = (count - 1).saturating_mul(stride);
                let (before, after) = (reach.saturating_neg().max(0), reach.max(0));
                if let (Operand::Value(start), Operand::Fixed(size)) = (start, size) {
                    let (least, greatest) = self.ranges.of(start).signed();
                    (least < before.into() || greatest >= (size - after).into()).then_some(())?;
                }
                Some(start.expr(b).ge(before) & start.expr(b).lt(size.expr(b) - after))
            }
            Extent::Run { start, count, stride } => {
                let [start, count, stride, size] = [start, count, stride, size].map(|operand| operand.expr(b));
                // This bounds the count first, so that the last index cannot have wrapped.
                let most_steps = size.binary(ScalarOp::DivUI, stride.abs().binary(ScalarOp::MaxUI, 1));
                let fits = (count.gt(0) & stride.eq(0)) | is_below(count - 1, most_steps + 1);
                Some(count.eq(0) | fits & is_below(start, size) & is_below(start + (count - 1) * stride, size))
            }
            Extent::Clipped { start } => involves_data(&[Operand::Value(start)]).then(|| Expr::new(b, start).ge(0)),
            Extent::Lanes { start, offsets, mask } => {
                involves_data(&[start, offsets, mask].map(Operand::Value)).then_some(())?;
                let Type::Vector(lanes, _) = mask.ty() else { return None };
                let spread = |scalar: Value<'m>| Expr::new(b, vector::broadcast(b, scalar, lanes[0]));
                let indices = spread(start) + Expr::new(b, offsets).resize(Scalar::Index);
                let is_fine = is_below(indices, spread(size.expr(b).value())) | !Expr::new(b, mask);
                Some(Expr::new(b, vector::reduction(b, ScalarOp::AndI, is_fine.value())))
            }
        }
    }
}
