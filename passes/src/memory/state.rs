//! State: an output that the caller may put in the memory of an input.
//!
//! The program takes a pointer for each of the two, and is right whether they are equal or apart. There are two cases.
//!
//! - The output is the input with parts replaced, as when a row is appended to a cache. The program first copies the
//!   input to the output unless they are the same, and then works on the output alone. Bufferisation may write that
//!   buffer, so it replaces the parts in place, and copies only if the old value is still needed.
//! - The output is a new tensor. If the input may still be read while that is computed, a call in place computes it in
//!   the workspace and copies it at the end.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::{memref, scf};
use ropt_ir::{Builder, Op, Result, Value};

use super::chains::updated;
use super::lifetimes::aliases_of;
use super::shapes::{Shapes, is_dense};
use crate::Interface;

/// On the target of the copy that stores a state's new value: the position of the output.
const STATE: &str = "ropt.state";

/// Whether bufferisation may give `result` the buffer of `argument`.
pub(super) fn is_update_of<'m>(result: Value<'m>, argument: Value<'m>) -> bool {
    let (mut pending, mut seen) = (vec![result], HashSet::new());
    while let Some(value) = pending.pop() {
        let Some(op) = value.producer().filter(|_| seen.insert(value)) else {
            if value == argument {
                return true;
            }
            continue;
        };
        let position = op.results().iter().position(|&own| own == value).expect("it is one of them");
        match op.name() {
            "tensor.collapse_shape" | "tensor.expand_shape" => pending.push(op.operand(0)),
            "scf.if" | "scf.index_switch" => pending.extend(op.blocks().iter().map(|block| block.passed()[position])),
            _ => pending.extend(updated(op).get(position)),
        }
    }
    false
}

/// Before bufferisation, the tensors that stand for state which is updated in its output's buffer.
pub(super) fn updated_tensors<'m>(root: Op<'m>) -> impl Iterator<Item = Value<'m>> {
    let is_state = |op: &Op| {
        let buffer = op.operand(0).produced_by("memref.reinterpret_cast").map_or(op.operand(0), |cast| cast.operand(0));
        op.attr("writable").is_some() && buffer.producer().is_none()
    };
    root.find("bufferization.to_tensor").into_iter().filter(is_state).map(Op::result)
}

/// The buffer of a state's output, marked so that [`store_all`] finds the copy into it.
pub(super) fn mark<'m>(b: Builder<'m>, output: Value<'m>, position: usize) -> Value<'m> {
    b.op("memref.cast").operands(&[output]).attr(STATE, position as i64).value(output.ty())
}

fn are_same<'m>(b: Builder<'m>, first: Value<'m>, second: Value<'m>) -> Expr<'m> {
    memref::address(b, first).eq(memref::address(b, second))
}

/// Copies between two whole buffers, which are either the same memory or apart.
pub(super) fn copy_unless_same<'m>(b: Builder<'m>, source: Value<'m>, target: Value<'m>) {
    scf::when(!are_same(b, source, target), |b| memref::copy(b, source, target));
}

/// Makes the copies that end a call right for state that is updated in place.
pub(super) fn store_all<'m>(function: Op<'m>, interface: &Interface, shapes: &Shapes<'m>) -> Result<()> {
    let (arguments, mut stores) = (function.body().arguments(), Vec::new());
    for mark in function.find("memref.cast").into_iter().filter(|cast| cast.attr(STATE).is_some()) {
        let position = mark.attr(STATE).and_then(|position| position.as_int());
        let alias = interface.aliases.iter().find(|&&(_, output)| Some(output as i64) == position);
        let (Some(&(input, output)), &[copy]) = (alias, &mark.result().users()[..]) else { continue };
        mark.replace(&[mark.operand(0)]);
        stores.push((copy, [arguments[input], arguments[interface.inputs.len() + interface.bound.len() + output]]));
    }
    for &(copy, pointers) in &stores {
        compute_in_output(copy, pointers, shapes);
    }
    for (_, stores) in &stores.iter().chunk_by(|(copy, _)| copy.block()) {
        let (copies, memory): (Vec<Op>, Vec<_>) =
            stores.map(|&(copy, pointers)| (copy, pointers.map(aliases_of))).unzip();
        // A value that lies in some state is saved before any state is overwritten, as when two are swapped.
        for (own, &copy) in copies.iter().enumerate() {
            let (b, source, target) = (Builder::before(copies[0]), copy.operand(0), copy.operand(1));
            let mut holders = memory.iter().positions(|pair| pair.iter().any(|aliases| aliases.contains(&source)));
            if holders.any(|state| state != own || !is_whole(source)) {
                let shape = shapes.shape(target).ok_or_else(|| copy.error("the shape of this state is not known"))?;
                let saved = memref::alloc(b, &shape, target.element());
                memref::copy(b, source, saved);
                copy.set_operands(&[saved, target]);
            }
        }
        for copy in copies.into_iter().filter(|copy| is_whole(copy.operand(0))) {
            copy_unless_same(Builder::before(copy), copy.operand(0), copy.operand(1));
            copy.erase();
        }
    }
    Ok(())
}

/// Whether a buffer starts where its pointer does, and has no gaps.
fn is_whole(buffer: Value) -> bool {
    is_dense(buffer.produced_by("memref.cast").map_or(buffer, |cast| cast.operand(0)))
}

/// Has a new value computed straight into its output, in the calls in which that overwrites nothing that is needed.
fn compute_in_output<'m>(copy: Op<'m>, [input, output]: [Value<'m>; 2], shapes: &Shapes<'m>) {
    let Some(alloc) = shapes.allocation(copy.operand(0)).filter(|alloc| alloc.block() == copy.block()) else { return };
    let (own, target) = (alloc.result(), copy.operand(1));
    let is_unused = output.users().len() == 1 && target.users().len() == 1;
    let Some(shape) = shapes.shape(own).filter(|_| is_unused && alloc.block() == Some(input.block())) else { return };
    let later: HashSet<Op> = std::iter::successors(Some(alloc), |op| op.next()).collect();
    let is_later = |user: Op| user.ancestors().any(|op| later.contains(&op));
    let readers = aliases_of(input).into_iter().flat_map(Value::users).filter(|&user| is_later(user)).collect_vec();
    own.users().into_iter().filter(|user| user.name() == "memref.dealloc").for_each(Op::erase);
    let (b, starts_as_input) =
        (Builder::after(alloc), |op: Op<'m>| op.name() == "memref.copy" && op.operands() == [input, own]);
    let first_user = std::iter::successors(alloc.next(), |op| op.next())
        .find(|op| op.walk().iter().any(|inner| inner.operands().contains(&own)));
    let direct = memref::reshape(b, output, &shape);
    match readers[..] {
        [] => alloc.replace(&[direct]),
        // Loops that update a buffer start from a copy of the input, which a call in place does not need.
        [reader] if starts_as_input(reader) && first_user == Some(reader) => {
            copy_unless_same(Builder::before(reader), input, direct);
            reader.erase();
            alloc.replace(&[direct]);
        }
        _ => own.retype(own.ty(), |own| {
            b.op("arith.select").operands(&[are_same(b, input, output).value(), own, direct]).value(own.ty())
        }),
    }
}
