//! Grids whose number of blocks is known only at the call.
//!
//! One launch may have only so many blocks, and may not have none. So the host launches such a kernel in a loop, which
//! nearly always runs once, and not at all for an empty grid. The kernel's last two parameters say which part of the
//! grid a launch is: its first block, and its number of blocks.

use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{gpu, scf};
use ropt_ir::{Op, Scalar, Value};

/// The types of the last parameters.
pub(super) const PART: [Scalar; 2] = [Scalar::Index; 2];

/// The most blocks in one launch. HIP counts a grid's threads in 32 bits, and CUDA its blocks in 31.
pub(super) fn max_blocks(kernel: Op) -> i64 {
    (i64::from(u32::MAX) / gpu::block_size(kernel)).min(i32::MAX.into())
}

/// Runs all `blocks` of a kernel. `arguments` are those before the [`PART`].
pub(super) fn launch_in_parts<'m>(blocks: Expr<'m>, kernel: Op<'m>, arguments: &[Value<'m>]) {
    let (b, most) = (blocks.builder(), max_blocks(kernel));
    let parts = (blocks + (most - 1)).binary(ScalarOp::DivUI, most);
    let done = scf::for_loop(b, arith::index(b, 0)..parts.value(), &[], |part, _| {
        let first = part * most;
        let count = (part.with(blocks.value()) - first).min(most).value();
        gpu::launch_open(part.builder(), kernel, count, &[arguments, &[first.value(), count]].concat());
        Ok(Vec::new())
    });
    done.expect("the body does not fail");
}
