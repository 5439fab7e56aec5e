//! The questions that MLIR asks about declared ops, types and attributes.
//!
//! The bridge calls each hook with live objects, and only for what a Rust definition stands behind. While a context has
//! a declared dialect, MLIR runs on one thread, so nothing changes the IR while a hook reads it.

use std::ffi::{c_int, c_uint};

use mlir_sys::*;

use super::verify::verify_call;
use crate::bridge::*;
use crate::convert::{read_attrs, write_attr};
use crate::ffi::string_ref;
use crate::module::Access;
use crate::text::Parameters;
use crate::{Context, Dialect, Effect, Module, Op, OpDefinition, ParametricDefinition, Result, Trait, Value, crash};

/// Runs users' code on an op for MLIR. An error or a panic becomes a diagnostic, and gives `None`.
///
/// # Safety
/// The op must be alive and declared, and no other thread may use its context meanwhile.
pub(super) unsafe fn with_op<T>(
    raw: MlirOperation,
    access: Access,
    work: impl for<'m> FnOnce(Op<'m>, &'static OpDefinition) -> Result<T>,
) -> Option<T> {
    // SAFETY: passed on from the caller.
    unsafe {
        Context::lend(mlirOperationGetContext(raw), |context| {
            let module = Module::around(context, raw, access);
            let op = Op::new(&module, raw);
            let result = crash::catch(Some(op), || work(op, op.definition().expect("the op is declared")));
            result.map_err(|error| context.emit(error.diagnostics())).ok()
        })
    }
}

unsafe fn verify(raw: MlirOperation, check: impl FnOnce(Op, &OpDefinition) -> Result<(), String>) -> bool {
    let located = |op: Op, definition: &_| {
        check(op, definition).map_err(|problem| op.error(format!("'{}' op {problem}", op.name())))
    };
    // SAFETY: passed on from the hook.
    unsafe { with_op(raw, Access::None, located).is_some() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_verify_structure(op: MlirOperation) -> bool {
    // SAFETY: see the module's comment.
    unsafe { verify(op, |op, definition| definition.verify_structure(op)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_verify(op: MlirOperation) -> bool {
    // SAFETY: see the module's comment.
    unsafe { verify(op, |op, definition| definition.verify_meaning(op)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_verify_call(op: MlirOperation, callee: MlirOperation) -> bool {
    // SAFETY: see the module's comment. The callee is null or in the same module.
    unsafe {
        verify(op, |op, _| {
            let may_cast = op.context().declared_dialect(op.dialect()).and_then(cast_op).is_some();
            verify_call(op, Op::if_present(op.module, callee), may_cast)
        })
    }
}

fn cast_op(dialect: &Dialect) -> Option<&'static str> {
    dialect.operations().find(|op| op.has(Trait::Cast)).map(|op| op.name)
}

#[unsafe(no_mangle)]
extern "C" fn hook_cast_op(dialect: &'static Dialect) -> MlirStringRef {
    string_ref(cast_op(dialect).unwrap_or_default())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_may_inline(op: MlirOperation) -> bool {
    // The inliner would take any terminator without successors at the end of a function for a return.
    let ends_function =
        |op: Op| op.successors().is_empty() && op.parent().is_some_and(|parent| parent.attr("function_type").is_some());
    let may_inline = |op: Op, definition: &OpDefinition| {
        let is_odd_exit = definition.has(Trait::Terminator) && !definition.has(Trait::Return) && ends_function(op);
        Ok(!definition.has(Trait::NoInline) && !is_odd_exit)
    };
    // SAFETY: see the module's comment.
    unsafe { with_op(op, Access::None, may_inline).unwrap_or(false) }
}

#[repr(C)]
#[derive(Default)]
struct Span {
    start: c_uint,
    length: c_uint,
    segment: c_int,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_successor_operands(op: MlirOperation, successor: c_uint) -> Span {
    let span = |op: Op, definition: &OpDefinition| {
        let part = definition.operands.position(definition.forwarded.get(successor as usize)?)?;
        let range = op.operand_ranges().ok()?.swap_remove(part);
        let segment = if definition.operands.variable_count() > 1 { part as c_int } else { -1 };
        Some(Span { start: range.start as c_uint, length: range.len() as c_uint, segment })
    };
    // SAFETY: see the module's comment.
    let span = unsafe { with_op(op, Access::None, |op, definition| Ok(span(op, definition))) };
    span.flatten().unwrap_or(Span { segment: -1, ..Span::default() })
}

fn is_memref(value: Value) -> bool {
    // SAFETY: the value is alive.
    unsafe {
        let ty = mlirValueGetType(value.raw);
        mlirTypeIsAMemRef(ty) || mlirTypeIsAUnrankedMemRef(ty)
    }
}

/// Each effect, with the position among the operands and then the results of the value that it is on.
fn effects(op: Op, definition: &OpDefinition) -> Result<Vec<(Effect, Option<usize>)>, String> {
    let operands = op.operands();
    let reads = (0..operands.len()).filter(|&position| definition.is_pure() && is_memref(operands[position]));
    let mut effects: Vec<_> = reads.map(|position| (Effect::Read, Some(position))).collect();
    for &(effect, name) in definition.effects.unwrap_or_default() {
        match (definition.operands.position(name), definition.results.position(name)) {
            (Some(part), _) => effects.extend(op.operand_ranges()?.swap_remove(part).map(|at| (effect, Some(at)))),
            (_, Some(part)) => {
                effects.extend(op.result_ranges()?.swap_remove(part).map(|at| (effect, Some(operands.len() + at))))
            }
            _ => effects.push((effect, None)),
        }
    }
    Ok(effects)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_effects(op: MlirOperation, list: List) {
    // SAFETY: see the module's comment. Each position is that of an operand or a result.
    unsafe {
        let known = with_op(op, Access::None, |op, definition| Ok(effects(op, definition).ok())).flatten();
        for (effect, position) in known.unwrap_or(vec![(Effect::Read, None), (Effect::Write, None)]) {
            bridge_push_effect(list, effect as c_uint, op, position.map_or(-1, |position| position as c_int));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_is_speculatable(op: MlirOperation) -> bool {
    let is_harmless =
        |op: Op, definition: &OpDefinition| definition.is_pure() && !op.operands().into_iter().any(is_memref);
    // SAFETY: see the module's comment.
    unsafe { with_op(op, Access::None, |op, definition| Ok(is_harmless(op, definition))).unwrap_or(false) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_default_attributes(op: &'static OpDefinition, context: MlirContext, list: List) {
    // SAFETY: see the module's comment.
    unsafe {
        Context::lend(context, |context| {
            for name in op.attributes {
                match crash::catch(None, || op.default(name).map(|value| write_attr(context, &value)).transpose()) {
                    Ok(value) => value.into_iter().for_each(|value| bridge_push_default(list, string_ref(name), value)),
                    Err(error) => context.emit(error.diagnostics()),
                }
            }
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_verify_parameters(
    definition: &'static ParametricDefinition,
    first: *const MlirAttribute,
    count: usize,
    problem: CppString,
) -> bool {
    // SAFETY: see the module's comment. The pointer comes with its length.
    unsafe {
        let checked = crash::catch(None, || definition.check(read_attrs(first, count)).map_err(crate::Error::new));
        checked.map_err(|error| bridge_push_text(problem, string_ref(&error.diagnostics()[0].message))).is_ok()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_print_parameters(first: *const MlirAttribute, count: usize, text: CppString) {
    // SAFETY: see the module's comment. The pointer comes with its length.
    unsafe { bridge_push_text(text, string_ref(&Parameters(&read_attrs(first, count)).to_string())) }
}
