//! The copies that bufferisation leaves.

use ropt_dialects::ropt::OpenSize;
use ropt_dialects::{func, linalg, memref};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Size, Type, Value};

use super::shapes::{Shapes, is_dense, resolve_sizes};
use super::state;
use crate::prepare::entry_function;
use crate::{Interface, weights};

#[derive(Default)]
pub(crate) struct RemoveCopies;

impl Configurable for RemoveCopies {
    const NAME: &'static str = "ropt-remove-copies";
    const SUMMARY: &'static str = "Computes results straight into the caller's buffers, and makes strided copies linalg ops, which need no runtime library.";
}

impl Pass for RemoveCopies {
    fn run(&self, root: Op) -> Result<()> {
        let function = entry_function(root)?;
        let shapes = Shapes::of(root);
        for function in func::lookup(root, weights::BIND).into_iter().chain([function]) {
            function.find("memref.copy").into_iter().for_each(|copy| compute_in_output(copy, function, &shapes));
        }
        if let Some(interface) = Interface::of(root).filter(|interface| !interface.aliases.is_empty()) {
            state::store_all(function, &interface, &shapes)?;
        }
        for copy in root.find("memref.copy") {
            let (b, mut buffers) = (Builder::before(copy), [0, 1].map(|operand| copy.operand(operand)));
            if buffers.iter().all(|buffer| matches!(buffer.ty(), Type::MemRef(..))) {
                continue;
            }
            // One long row is quicker to copy than many short ones.
            let shape = buffers.iter().find_map(|&buffer| shapes.shape(buffer)).filter(|shape| Size::any_open(shape));
            if let Some(shape) = shape.filter(|_| buffers.into_iter().all(is_dense)) {
                buffers = buffers.map(|buffer| memref::reshape(b, buffer, &[Size::product(&shape).0]));
            }
            linalg::copy(b, buffers[0], buffers[1]);
            copy.erase();
        }
        if !function.find(OpenSize::NAME).is_empty() {
            resolve_sizes(function);
        }
        Ok(())
    }
}

fn compute_in_output<'m>(copy: Op<'m>, function: Op<'m>, shapes: &Shapes<'m>) {
    let (source, target) = (copy.operand(0), copy.operand(1));
    // An argument of open size is passed flat.
    let flat = target.produced_by("memref.reinterpret_cast").filter(|_| !matches!(target.ty(), Type::MemRef(..)));
    let argument = flat.filter(|_| is_dense(target)).map_or(target, |cast| cast.operand(0));
    // An argument that only this copy touches is an output, and may as well hold the result from the start.
    let is_output = argument.producer().is_none()
        && copy.block() == Some(function.body())
        && [argument, target].iter().all(|buffer: &Value| buffer.users().len() == 1);
    let Some(alloc) = shapes.allocation(source).filter(|alloc| is_output && alloc.block() == copy.block()) else {
        return;
    };
    let Some(shape) = shapes.shape(alloc.result()) else { return };
    alloc.result().users().into_iter().filter(|user| user.name() == "memref.dealloc").for_each(Op::erase);
    alloc.replace(&[memref::reshape(Builder::before(alloc), argument, &shape)]);
    copy.erase();
}
