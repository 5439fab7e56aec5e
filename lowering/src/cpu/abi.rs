//! The C interface on a processor with a C library: it checks the processor, and provides the workspace.

use ropt_dialects::{func, memref, status};
use ropt_ir::{Configurable, Op, Options, Pass, Result};
use ropt_passes::{Interface, Workspace};

use super::threads::{self, SET_PARALLEL_FOR};
use crate::interface::{DEFAULT_SYMBOL, entry_call, export};
use crate::{Machine, gpu, x86};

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
    const SUMMARY: &'static str = "In the `llvm` dialect, adds the exported C function, which checks the processor and provides the workspace, and hides all other symbols.";

    fn options(&mut self, options: &mut Options) {
        options.add("symbol", &mut self.symbol, "The function's name.");
    }
}

impl Pass for AddCInterface {
    fn run(&self, root: Op) -> Result<()> {
        let (module, machine) = (root.root(), Machine::of(root)?);
        export(root, &self.symbol, |interface, workspace| {
            let call = call_function(module, &self.symbol, interface, workspace);
            let setter = threads::uses_pool(module).then(|| parallel_for_setter(&self.symbol));
            call + &exported_function(&self.symbol, &machine) + &setter.unwrap_or_default()
        })
    }
}

/// Nothing may use an instruction that the processor lacks before the check, so this is compiled for the baseline.
fn exported_function(symbol: &str, machine: &Machine) -> String {
    let signature = format!("llvm.func @{symbol}(%inputs: !llvm.ptr, %outputs: !llvm.ptr) -> i32");
    let call = "%status = llvm.call @ropt.call(%inputs, %outputs) : (!llvm.ptr, !llvm.ptr) -> i32
                llvm.return %status : i32";
    let Some(check) = x86::processor_check(machine) else { return format!("{signature} {{ {call} }}\n") };
    format!(
        "llvm.mlir.global internal @ropt.processor_fits(0 : i8) : i8
         {signature} attributes {{target_features = #llvm.target_features<[\"+sse2\"]>}} {{
           %flag = llvm.mlir.addressof @ropt.processor_fits : !llvm.ptr
           %known = llvm.load %flag atomic monotonic {{alignment = 1 : i64}} : !llvm.ptr -> i8
           %is_known = llvm.trunc %known : i8 to i1
           llvm.cond_br %is_known, ^call, ^check
         ^check:
           %found = {check}
           llvm.store %found, %flag atomic monotonic {{alignment = 1 : i64}} : i8, !llvm.ptr
           %fits = llvm.trunc %found : i8 to i1
           llvm.cond_br %fits, ^call, ^refuse
         ^refuse:
           %refusal = llvm.mlir.constant({} : i32) : i32
           llvm.return %refusal : i32
         ^call:
           {call}
         }}\n",
        status::WRONG_PROCESSOR
    )
}

fn parallel_for_setter(symbol: &str) -> String {
    format!(
        "llvm.func @{SET_PARALLEL_FOR}(!llvm.ptr, !llvm.ptr, i32)
         llvm.func @{symbol}_set_parallel_for(%run: !llvm.ptr, %pool: !llvm.ptr, %threads: i32) {{
           llvm.call @{SET_PARALLEL_FOR}(%run, %pool, %threads) : (!llvm.ptr, !llvm.ptr, i32) -> ()
           llvm.return
         }}\n"
    )
}

/// `ropt.call` runs the kernel with a workspace, and returns the status.
fn call_function(module: Op, symbol: &str, interface: &Interface, workspace: Workspace) -> String {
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
        if let Some(function) = threads::thread_count(module) {
            support += &format!("llvm.func @{function}() -> i32\n");
            threads = format!("llvm.call @{function}() : () -> i32");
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
             %failure = llvm.mlir.constant({} : i32) : i32
             llvm.return %failure : i32
           ^run:
             %workspace = llvm.getelementptr %block[{line}] : (!llvm.ptr) -> !llvm.ptr, i8
             {call}
             llvm.call @ropt.release(%block) : (!llvm.ptr) -> ()",
            shared + line,
            status::NO_RESOURCES
        )
    };
    let mut end = "llvm.return %status : i32".to_owned();
    if func::lookup(module, gpu::SIMULATOR).is_some() {
        support += &format!("llvm.func @{}() -> i32\n{}", gpu::STATUS, gpu::error_function(symbol));
        // A kernel that the simulator stopped may have left what then fails a check, so its status goes first.
        end = format!(
            "%simulated = llvm.call @{}() : () -> i32
             %has_failed = llvm.trunc %simulated : i32 to i1
             %first = llvm.select %has_failed, %simulated, %status : i1, i32
             llvm.return %first : i32",
            gpu::STATUS
        );
    }
    format!(
        "{support}
         llvm.func @ropt.call(%inputs: !llvm.ptr, %outputs: !llvm.ptr) -> i32 {{
           {body}
           {end}
         }}\n"
    )
}
