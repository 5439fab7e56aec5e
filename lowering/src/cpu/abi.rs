//! The C interface on a processor with a C library: it provides the workspace.

use ropt_dialects::{func, memref};
use ropt_ir::{Configurable, Op, Options, Pass, Result};
use ropt_passes::{Interface, Workspace};

use super::THREAD_COUNT;
use crate::gpu;
use crate::interface::{DEFAULT_SYMBOL, entry_call, export};

/// A workspace up to this size goes on the stack.
const MAX_STACK_BYTES: i64 = 16 << 10;

pub(crate) struct AddCInterface {
    symbol: String,
}

impl Default for AddCInterface {
    fn default() -> Self {
        Self { symbol: DEFAULT_SYMBOL.into() }
    }
}

impl Configurable for AddCInterface {
    const NAME: &'static str = "ropt-c-interface";
    const SUMMARY: &'static str = "In the `llvm` dialect, adds the exported C function, which provides the workspace, and hides all other symbols.";

    fn options(&mut self, options: &mut Options) {
        options.add("symbol", &mut self.symbol, "The function's name.");
    }
}

impl Pass for AddCInterface {
    fn run(&self, root: Op) -> Result<()> {
        let asks_for_threads = func::lookup(root.root(), THREAD_COUNT).is_some();
        let is_simulated = func::lookup(root.root(), gpu::SIMULATOR).is_some();
        export(root, &self.symbol, |interface, workspace| {
            wrapper(&self.symbol, interface, workspace, asks_for_threads, is_simulated)
        })
    }
}

fn wrapper(
    symbol: &str,
    interface: &Interface,
    workspace: Workspace,
    asks_for_threads: bool,
    is_simulated: bool,
) -> String {
    let Workspace { shared, per_worker, max_workers, .. } = workspace;
    let (mut support, loads, call) = entry_call(interface);
    let call = format!("{loads}\n{call}");
    let (most, line) = (shared + per_worker * max_workers, memref::ALIGNMENT);
    let body = if most <= MAX_STACK_BYTES {
        format!(
            "%size = llvm.mlir.constant({most} : i64) : i64
             %workspace = llvm.alloca %size x i8 {{alignment = {line} : i64}} : (i64) -> !llvm.ptr
             {call}"
        )
    } else {
        support += include_str!("workspace.mlir");
        let mut threads = format!("llvm.mlir.constant({max_workers} : i32) : i32");
        if asks_for_threads {
            support += &format!("llvm.func @{THREAD_COUNT}() -> i32\n");
            threads = format!("llvm.call @{THREAD_COUNT}() : () -> i32");
        }
        format!(
            "%threads = {threads}
             %available = llvm.sext %threads : i32 to i64
             %limit = llvm.mlir.constant({max_workers} : i64) : i64
             %workers = llvm.intr.smin(%available, %limit) : (i64, i64) -> i64
             %per_worker = llvm.mlir.constant({per_worker} : i64) : i64
             %private = llvm.mul %workers, %per_worker : i64
             %shared = llvm.mlir.constant({} : i64) : i64
             %size = llvm.add %shared, %private : i64
             %block = llvm.call @ropt.acquire(%size) : (i64) -> !llvm.ptr
             %null = llvm.mlir.zero : !llvm.ptr
             %failed = llvm.icmp \"eq\" %block, %null : !llvm.ptr
             llvm.cond_br %failed, ^fail, ^run
           ^fail:
             %failure = llvm.mlir.constant(1 : i32) : i32
             llvm.return %failure : i32
           ^run:
             %workspace = llvm.getelementptr %block[{line}] : (!llvm.ptr) -> !llvm.ptr, i8
             {call}
             llvm.call @ropt.release(%block) : (!llvm.ptr) -> ()",
            shared + line
        )
    };
    let mut status = "llvm.mlir.constant(0 : i32) : i32".to_owned();
    if is_simulated {
        support += &format!("llvm.func @{}() -> i32\n{}", gpu::STATUS, gpu::error_function(symbol));
        status = format!("llvm.call @{}() : () -> i32", gpu::STATUS);
    }
    format!(
        "{support}
         llvm.func @{symbol}(%inputs: !llvm.ptr, %outputs: !llvm.ptr) -> i32 {{
           {body}
           %status = {status}
           llvm.return %status : i32
         }}"
    )
}
