//! Time-stepped stencils on tensors, as loop nests that can be tiled in time.
//!
//! Each tensor that the loop carries gets a buffer with two slots. Step `t` reads slot `t mod 2` and writes the other.
//! A border that the steps leave as it is, and the padding that they read, are written only once, before the loop.

mod lower;

use itertools::Itertools;
use ropt_dialects::arith;
use ropt_dialects::linalg::Structured;
use ropt_dialects::tensor;
use ropt_ir::{Configurable, Number, Op, Options, Pass, Result, Type, Value};

use super::read::is_arithmetic;
use crate::Target;

/// Fewer steps do not repay the copies before and after them.
const MIN_STEPS: i64 = 8;
/// Each op may become a statement, and a nest has room for only so many.
const MAX_TENSOR_OPS: usize = 24;

#[derive(Default)]
pub(super) struct LowerStencilLoops {
    min_bytes: Option<i64>,
}

impl Configurable for LowerStencilLoops {
    const NAME: &'static str = "ropt-lower-stencil-loops";
    const SUMMARY: &'static str = "Makes a loop whose steps are stencils on large tensors a loop nest on buffers, for `ropt-schedule-loops` to tile in time.";

    fn options(&mut self, options: &mut Options) {
        options.add(
            "min-bytes",
            &mut self.min_bytes,
            "The least size of the carried tensors; without it, the L2 cache's.",
        );
    }
}

impl Pass for LowerStencilLoops {
    fn run(&self, root: Op) -> Result<()> {
        for stencil in root.find("scf.for").into_iter().filter_map(Stencil::of).collect_vec() {
            let target = Target::of(root)?;
            let bytes =
                stencil.op.results().into_iter().map(|state| state.ty().element_count() * state.element().bytes());
            // Loop nests have no lanes of mixed widths, on which a fixed-point unit relies.
            if target.capabilities.all_lane_types
                && bytes.sum::<i64>() >= self.min_bytes.unwrap_or(target.cache_bytes[1])
            {
                lower::lower(&stencil);
            }
        }
        Ok(())
    }
}

struct Stencil<'m> {
    op: Op<'m>,
    first: i64,
    steps: i64,
    /// What every pad in the loop pads with.
    padding: Option<Number>,
}

fn constant(value: Value) -> Option<i64> {
    arith::constant_number(value).map(Number::signed)
}

fn is_static(value: Value) -> bool {
    matches!(value.ty(), Type::Tensor(..)) && !value.ty().is_open() && value.ty().element_count() > 0
}

/// Where a slice starts in the whole, if that is constant and the slice is dense in each dimension of the whole.
fn slice_offsets(op: Op) -> Option<Vec<i64>> {
    let (is_insert, numbers) = (op.name() == "tensor.insert_slice", |name: &str| op.attr(name)?.as_ints());
    let (part, mut dynamic) = (
        if is_insert { op.operand(0) } else { op.result() },
        op.operands().into_iter().skip(1 + usize::from(is_insert)),
    );
    (numbers("static_sizes")? == part.ty().shape() && numbers("static_strides")?.iter().all(|&stride| stride == 1))
        .then_some(())?;
    numbers("static_offsets")?
        .into_iter()
        .map(|at| if at == tensor::DYNAMIC { constant(dynamic.next()?) } else { Some(at) })
        .collect()
}

/// The scalar in a tensor of rank 0, such as the step's number, if only linalg ops read it.
fn scalar_of(tensor: Value<'_>) -> Option<Value<'_>> {
    let is_read_in_place =
        tensor.ty().shape().is_empty() && tensor.users().iter().all(|user| user.name() == "linalg.generic");
    tensor.produced_by("tensor.from_elements").filter(|_| is_read_in_place).map(|op| op.operand(0))
}

/// The widths of a pad's borders, before and after.
fn borders(pad: Op) -> Option<[Vec<i64>; 2]> {
    Some([pad.attr("static_low")?.as_ints()?, pad.attr("static_high")?.as_ints()?])
        .filter(|_| pad.operands().len() == 1)
}

impl<'m> Stencil<'m> {
    fn of(op: Op<'m>) -> Option<Self> {
        let [first, end, step] = [0, 1, 2].map(|position| constant(op.operand(position)));
        let (first, steps) =
            (first?, end?.checked_sub(first?).filter(|steps| (MIN_STEPS..1 << 30).contains(steps) && step == Some(1))?);
        let shape = op.results().first()?.ty().shape().to_vec();
        op.results()
            .into_iter()
            .all(|state| is_static(state) && state.ty().shape().len() == shape.len())
            .then_some(())?;
        let (ops, mut paddings, mut has_neighbours) = (op.body().ops(), Vec::new(), false);
        for &inner in ops.iter().dropping_back(1).filter(|&&inner| !is_arithmetic(inner)) {
            inner.results().into_iter().exactly_one().ok().filter(|&result| is_static(result))?;
            match inner.name() {
                "tensor.empty" => {}
                _ if scalar_of(inner.result()).is_some() => {}
                "tensor.extract_slice" | "tensor.insert_slice" => _ = slice_offsets(inner)?,
                "tensor.pad" => paddings.push(borders(inner).and(arith::constant_number(inner.body().passed()[0]))?),
                "linalg.generic" => has_neighbours |= reads_neighbours(inner, op)?,
                _ => return None,
            }
        }
        let is_short =
            ops.iter().filter(|inner| matches!(inner.name(), "linalg.generic" | "tensor.insert_slice")).count()
                <= MAX_TENSOR_OPS;
        let padding = paddings.into_iter().dedup().at_most_one().ok()?;
        (has_neighbours && is_short && first.unsigned_abs() < 1 << 30).then_some(Self { op, first, steps, padding })
    }
}

/// Whether an elementwise op reads what the loop computes at a shifted index. `None` if it is no stencil.
fn reads_neighbours<'m>(op: Op<'m>, outer: Op<'m>) -> Option<bool> {
    let Structured { loops, inputs, inits, .. } = Structured::of(op)?;
    let is_plain = |inner: Op| is_arithmetic(inner) || inner.dialect() == "linalg";
    let is_identity = |index: &[ropt_ir::AffineExpr]| {
        index.iter().map(|at| at.variable_part().as_dim()).eq((0..loops.len()).map(Some))
    };
    let writes_all = is_identity(&inits[0].index)
        && inits[0].tensor.ty().shape() == loops
        && !op.body().arguments().last()?.is_used();
    (writes_all && op.body().ops().into_iter().all(is_plain) && inputs.iter().all(|input| is_static(input.tensor)))
        .then_some(())?;
    let mut changing =
        inputs.iter().filter(|input| input.tensor.block() == outer.body() && scalar_of(input.tensor).is_none());
    changing
        .clone()
        .all(|input| is_identity(&input.index))
        .then(|| changing.any(|input| input.index.iter().any(|at| at.offset() != 0)))
}
