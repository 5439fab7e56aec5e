//! Folders, constants and canonicalisation patterns, as upstream's rewrite drivers call them.
//!
//! Those drivers go on at once with whatever they are given, so each answer is checked first. The hooks are called as
//! those in [`hooks`](super::hooks) are.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use itertools::Itertools;
use mlir_sys::*;

use super::hooks::with_op;
use super::verify::constant_fits;
use crate::bridge::*;
use crate::convert::{read_attr, read_location, read_type, write_attr};
use crate::ffi::string_ref;
use crate::module::Access;
use crate::{Attr, Builder, Context, Dialect, Folded, Module, Op, OpDefinition, Pattern, Result, Trait, Value, crash};

fn fold_by_traits<'m>(op: Op<'m>, definition: &OpDefinition) -> Option<Folded<'m>> {
    let input = op.operands().into_iter().exactly_one().ok()?;
    let inner = || input.produced_by(op.name()).filter(|inner| inner.attrs() == op.attrs());
    let value = match () {
        () if definition.has(Trait::Cast) => Some(input).filter(|input| input.ty() == op.result().ty()),
        () if definition.has(Trait::Involution) => inner().map(|inner| inner.operand(0)),
        () if definition.has(Trait::Idempotent) => inner().map(|_| input),
        () => None,
    };
    value.map(Folded::Value)
}

