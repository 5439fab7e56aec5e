//! Raises loops on buffers to linalg ops on tensors, so that they can be fused and scheduled.
//!
//! Two methods each try to restate the function as a list of [statements](statements::Statement), which [`emit`] turns
//! into linalg ops:
//!
//! 1. [`affine`] analysis reads the loops. It works at any size, but needs affine accesses and constant trip counts.
//! 2. [`trace`] executes the function symbolically, and [`fit`] finds the pattern in the result. That works on loops of
//!    any form, even unrolled ones, but only up to a limited size.
//!
//! Either one turns the three loops of a C matmul into a fill and a contraction.

mod affine;
mod dependence;
mod emit;
mod fit;
mod index;
mod statements;
mod terms;
mod trace;

use ropt_ir::{Builder, Op, Result, Value};

use self::affine::Failure;
use super::lower::Input;

/// Why an analysis gave up.
type Refusal = String;

/// Replaces `function`, whose buffers are `memrefs`, and returns the method that worked. If neither does, it leaves the
/// function and returns the reason. Fails if the function accesses memory outside a buffer.
pub(super) fn raise(function: Op, memrefs: &[Value], input: Input) -> Result<Result<&'static str, Refusal>> {
    let buffers = &input.memory.buffers;
    if function.walk().iter().any(|op| op.results().iter().any(|value| matches!(value.ty(), ropt_ir::Type::Vector(..))))
    {
        return Ok(Err("it computes on vectors".into()));
    }
    let (program, method) = match affine::analyze(function.body(), memrefs, buffers)? {
        Ok(program) => (program, "by affine analysis"),
        Err(Failure { reason, is_worth_tracing: false }) => return Ok(Err(reason)),
        Err(Failure { reason: first, .. }) => {
            let traced = trace::run(function.body(), memrefs, buffers)?;
            match traced.and_then(|trace| fit::fit(&trace, buffers, input.function.is_finite_math)) {
                Ok(program) => (program, "by tracing it, and checking the fit at every element"),
                Err(second) => return Ok(Err(format!("{first}; and when it is traced, {second}"))),
            }
        }
    };
    emit::function(Builder::before(function), input.name, buffers, &program);
    function.erase();
    Ok(Ok(method))
}

/// Whether an op only passes arrays between tensors and buffers.
fn is_interface(op: Op) -> bool {
    matches!(op.dialect(), "tensor" | "bufferization" | "linalg" | "func")
        || matches!(op.name(), "memref.alloc" | "memref.reinterpret_cast")
        || op.results().iter().any(|value| value.ty().is_tensor())
}

fn out_of_bounds(buffer: &super::memory::Buffer, position: i64) -> ropt_ir::Error {
    let (name, length) = (&buffer.name, buffer.length());
    ropt_ir::Error::new(format!("{name} has {length} elements, but is accessed at element {position}"))
}
