//! An OpenCL kernel in the `gpu` dialect.

use itertools::Itertools;
use ropt_dialects::gpu;
use ropt_ir::{Attr, Builder, Error, Result, Type, Value};

use super::access::MAX_ALIGNMENT;
use super::{Input, lockstep, statements};
use crate::llvm::convention::Grid;
use crate::llvm::memory::{Buffer, Home};

/// Private arrays live on a stack.
const MAX_PRIVATE_BYTES: i64 = 64 << 10;

/// Adds the kernel, and launches it on the buffers that are `outer`.
pub(super) fn launch<'m>(b: Builder<'m>, input: Input, grid: &Grid, outer: &[Option<Value<'m>>]) -> Result<()> {
    let (host, buffers) = (b.block().parent(), &input.memory.buffers);
    if let Some(global) = buffers.iter().find(|buffer| matches!(buffer.home, Home::Global(_)) && buffer.is_written) {
        return Err(Error::new(format!("a kernel cannot write the program-scope variable {}", global.name)));
    }
    let private = buffers.iter().filter(|buffer| buffer.home == Home::Private);
    if private.map(|buffer| buffer.length() * buffer.element.bytes()).sum::<i64>() > MAX_PRIVATE_BYTES {
        return Err(Error::new(format!("a work-item may have at most {MAX_PRIVATE_BYTES} bytes of private arrays")));
    }
    let arguments = outer.iter().flatten().copied().collect_vec();
    let types = arguments.iter().map(|argument| argument.ty()).collect_vec();
    let kernel = gpu::kernel(Builder::at_end(gpu::kernel_module(host).body()).located(&host.location()), &types, 1);
    kernel.set_attr("known_block_size", Attr::I32Array(grid.local.map(|size| size as i32).into()));
    kernel.set_attr("arg_attrs", Attr::Array(vec![Attr::dict([("llvm.noalias", Attr::Unit)]); types.len()]));
    let body = kernel.body();
    let (inner, mut parameters) = (Builder::at_end(body), body.arguments().into_iter());
    let memref = |buffer: &Buffer| match (&buffer.home, buffer.length(), buffer.element) {
        (Home::Local, length, element) => gpu::add_shared(kernel, length, element),
        (Home::Private, length, element) => inner
            .op("memref.alloca")
            .operand_groups(&[&[], &[]])
            .attr("alignment", MAX_ALIGNMENT)
            .value(Type::MemRef(vec![length], element)),
        _ => parameters.next().expect("there is one for each outer buffer"),
    };
    statements(inner, input, buffers.iter().map(memref).collect())?;
    gpu::finish(kernel);
    if grid.is_lockstep && lockstep::add_barriers(kernel, &body.arguments()[arguments.len()..]) > 0 {
        kernel.remark("barriers are added where the kernel may rely on r600's work-items running in lockstep");
    }

    let ([x, y, z], [width, height, depth]) = (grid.groups, grid.local);
    gpu::launch_grid(b, kernel, [x, y, z, width, height, depth], &arguments);
    Ok(())
}
