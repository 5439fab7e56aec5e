//! Loops on buffers, as linalg ops on tensors.
//!
//! Two analyses each try to restate the function as a list of [statements](statements::Statement): [`affine`] reads the
//! loops, at any size, and [`trace`] runs them, whatever their form, for [`fit`] to find the pattern.

mod affine;
mod dependence;
mod emit;
mod fit;
mod index;
mod statements;
mod terms;
mod trace;

use ropt_ir::{Builder, Op, Result, Value};

use super::lower::Input;

/// Why an analysis gave up.
type Refusal = String;

/// Replaces `function`, whose buffers are `memrefs`, and says how; or leaves it, and says why. Fails if it accesses
/// memory outside a buffer.
pub(super) fn raise(function: Op, memrefs: &[Value], input: Input) -> Result<Result<&'static str, Refusal>> {
    let buffers = &input.memory.buffers;
    if function.walk().iter().any(|op| op.results().iter().any(|value| matches!(value.ty(), ropt_ir::Type::Vector(..))))
    {
        return Ok(Err("it computes on vectors".into()));
    }
    let (program, method) = match affine::analyze(function.body(), memrefs, buffers)? {
        Ok(program) => (program, "by affine analysis"),
        Err(first) => {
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
        || op.name() == "memref.alloc"
        || op.results().iter().any(|value| value.ty().is_tensor())
}

fn out_of_bounds(buffer: &super::memory::Buffer, position: i64) -> ropt_ir::Error {
    let (name, length) = (&buffer.name, buffer.length());
    ropt_ir::Error::new(format!("{name} has {length} elements, but is accessed at element {position}"))
}
