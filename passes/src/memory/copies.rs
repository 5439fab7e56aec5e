//! The copies that bufferisation leaves.

use ropt_dialects::{linalg, memref};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type};

use crate::prepare::entry_function;

#[derive(Default)]
pub(crate) struct RemoveCopies;

impl Configurable for RemoveCopies {
    const NAME: &'static str = "ropt-remove-copies";
    const SUMMARY: &'static str = "Computes results straight into the caller's buffers, and makes strided copies linalg ops, which need no runtime library.";
}

impl Pass for RemoveCopies {
    fn run(&self, root: Op) -> Result<()> {
        let function = entry_function(root)?;
        for copy in root.find("memref.copy") {
            let (source, target) = (copy.operand(0), copy.operand(1));
            // An argument that only this copy touches is an output, and may as well hold the result from the start.
            let is_output =
                target.producer().is_none() && copy.block() == Some(function.body()) && target.users().len() == 1;
            match memref::allocation(source).filter(|alloc| is_output && alloc.block() == copy.block()) {
                Some(alloc) => {
                    let users = alloc.result().users().into_iter();
                    users.filter(|user| user.name() == "memref.dealloc").for_each(Op::erase);
                    alloc.replace(&[memref::reshape(Builder::before(alloc), target, alloc.result().ty().shape())]);
                }
                None if [source, target].iter().all(|buffer| matches!(buffer.ty(), Type::MemRef(..))) => continue,
                None => linalg::copy(Builder::before(copy), source, target),
            }
            copy.erase();
        }
        Ok(())
    }
}
