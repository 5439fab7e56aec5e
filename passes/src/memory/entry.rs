//! The kernel's signature on buffers.

use itertools::{Itertools, izip};
use ropt_dialects::{func, memref, tensor};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Size, Type, Value};

use super::state;
use crate::prepare::entry_function;
use crate::{Interface, weights};

#[derive(Default)]
pub(crate) struct BufferizeEntry;

impl Configurable for BufferizeEntry {
    const NAME: &'static str = "ropt-bufferize-entry";
    const SUMMARY: &'static str =
        "Makes the kernel take its inputs as read-only buffers, and then a buffer for each result.";
}

impl Pass for BufferizeEntry {
    fn run(&self, root: Op) -> Result<()> {
        entry_function(root)?;
        crate::arrays::expand_remaining(root);
        root.walk().into_iter().filter(|op| matches!(op.name(), "scf.for" | "scf.while")).for_each(copy_outer_tensors);
        // A pipeline that moves nothing out of the calls must still copy the weights.
        weights::bind(root, weights::Moves::Nothing)?;
        func::lookup(root, weights::BIND).map_or(Ok(()), |once| take_buffers(once, &[]))?;
        let function = entry_function(root)?;
        take_buffers(function, &Interface::of(root).map(|interface| interface.aliases).unwrap_or_default())
    }
}

/// Makes a loop pass on a copy of any tensor from outside it. Upstream's bufferisation means to do the same, but misses a
/// view that it has already replaced by a copy, and then lets an update of that view change the loop's result.
fn copy_outer_tensors<'m>(op: Op<'m>) {
    for exit in op.blocks().into_iter().filter_map(|block| block.terminator()) {
        let own = |value: Value<'m>| value.block().parent() == op;
        let copy = |value: Value<'m>| {
            let copy = Builder::before(exit).op("bufferization.alloc_tensor").operand_groups(&[&[], &[value], &[]]);
            copy.value(value.ty())
        };
        let passed = exit
            .operands()
            .into_iter()
            .map(|value| if value.ty().is_tensor() && !own(value) { copy(value) } else { value });
        exit.set_operands(&passed.collect_vec());
    }
}

fn take_buffers(function: Op, aliases: &[(usize, usize)]) -> Result<()> {
    let (arguments, results) = func::signature(function);
    if !arguments.iter().chain(&results).any(Type::is_tensor) {
        return Ok(());
    }
    let as_buffer = |ty: &Type| match ty {
        // MLIR cannot pass a pointer for an empty buffer of several dimensions.
        Type::Tensor(shape, element) if shape.contains(&0) => Ok(Type::MemRef(vec![0], *element)),
        Type::Tensor(_, element) if ty.is_open() => Ok(memref::flat_type(ty.element_count(), *element)),
        Type::Tensor(shape, element) => Ok(Type::MemRef(shape.clone(), *element)),
        _ => Err(function.error(format!("the kernel must take and give only tensors here, not {ty}"))),
    };
    let types: Vec<Type> = arguments.iter().chain(&results).map(as_buffer).try_collect()?;
    let (entry, exits) = (function.body(), function.find("func.return"));
    let (b, inputs) = (Builder::at_start(entry), entry.arguments());
    let outputs = types[arguments.len()..].iter().map(|ty| entry.add_argument(ty.clone())).collect_vec();
    let updated = aliases
        .iter()
        .filter(|&&(input, output)| exits.iter().any(|exit| state::is_update_of(exit.operand(output), inputs[input])));
    let updated = updated.collect_vec();
    for (position, (argument, ty)) in izip!(inputs, &types).enumerate() {
        let (shape, element) = (argument.ty().shape().to_vec(), argument.element());
        argument.retype(ty.clone(), |buffer| match updated.iter().find(|(input, _)| *input == position) {
            _ if shape.contains(&0) => tensor::empty(b, &shape, element),
            Some(&&(_, output)) => {
                let [old, new] = [buffer, outputs[output]].map(|buffer| shaped(b, buffer, &shape));
                state::copy_unless_same(b, old, new);
                memref::to_tensor_of(b, new, &shape, true)
            }
            None => memref::to_tensor_of(b, shaped(b, buffer, &shape), &shape, false),
        });
    }
    for exit in exits {
        let is_state = |position: usize| aliases.iter().any(|&(_, output)| output == position);
        // The state goes last, since the other results may be parts of it.
        for position in (0..outputs.len()).sorted_by_key(|&position| is_state(position)) {
            let (b, shape) = (Builder::before(exit), results[position].shape());
            if !shape.contains(&0) {
                let output = shaped(b, outputs[position], shape);
                let target = if is_state(position) { state::mark(b, output, position) } else { output };
                memref::store_tensor(b, exit.operand(position), target);
            }
        }
        exit.set_operands(&[]);
    }
    function.set_attr("function_type", Type::Function(types, Vec::new()));
    Ok(())
}

/// An argument under its tensor's shape. One of open size is passed flat.
fn shaped<'m>(b: Builder<'m>, argument: Value<'m>, shape: &[i64]) -> Value<'m> {
    if Size::any_open(shape) { memref::reshape(b, argument, shape) } else { argument }
}
