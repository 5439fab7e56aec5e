//! Basic blocks and branches. A block is named by the [`Builder`] that adds to its end.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_ir::{Block, Builder, Op, Type, Value};

/// Adds a block with these argument types to the function that `b` builds.
pub fn new_block<'m>(b: Builder<'m>, arguments: &[Type]) -> Builder<'m> {
    Builder::at_end(b.block().parent().add_block(0, arguments))
}

/// Ends a block with a jump.
pub fn branch<'m>(b: Builder<'m>, target: Builder<'m>, arguments: &[Value<'m>]) {
    b.op("llvm.br").operands(arguments).successors(&[target.block()]).build();
}

/// Ends a block with a jump to one of two blocks without arguments.
pub fn branch_if<'m>(b: Builder<'m>, condition: Value<'m>, yes: Builder<'m>, no: Builder<'m>) {
    b.op("llvm.cond_br").operand_groups(&[&[condition], &[], &[]]).successors(&[yes.block(), no.block()]).build();
}

/// Ends a block with a return of one value or none.
pub fn return_values<'m>(b: Builder<'m>, values: &[Value<'m>]) {
    b.op("llvm.return").operands(values).build();
}

/// Ends a block, and returns `status` from its function unless the condition holds. Gives the block that runs if it does.
pub fn return_unless<'m>(b: Builder<'m>, condition: Value<'m>, status: i32) -> Builder<'m> {
    let [exit, rest] = [(); 2].map(|()| new_block(b, &[]));
    branch_if(b, condition, rest, exit);
    return_values(exit, &[super::i32(exit, status)]);
    rest
}

/// Moves the code of `function` to `b`, where it reads `arguments` for its parameters. Its returns stay returns.
pub fn move_body<'m>(b: Builder<'m>, function: Op<'m>, arguments: &[Value<'m>]) {
    let blocks = function.blocks();
    let mut places = vec![(b, arguments.to_vec())];
    for block in &blocks[1..] {
        let place = new_block(b, &block.arguments().into_iter().map(Value::ty).collect_vec());
        places.push((place, place.block().arguments()));
    }
    let new_blocks: HashMap<Block, Block> =
        izip!(&blocks, &places).map(|(&old, (new, _))| (old, new.block())).collect();
    for (block, (place, arguments)) in izip!(blocks, places) {
        izip!(block.arguments(), arguments).for_each(|(old, new)| old.replace_uses(new));
        for op in block.ops() {
            place.adopt(op);
            op.set_successors(&op.successors().iter().map(|old| new_blocks[old]).collect_vec());
        }
    }
}
