//! Makes a function take and return only tensors of static shape, as the C ABI does.

use itertools::Itertools;
use ropt_dialects::{func, linalg, memref, tensor};
use ropt_ir::{Builder, Op, Type, Value};

/// Scalars become tensors of rank 0. A buffer becomes an input; if the function may write it, it also becomes a result,
/// after the function's own. Returns the positions of the arguments that may be written.
pub(super) fn take_tensors(function: Op) -> Vec<usize> {
    let (b, mut written) = (Builder::at_start(function.body()), Vec::new());
    for (position, argument) in function.body().arguments().into_iter().enumerate() {
        let ty = argument.ty();
        if let Type::Scalar(element) = ty {
            argument.retype(Type::Tensor(Vec::new(), element), |argument| tensor::extract(b, argument, &[]));
        } else if let Some((shape, element)) = buffer_layout(argument) {
            let own = may_be_written(argument, 0).then(|| memref::alloc(b, &shape, element));
            written.extend(own.map(|own| (position, own)));
            argument.retype(Type::Tensor(shape, element), |argument| {
                own.iter().for_each(|&own| memref::store_tensor(b, argument, own));
                memref::cast(b, own.unwrap_or_else(|| memref::of_tensor(b, argument)), ty)
            });
        }
    }
    let mut results = func::signature(function).1;
    for exit in function.find("func.return") {
        let (b, values) =
            (Builder::before(exit), exit.operands().into_iter().chain(written.iter().map(|(_, own)| *own)));
        let tensors = values.map(|value| as_tensor(b, value)).collect_vec();
        results = tensors.iter().map(|tensor| tensor.ty()).collect();
        func::return_values(b, &tensors);
        exit.erase();
    }
    let arguments = function.body().arguments().iter().map(|argument| argument.ty()).collect();
    function.set_attr("function_type", Type::Function(arguments, results));
    written.into_iter().map(|(position, _)| position).collect()
}

fn buffer_layout(value: Value) -> Option<(Vec<i64>, ropt_ir::Scalar)> {
    memref::static_layout(value).filter(|_| value.ty().to_string().starts_with("memref<"))
}

fn as_tensor<'m>(b: Builder<'m>, mut value: Value<'m>) -> Value<'m> {
    // Specialising leaves a cast back to the declared type.
    while let Some(cast) = value
        .produced_by("tensor.cast")
        .or(value.produced_by("memref.cast"))
        .filter(|_| matches!(value.ty(), Type::Text(_)))
    {
        value = cast.operand(0);
    }
    match buffer_layout(value) {
        // Several results may be one buffer, but each tensor must have its own.
        Some((shape, element)) => {
            let own = memref::alloc(b, &shape, element);
            memref::copy(b, value, own);
            memref::to_tensor(b, own, true)
        }
        None if matches!(value.ty(), Type::Scalar(_)) => tensor::from_scalar(b, value),
        None => value,
    }
}

fn may_be_written(buffer: Value, depth: usize) -> bool {
    const MAX_DEPTH: usize = 16;
    let writes = |user: Op, position: usize| match user.name() {
        _ if depth > MAX_DEPTH => true,
        "memref.load"
        | "memref.dim"
        | "affine.load"
        | "affine.vector_load"
        | "vector.load"
        | "vector.maskedload"
        | "vector.transfer_read" => false,
        name if user.context().definition(name).is_some_and(|definition| definition.is_pure()) => false,
        "func.return" => depth > 0,
        "bufferization.to_tensor" => user.attr("writable").is_some(),
        "memref.copy" => position == 1,
        "memref.subview"
        | "memref.cast"
        | "memref.collapse_shape"
        | "memref.expand_shape"
        | "memref.reinterpret_cast"
        | "memref.transpose" => may_be_written(user.result(), depth + 1),
        "func.call" => {
            let callee = user
                .attr("callee")
                .and_then(|name| func::lookup(user.root(), name.as_str()?)?.blocks().first().copied());
            callee.is_none_or(|body| may_be_written(body.arguments()[position], depth + 4))
        }
        _ => linalg::input_count(user).is_none_or(|inputs| position >= inputs),
    };
    buffer.users().into_iter().any(|user| {
        user.operands().iter().positions(|&operand| operand == buffer).any(|position| writes(user, position))
    })
}