/// Fails unless `values` can take the place of the op's results.
fn check_replacement<'m>(op: Op<'m>, values: &[Folded<'m>], author: &str) -> Result<()> {
    let fits = |(result, new): (Value, &Folded)| match new {
        Folded::Value(value) => value.ty() == result.ty() && value.is_visible_at(op),
        Folded::Constant(constant) => constant_fits(constant, &result.ty()),
    };
    match values.len() == op.results().len() && op.results().into_iter().zip(values).all(fits) {
        true => Ok(()),
        false => Err(crash::fault(
            op,
            format!(
                "{author} must give, for each result of '{}', a value of its type that is defined before it",
                op.name()
            ),
        )),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_fold(raw: MlirOperation, constants: *const MlirAttribute, results: List) {
    // SAFETY: there is an entry in `constants` for each operand, and it is null or alive.
    unsafe {
        with_op(raw, Access::None, |op, definition| {
            if definition.has(Trait::Constant) {
                // MLIR counts on an answer, even from an op that the verifier has not reached yet.
                let value = mlirOperationGetAttributeByName(raw, string_ref(definition.attributes[0]));
                let value = if value.ptr.is_null() { mlirUnitAttrGet(op.context().raw()) } else { value };
                bridge_push_folded(results, MlirValue { ptr: null() }, value);
                return Ok(());
            }
            let constant =
                |position| Some(*constants.add(position)).filter(|raw| !raw.ptr.is_null()).map(|raw| read_attr(raw));
            let by_folder = || definition.fold?(op, &(0..op.operands().len()).map(constant).collect_vec());
            let Some(folded) = fold_by_traits(op, definition).map(|one| vec![one]).or_else(by_folder) else {
                return Ok(());
            };
            check_replacement(op, &folded, "the folder")?;
            let written = folded.iter().map(|result| match result {
                Folded::Value(value) => Ok((value.raw_in(op.module), mlirAttributeGetNull())),
                Folded::Constant(constant) => Ok((MlirValue { ptr: null() }, write_attr(op.context(), constant)?)),
            });
            written
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .for_each(|(value, attr)| bridge_push_folded(results, value, attr));
            Ok(())
        });
    }
}

/// The first of the dialect's constant ops that accepts the value and the type, or else `arith.constant`.
#[unsafe(no_mangle)]
unsafe extern "C" fn hook_materialize_constant(
    dialect: &'static Dialect,
    value: MlirAttribute,
    ty: MlirType,
    location: MlirLocation,
) -> MlirOperation {
    // SAFETY: the three objects are alive and of one context. The op that is returned is a copy that has no owner.
    unsafe {
        Context::lend(mlirTypeGetContext(ty), |context| {
            let (value, ty, scratch) =
                (read_attr(value), read_type(ty), Module::new(context, &read_location(location)));
            let own = dialect.operations().filter(|op| op.has(Trait::Constant)).map(|op| (op.name, op.attributes[0]));
            let upstream = matches!(value, Attr::Number(_) | Attr::Dense(..)).then_some(("arith.constant", "value"));
            let mut candidates = own.chain(upstream).map(|(name, attribute)| {
                Builder::at_end(scratch.root().body())
                    .op(name)
                    .attr(attribute, value.clone())
                    .results([ty.clone()])
                    .build()
            });
            candidates.find(|op| op.is_valid()).map_or(MlirOperation { ptr: null_mut() }, |op| {
                mlirOperationSetLocation(op.raw, location);
                mlirOperationClone(op.raw)
            })
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_add_patterns(op: &'static OpDefinition, context: MlirContext, set: MlirRewritePatternSet) {
    unsafe extern "C" fn destruct(pattern: *mut c_void) {
        // SAFETY: MLIR hands back the box from below, once.
        drop(unsafe { Box::from_raw(pattern.cast::<Pattern>()) });
    }
    let Some(patterns) = op.canonicalize else { return };
    // SAFETY: the context and the set are alive, and the set takes each pattern over.
    unsafe {
        let patterns = crash::catch(None, || Ok(patterns()));
        for pattern in
            patterns.map_err(|error| Context::lend(context, |it| it.emit(error.diagnostics()))).unwrap_or_default()
        {
            let callbacks = MlirRewritePatternCallbacks {
                construct: None,
                destruct: Some(destruct),
                matchAndRewrite: Some(rewrite),
            };
            let (benefit, data) = (pattern.benefit.into(), Box::into_raw(Box::new(pattern)).cast());
            mlirRewritePatternSetAdd(
                set,
                mlirOpRewritePatternCreate(string_ref(op.name), benefit, context, callbacks, data, 0, null_mut()),
            );
        }
    }
}

/// The values that replace `op`, after checking the ops that the pattern has built.
fn checked_rewrite<'m>(op: Op<'m>, pattern: &Pattern) -> Result<Option<Vec<Value<'m>>>> {
    let Some(values) = (pattern.rewrite)(Builder::before(op), op) else { return Ok(None) };
    let author = format!("the pattern '{}'", pattern.name);
    op.module.take_fault().map_err(|error| crash::fault(op, format!("{author} failed")).and(error))?;
    for new in op.module.created() {
        let is_in_scope = |user: Op| user.operands().into_iter().all(|operand| operand.is_visible_at(user));
        if !new.walk().into_iter().all(is_in_scope) || !new.is_valid() {
            return Err(crash::fault(op, format!("{author} built an invalid '{}'", new.name())));
        }
    }
    check_replacement(op, &values.iter().copied().map(Folded::Value).collect_vec(), &author)?;
    op.context().count(pattern.name, 1);
    Ok(Some(values))
}

unsafe extern "C" fn rewrite(
    _: MlirRewritePattern,
    raw: MlirOperation,
    rewriter: MlirPatternRewriter,
    pattern: *mut c_void,
) -> MlirLogicalResult {
    // SAFETY: the pattern is the box from `hook_add_patterns`. It can change only the ops that it builds, which the
    // driver does not know until it is told here. The old op is freed only after all handles are gone.
    unsafe {
        let (pattern, rewriter) = (&*pattern.cast::<Pattern>(), mlirPatternRewriterAsBase(rewriter));
        let replacement = with_op(raw, Access::NewOps, |op, _| {
            let outcome = crash::catch(Some(op), || checked_rewrite(op, pattern));
            let created = op.module.created();
            if !matches!(outcome, Ok(Some(_))) {
                created.iter().for_each(|new| new.erase());
            }
            let raw_values = |values: Vec<Value>| values.into_iter().map(|value| value.raw).collect_vec();
            Ok(outcome?.map(|values| {
                (raw_values(values), created.into_iter().flat_map(Op::walk).map(|new| new.raw).collect_vec())
            }))
        });
        let Some((values, created)) = replacement.flatten() else { return MlirLogicalResult { value: 0 } };
        for new in created {
            mlirRewriterBaseFinalizeOpModification(rewriter, new);
        }
        mlirRewriterBaseReplaceOpWithValues(rewriter, raw, values.len() as isize, values.as_ptr());
        MlirLogicalResult { value: 1 }
    }
}
