//! An OpenCL kernel in the `gpu` dialect.

use itertools::Itertools;
use ropt_dialects::arith;
use ropt_ir::{Attr, Builder, Error, Result, Type, Value};

use super::{Input, lockstep, statements};
use crate::llvm::convention::Grid;
use crate::llvm::memory::{Buffer, Home};

const MODULE: &str = "ropt.kernels";
const KERNEL: &str = "kernel";
/// Private arrays live on a stack.
const MAX_PRIVATE_BYTES: i64 = 64 << 10;

/// Adds the kernel before the function that `b` adds to, and launches it on the buffers that are `outer`.
pub(super) fn launch<'m>(b: Builder<'m>, input: Input, grid: &Grid, outer: &[Option<Value<'m>>]) -> Result<()> {
    let (host, buffers) = (b.block().parent(), &input.memory.buffers);
    if let Some(global) = buffers.iter().find(|buffer| matches!(buffer.home, Home::Global(_)) && buffer.is_written) {
        return Err(Error::new(format!("a kernel cannot write the program-scope variable {}", global.name)));
    }
    let private = buffers.iter().filter(|buffer| buffer.home == Home::Private);
    if private.map(|buffer| buffer.length() * buffer.element.bytes()).sum::<i64>() > MAX_PRIVATE_BYTES {
        return Err(Error::new(format!("a work-item may have at most {MAX_PRIVATE_BYTES} bytes of private arrays")));
    }
    host.root().set_attr("gpu.container_module", Attr::Unit);
    let module = Builder::before(host).op("gpu.module").attr("sym_name", MODULE).regions(1).build();
    let arguments = outer.iter().flatten().copied().collect_vec();
    let types = arguments.iter().map(|argument| argument.ty()).collect_vec();
    let kernel = Builder::at_end(module.add_block(0, &[]))
        .op("gpu.func")
        .attr("sym_name", KERNEL)
        .attr("function_type", Type::Function(types.clone(), Vec::new()))
        .attr("gpu.kernel", Attr::Unit)
        .attr("workgroup_attributions", buffers.iter().filter(|buffer| buffer.home == Home::Local).count() as i64)
        .attr("known_block_size", Attr::I32Array(grid.local.map(|size| size as i32).into()))
        .regions(1)
        .build();
    let body = kernel.add_block(0, &types);
    let (inner, mut parameters) = (Builder::at_end(body), body.arguments().into_iter());
    let memref = |buffer: &Buffer| match (&buffer.home, buffer.length(), buffer.element) {
        (Home::Local, length, element) => {
            body.add_argument(Type::Text(format!("memref<{length}x{element}, #gpu.address_space<workgroup>>")))
        }
        (Home::Private, length, element) => {
            inner.op("memref.alloca").operand_groups(&[&[], &[]]).value(Type::MemRef(vec![length], element))
        }
        _ => parameters.next().expect("there is one for each outer buffer"),
    };
    statements(inner, input, buffers.iter().map(memref).collect())?;
    inner.op("gpu.return").build();
    if grid.is_lockstep && lockstep::add_barriers(kernel, &body.arguments()[arguments.len()..]) > 0 {
        kernel.remark("barriers are added where the kernel may rely on r600's work-items running in lockstep");
    }

    let [x, y, z] = grid.groups.map(|size| [arith::index(b, size)]);
    let [width, height, depth] = grid.local.map(|size| [arith::index(b, size)]);
    b.op("gpu.launch_func")
        .operand_groups(&[&[], &x, &y, &z, &width, &height, &depth, &[], &[], &[], &[], &arguments, &[]])
        .attr("kernel", Attr::text(format!("@{MODULE}::@{KERNEL}")))
        .build();
    Ok(())
}
