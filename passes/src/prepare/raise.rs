//! Raises linalg on buffers to linalg on tensors, which is what all optimisation works on.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::{linalg, tensor};
use ropt_ir::{Block, Builder, Configurable, Op, Pass, Result, Type, Value};

#[derive(Default)]
pub(crate) struct RaiseBuffers;

impl Configurable for RaiseBuffers {
    const NAME: &'static str = "ropt-raise-buffers";
    const SUMMARY: &'static str = "Replaces a buffer by the successive tensors that it holds, if only linalg ops and copies in its own block use it.";
}

impl Pass for RaiseBuffers {
    fn run(&self, root: Op) -> Result<()> {
        root.find("func.func").into_iter().flat_map(Op::blocks).for_each(raise);
        Ok(())
    }
}

fn raise(block: Block) {
    let buffers = raisable(block);
    let mut contents: HashMap<Value, Value> = HashMap::new();
    for op in block
        .ops()
        .into_iter()
        .filter(|op| op.operands().iter().chain(&op.results()).any(|value| buffers.contains(value)))
    {
        let (b, operands) = (Builder::before(op), op.operands());
        match op.name() {
            "memref.alloc" | "memref.alloca" => {
                let ty = op.result().ty();
                contents
                    .insert(op.result(), tensor::empty(b, ty.shape(), ty.element().expect("it is a static buffer")));
            }
            "bufferization.to_buffer" => _ = contents.insert(op.result(), operands[0]),
            "bufferization.materialize_in_destination" => _ = contents.insert(operands[1], operands[0]),
            "memref.copy" => _ = contents.insert(operands[1], contents[&operands[0]]),
            "bufferization.to_tensor" => op.result().replace_uses(contents[&operands[0]]),
            "memref.dealloc" => {}
            _ => {
                let inputs = linalg::input_count(op).expect("it is structured");
                let tensors = operands.iter().map(|operand| *contents.get(operand).unwrap_or(operand)).collect_vec();
                contents.extend(izip!(operands[inputs..].iter().copied(), on_tensors(op, &tensors, inputs).results()));
            }
        }
        op.erase();
    }
}

/// The buffers of a block that have no alias, and whose users all work only on such buffers.
fn raisable(block: Block) -> IndexSet<Value> {
    let is_source = |op: &Op| match op.name() {
        "memref.alloc" | "memref.alloca" => true,
        name => name == "bufferization.to_buffer" && op.attr("read_only").is_some(),
    };
    let mut buffers: IndexSet<Value> = block.ops().into_iter().filter(is_source).map(Op::result).collect();
    buffers.retain(|buffer| matches!(buffer.ty(), Type::MemRef(..)));
    loop {
        let is_known =
            |value: &Value| buffers.contains(value) || matches!(value.ty(), Type::Scalar(_) | Type::Tensor(..));
        let is_raisable =
            |user: &Op| user.block() == Some(block) && user.operands().iter().all(is_known) && has_tensor_form(*user);
        let kept: IndexSet<Value> =
            buffers.iter().copied().filter(|buffer| buffer.users().iter().all(is_raisable)).collect();
        if kept.len() == buffers.len() {
            return kept;
        }
        buffers = kept;
    }
}

fn has_tensor_form(op: Op) -> bool {
    let (Some(inputs), Some(maps)) = (linalg::input_count(op), op.indexing_maps()) else {
        return matches!(
            op.name(),
            "memref.copy" | "memref.dealloc" | "bufferization.to_tensor" | "bufferization.materialize_in_destination"
        );
    };
    // An op that reads what it writes sees its own updates, unless each point touches only its own element.
    let operands = op.operands();
    let is_apart = |(read, written): (usize, usize)| {
        let is_pointwise =
            maps[written].results.iter().filter_map(|expr| expr.as_dim()).unique().count() == maps[written].dims;
        read == written
            || operands[read] != operands[written]
            || (read < inputs && maps[read] == maps[written] && is_pointwise)
    };
    let is_arithmetic =
        |inner: &Op| matches!(inner.dialect(), "arith" | "math" | "linalg") || inner.name() == "affine.apply";
    (0..operands.len()).cartesian_product(inputs..operands.len()).all(is_apart) && op.walk().iter().all(is_arithmetic)
}

fn on_tensors<'m>(op: Op<'m>, operands: &[Value<'m>], inputs: usize) -> Op<'m> {
    let new =
        Builder::before(op).op(op.name()).operands(operands).results(operands[inputs..].iter().map(|init| init.ty()));
    let new = op.attrs().into_iter().fold(new, |new, (name, attr)| new.attr(&name, attr)).regions(1).build();
    let body = new.add_block(0, &op.body().arguments().iter().map(|argument| argument.ty()).collect_vec());
    izip!(op.body().arguments(), body.arguments()).for_each(|(old, new)| old.replace_uses(new));
    op.body().ops().into_iter().for_each(|inner| Builder::at_end(body).adopt(inner));
    new
}
