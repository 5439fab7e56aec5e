//! Bounding the stack that a call takes from its thread, which on a DSP has only 16 KiB.
//!
//! How much LLVM spills is known only once it has generated the code. If the frames are too deep, the code is generated
//! again behind a trampoline that moves the call to a static stack.

use std::collections::HashMap;

use itertools::Itertools;
use petgraph::graphmap::DiGraphMap;
use ropt_dialects::{func, llvm};
use ropt_ir::{Attr, Builder, Module, Op, Result};

use super::threads::HOST_CALL;
use crate::interface::RUN;
use crate::{Emitter, Output, exported_symbol};

/// The most that a call takes of its thread's stack. That leaves a quarter of a DSP thread's for the callers.
pub const STACK_BYTES: u64 = 12 << 10;
/// What a frame may take beyond the size that LLVM reports: the saved link and frame pointer, and a gap for alignment.
const FRAME_OVERHEAD: u64 = 8 + 128;
/// Room on the static stack for a signal handler.
const SPARE_BYTES: u64 = 4 << 10;
const DEEP_FUNCTION: &str = "ropt.deep";

/// Code for Hexagon that takes no more than [`STACK_BYTES`] of its thread's stack.
pub fn emit(module: &mut Module, output: Output) -> Result<Vec<u8>> {
    let (object, frames) = Emitter::default().object_with_frames(module)?;
    match on_static_stack(module, &frames)? {
        None if output == Output::Object => Ok(object),
        mut moved => crate::emit(moved.as_mut().unwrap_or(module), output),
    }
}

/// The module with its call moved to a static stack, if frames of these sizes would exceed [`STACK_BYTES`].
fn on_static_stack(module: &Module, frames: &HashMap<String, u64>) -> Result<Option<Module>> {
    let mut moved = module.clone();
    let is_deep = moved.edit(|root| {
        let Some(function) =
            exported_symbol(root).and_then(|symbol| func::lookup(root, RUN).or(func::lookup(root, &symbol)))
        else {
            return Ok(false);
        };
        let depth = deepest_chain(root, frames)?;
        if depth > STACK_BYTES {
            if root.find("llvm.call").iter().any(|call| call.attr(HOST_CALL).is_some()) {
                let reason =
                    format!("this kernel needs {depth} bytes of stack, which is too much for a Hexagon thread");
                return Err(function.error(reason + "; compiled for one thread, it gets a stack of its own"));
            }
            add_trampoline(function, (depth + SPARE_BYTES).next_multiple_of(128));
        }
        Ok(depth > STACK_BYTES)
    })?;
    Ok(is_deep.then_some(moved))
}

/// The most bytes that the frames of any chain of calls take.
fn deepest_chain(module: Op, frames: &HashMap<String, u64>) -> Result<u64> {
    let functions = module.find("llvm.func");
    let positions: HashMap<String, usize> = functions.iter().map(|&function| func::name(function)).zip(0..).collect();
    let mut calls = DiGraphMap::<usize, ()>::new();
    for (caller, function) in functions.iter().enumerate() {
        calls.add_node(caller);
        for call in function.find("llvm.call").into_iter().filter(|call| call.attr(HOST_CALL).is_none()) {
            let callee = positions.get(&llvm::callee(call)).ok_or_else(|| unbounded(call, "an indirect call"))?;
            calls.add_edge(caller, *callee, ());
        }
        let is_static = |alloca: &Op| {
            alloca.block() == Some(function.body()) && alloca.operand(0).produced_by("llvm.mlir.constant").is_some()
        };
        if let Some(alloca) = function.find("llvm.alloca").into_iter().find(|alloca| !is_static(alloca)) {
            return Err(unbounded(alloca, "an array of dynamic size on the stack"));
        }
    }
    let callers_first =
        petgraph::algo::toposort(&calls, None).map_err(|cycle| unbounded(functions[cycle.node_id()], "recursion"))?;
    let mut depths = vec![0; functions.len()];
    for function in callers_first.into_iter().rev() {
        let own = frames.get(&func::name(functions[function])).unwrap_or(&0) + FRAME_OVERHEAD;
        depths[function] = own + calls.neighbors(function).map(|callee| depths[callee]).max().unwrap_or(0);
    }
    Ok(depths.into_iter().max().unwrap_or(0))
}

fn unbounded(op: Op, cause: &str) -> ropt_ir::Error {
    op.error(format!("with {cause}, the stack has no bound, and a Hexagon thread has only 16 KiB"))
}

/// Renames the function that all calls go through, and defines its symbol in assembly.
fn add_trampoline(function: Op, bytes: u64) {
    let (module, symbol) = (function.root(), func::name(function));
    function.set_attr("sym_name", DEEP_FUNCTION);
    function.set_attr("linkage", Attr::text("#llvm.linkage<internal>"));
    let mut trampoline = include_str!("trampoline.s").replace("$BYTES", &bytes.to_string()).replace("$KERNEL", &symbol);
    if symbol == RUN {
        // Only the entry points in this object call it.
        trampoline = trampoline.replace(".globl", ".local");
        let ty = function.attr("function_type").expect("a function has a type");
        Builder::before(function).op("llvm.func").attr("sym_name", RUN).attr("function_type", ty).regions(1).build();
    }
    let others = module.attr("llvm.module_asm").and_then(|lines| Some(lines.as_array()?.to_vec())).unwrap_or_default();
    let lines = trampoline.lines().filter(|line| !line.starts_with("//")).map(Attr::from).chain(others).collect_vec();
    module.set_attr("llvm.module_asm", Attr::Array(lines));
}
