//! Calls of functions that have no body: LLVM's intrinsics, C's math library and OpenCL's built-in functions.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp, high_product, total};
use ropt_dialects::gpu;
use ropt_dialects::hvx::Instruction;
use ropt_ir::{Builder, Number, Result, Scalar, Value};

use super::{Lowering, built_ins};
use crate::llvm::convention::{BLOCK_ID, THREAD_ID};
use crate::llvm::memory::allocation;
use crate::llvm::program::{Definition, Ty};

/// These are only hints to an optimiser, and are dropped.
const HINTS: [&str; 5] =
    ["llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.", "llvm.invariant.", "llvm.prefetch."];
const BARRIERS: [&str; 3] = ["llvm.r600.group.barrier", "_Z7barrierj", "_Z18work_group_barrierj"];

impl<'m> Lowering<'_, 'm> {
    pub(super) fn call(&self, b: Builder<'m>, name: &str, call: &Definition) -> Result<Option<Value<'m>>> {
        if HINTS.iter().any(|hint| name.starts_with(hint)) || call.ty == Ty::Void && self.frees(name, call) {
            return Ok(None);
        }
        let is_kernel = self.input.driver.grid.is_some();
        if is_kernel && BARRIERS.contains(&name) {
            b.op("gpu.barrier").build();
            return Ok(None);
        }
        let operands: Vec<Expr> = call.operands.iter().map(|&id| self.expr(b, id)).try_collect()?;
        let takes_numbers = call.operands.iter().all(|&id| self.function.values[id].ty.number().is_some());
        let result = call.ty.number().filter(|_| takes_numbers && !operands.is_empty()).and_then(|ty| {
            let value = match name.strip_prefix("llvm.") {
                Some(intrinsic) if intrinsic.starts_with("hexagon.") => hexagon(name, &operands),
                Some(intrinsic) => {
                    function(intrinsic.split('.').take_while(|part| !is_type(part)).join("_").as_str(), &operands, true)
                }
                None if is_kernel && [THREAD_ID, BLOCK_ID].contains(&name) => id(name, operands[0]),
                None if is_kernel && name.starts_with("_Z") => built_ins::call(name, &operands, ty),
                None if operands[0].element().is_float() => function(
                    if operands[0].element() == Scalar::F32 { name.strip_suffix('f')? } else { name },
                    &operands,
                    true,
                ),
                None => None,
            };
            value.filter(|value| value.ty() == *ty)
        });
        let location = || (self.input.call_site)(name);
        result.map(|value| Some(value.value())).ok_or_else(|| match name.starts_with("llvm.") {
            true => location().error(format!("the intrinsic @{name} cannot be imported")),
            false => location().error(format!("@{name} is called but not defined; supply it with --link FILE")),
        })
    }

    fn frees(&self, name: &str, call: &Definition) -> bool {
        let Some(&pointer) = call.operands.last() else { return false };
        let is_allocation = |id: usize| allocation(&self.function.values[id], self.input.driver).is_some();
        let targets = &self.input.memory.targets;
        let is_allocated =
            || (0..targets.len()).any(|id| is_allocation(id) && !targets[id].is_disjoint(&targets[pointer]));
        // Halide's function for freeing may have any name, but no other takes just a context and allocated memory.
        let is_halides = self.input.driver.is_halide && call.operands.len() == 2;
        (name == "free" || is_halides && !name.starts_with("llvm.")) && is_allocated()
    }
}

/// Whether a part of an intrinsic's name is a type, such as `v4f32`.
fn is_type(part: &str) -> bool {
    let digits = part.strip_prefix("bf").or(part.strip_prefix(['v', 'f', 'i']));
    digits.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn hexagon<'m>(name: &str, operands: &[Expr<'m>]) -> Option<Expr<'m>> {
    let ((instruction, mode), first) = (Instruction::from_intrinsic(name)?, operands[0]);
    let fits = instruction.operands().map(|kind| kind.ty(mode)).eq(operands.iter().map(|operand| operand.ty()));
    fits.then(|| {
        first.with(instruction.build(first.builder(), &operands.iter().map(|e| e.value()).collect_vec(), mode))
    })
}

fn id<'m>(name: &str, dim: Expr<'m>) -> Option<Expr<'m>> {
    let axis = Some(arith::constant_number(dim.value())?.bits() as usize).filter(|&axis| axis < 3)?;
    Some(
        gpu::id(dim.builder(), if name == THREAD_ID { "gpu.thread_id" } else { "gpu.block_id" }, axis)
            .resize(Scalar::I32),
    )
}

