//! The kernel's signature on buffers.

use itertools::{Itertools, izip};
use ropt_dialects::{func, memref};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type};

use crate::prepare::entry_function;

#[derive(Default)]
pub(crate) struct BufferizeEntry;

impl Configurable for BufferizeEntry {
    const NAME: &'static str = "ropt-bufferize-entry";
    const SUMMARY: &'static str =
        "Makes the kernel take its inputs as read-only buffers, and then a buffer for each result.";
}

impl Pass for BufferizeEntry {
    fn run(&self, root: Op) -> Result<()> {
        let function = entry_function(root)?;
        let (arguments, results) = func::signature(function);
        if !arguments.iter().chain(&results).any(Type::is_tensor) {
            return Ok(());
        }
        let as_buffer = |ty: &Type| match ty {
            // MLIR cannot pass a pointer for an empty buffer of several dimensions.
            Type::Tensor(shape, element) if shape.contains(&0) => Ok(Type::MemRef(vec![0], *element)),
            Type::Tensor(shape, element) => Ok(Type::MemRef(shape.clone(), *element)),
            _ => Err(function.error(format!("the kernel must take and give only tensors here, not {ty}"))),
        };
        let types: Vec<Type> = arguments.iter().chain(&results).map(as_buffer).try_collect()?;
        let (entry, b) = (function.body(), Builder::at_start(function.body()));
        for (argument, ty) in izip!(entry.arguments(), &types) {
            let old = argument.ty();
            argument.retype(ty.clone(), |buffer| match ty.shape() {
                [0] => b.op("tensor.empty").value(old),
                _ => memref::to_tensor(b, buffer, false),
            });
        }
        let outputs = types[arguments.len()..].iter().map(|ty| entry.add_argument(ty.clone())).collect_vec();
        for exit in function.find("func.return") {
            izip!(exit.operands(), &outputs)
                .filter(|(_, output)| output.ty().shape() != [0])
                .for_each(|(result, &output)| memref::store_tensor(Builder::before(exit), result, output));
            exit.set_operands(&[]);
        }
        function.set_attr("function_type", Type::Function(types, Vec::new()));
        Ok(())
    }
}