/// A function by the name that LLVM, C or OpenCL gives it. `signed` is for those that OpenCL overloads.
pub(super) fn function<'m>(name: &str, operands: &[Expr<'m>], signed: bool) -> Option<Expr<'m>> {
    use ScalarOp::*;
    let x = operands[0];
    // These have a flag that only makes more results undefined.
    let operands = if matches!(name, "abs" | "ctlz" | "cttz") { &operands[..1] } else { operands };
    operands.iter().all(|operand| operand.ty() == x.ty()).then_some(())?;
    let apply =
        |op: ScalarOp| Some(x.with(op.build(x.builder(), &operands.iter().map(|e| e.value()).collect_vec(), x.ty())));
    let bits = i64::from(x.element().bits());
    if !x.element().is_float() {
        let (min, max) = if signed { (MinSI, MaxSI) } else { (MinUI, MaxUI) };
        let (least, greatest) =
            (Number::from_bits(x.element(), 1 << (bits - 1)), Number::from_bits(x.element(), (1 << (bits - 1)) - 1));
        let funnel = |high: Expr<'m>, low: Expr<'m>, by: Expr<'m>| {
            total(ShLI, &[high, by], x.element()) | total(ShRUI, &[low, x.constant(bits) - by], x.element())
        };
        return match (name, operands) {
            ("abs", [_]) => Some(if signed { x.abs() } else { x }),
            ("ctpop" | "popcount", [_]) => apply(CtPop),
            ("ctlz" | "clz", [_]) => apply(Ctlz),
            ("cttz" | "ctz", [_]) => Some((!x & (x - 1)).unary(CtPop)),
            ("bswap", [_]) => (0..bits).step_by(8).map(|at| ((x >> at) & 0xff) << (bits - 8 - at)).reduce(|a, b| a | b),
            ("smin", [_, _]) => apply(MinSI),
            ("smax", [_, _]) => apply(MaxSI),
            ("umin", [_, _]) => apply(MinUI),
            ("umax", [_, _]) => apply(MaxUI),
            ("min", [_, _]) => apply(min),
            ("max", [_, _]) => apply(max),
            ("add_sat" | "sub_sat", _) => {
                function(&format!("{}{name}", if signed { 's' } else { 'u' }), operands, signed)
            }
            ("uadd_sat", &[_, y]) => Some(x + y.binary(MinUI, !x)),
            ("usub_sat", &[_, y]) => Some(x - y.binary(MinUI, x)),
            ("sadd_sat", &[_, y]) => Some(x + y.max(x.constant(least) - x.min(0)).min(x.constant(greatest) - x.max(0))),
            ("ssub_sat", &[_, y]) => Some(x - y.max(x.max(-1) - greatest).min(x.min(-1) - least)),
            ("abs_diff", &[_, y]) => Some(x.binary(max, y) - x.binary(min, y)),
            ("hadd", &[_, y]) => Some((x & y) + (x ^ y).binary(if signed { ShRSI } else { ShRUI }, 1)),
            ("rhadd", &[_, y]) => Some((x | y) - (x ^ y).binary(if signed { ShRSI } else { ShRUI }, 1)),
            ("mul24", &[_, y]) => Some(x * y),
            ("mul_hi", &[_, y]) if bits > 1 => Some(high_product(x, y, signed)),
            ("rotate", &[_, by]) => Some(funnel(x, x, by & (bits - 1))),
            ("mad24", &[_, y, z]) => Some(x * y + z),
            ("clamp", &[_, low, high]) => Some(x.binary(max, low).binary(min, high)),
            ("fshl", &[_, low, by]) => Some(funnel(x, low, by & (bits - 1))),
            ("fshr", &[_, low, by]) => Some(funnel(x, low, x.constant(bits) - (by & (bits - 1)))),
            _ => None,
        };
    }
    match (name, operands) {
        ("fabs", [_]) => apply(AbsF),
        ("rint" | "nearbyint", [_]) => apply(RoundEven),
        ("absf" | "absi" | "ctpop" | "ctlz" | "fma" | "powf" | "atan2" | "copysign", [_]) => None,
        (_, [_]) => apply(ScalarOp::named(&format!("math.{name}"))?),
        ("pow", [_, _]) => apply(Pow),
        // It is defined as exp(y log x), so it has none of the special cases in which `pow` avoids NaN.
        ("powr", &[_, y]) => {
            let is_infinite = |value: Expr<'m>| value.abs().eq(f64::INFINITY);
            let is_undefined = (y.eq(0.0) & (x.eq(0.0) | is_infinite(x))) | (x.eq(1.0) & is_infinite(y));
            Some(x.abs().binary(Pow, y).unless(!x.ge(0.0) | y.is_nan() | is_undefined, f64::NAN))
        }
        ("atan2", [_, _]) => apply(Atan2),
        ("copysign", [_, _]) => apply(CopySign),
        ("hypot", &[_, y]) => {
            let (large, small) = (x.abs().binary(MaximumF, y.abs()), x.abs().binary(MinimumF, y.abs()));
            let ratio = (small / large).unless(small.eq(large), 1.0);
            let is_infinite = x.abs().binary(MaxNumF, y.abs()).eq(f64::INFINITY);
            Some((large * (ratio * ratio + 1.0).unary(Sqrt)).unless(is_infinite, f64::INFINITY))
        }
        ("fmod", [_, _]) => apply(RemF),
        ("minnum" | "fmin" | "min", [_, _]) => apply(MinNumF),
        ("maxnum" | "fmax" | "max", [_, _]) => apply(MaxNumF),
        ("minimum", [_, _]) => apply(MinimumF),
        ("maximum", [_, _]) => apply(MaximumF),
        ("fma", [_, _, _]) => apply(Fma),
        ("fmuladd" | "mad", &[_, y, z]) => Some(z + x * y),
        _ => None,
    }
}
