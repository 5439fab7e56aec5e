//! The C interface: `int ropt_main(const void *const *inputs, void *const *outputs)`.

use itertools::Itertools;
use ropt_dialects::{func, memref};
use ropt_ir::{Attr, Configurable, Error, Op, Options, Pass, Result};
use ropt_passes::{ENTRY, Interface, Workspace};

use super::{THREAD_COUNT, add_symbols};
use crate::gpu;

/// The name of the exported function, unless another is asked for.
pub const DEFAULT_SYMBOL: &str = "ropt_main";

const ATTRIBUTE: &str = "ropt.symbol";
/// A workspace up to this size goes on the stack.
const MAX_STACK_BYTES: i64 = 16 << 10;
/// The generated code calls these, so a kernel of such a name would call itself.
const RESERVED: [&str; 9] =
    ["aligned_alloc", "free", "malloc", "memcpy", "memmove", "memset", "fmod", "fmodf", "abort"];

/// The function that `ropt-c-interface` exported from the module that holds `op`.
pub fn exported_symbol(op: Op) -> Option<String> {
    op.root().attr(ATTRIBUTE)?.as_str().map(str::to_owned)
}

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

/// Adds the text that `wrapper` gives, which defines `symbol`, and hides all other functions.
pub(crate) fn export(root: Op, symbol: &str, wrapper: impl FnOnce(&Interface, Workspace) -> String) -> Result<()> {
    let module = root.root();
    if exported_symbol(module).is_some() {
        return Ok(());
    }
    let is_identifier = symbol.starts_with(|c: char| !c.is_ascii_digit())
        && symbol.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier || RESERVED.contains(&symbol) || func::lookup(module, symbol).is_some() {
        return Err(Error::new(format!(
            "'{symbol}' cannot name the kernel: it must be a C identifier that the C library does not use"
        )));
    }
    let is_lowered = func::lookup(module, ENTRY).is_some_and(|entry| entry.name() == "llvm.func");
    let (Some(interface), Some(workspace), true) = (Interface::of(module), Workspace::of(module), is_lowered) else {
        return Err(
            module.error("ropt-c-interface comes after ropt-plan-memory and the conversion to the llvm dialect")
        );
    };
    add_symbols(module, &wrapper(&interface, workspace))?;
    for op in module.body().ops().into_iter().filter(|op| op.name() == "llvm.func" && !op.blocks().is_empty()) {
        let is_exported =
            ["", "_device", "_time", "_error"].iter().any(|suffix| func::name(op) == format!("{symbol}{suffix}"));
        op.set_attr(
            "linkage",
            Attr::text(if is_exported { "#llvm.linkage<external>" } else { "#llvm.linkage<internal>" }),
        );
    }
    module.set_attr(ATTRIBUTE, symbol);
    Ok(())
}

/// The kernel's declaration, the loads of `%inputs0` and the other pointers, and the call with those and `%workspace`.
pub(crate) fn entry_call(interface: &Interface) -> (String, String, String) {
    let buffers = [("inputs", interface.inputs.len()), ("outputs", interface.outputs.len())];
    let buffers =
        buffers.into_iter().flat_map(|(list, count)| (0..count).map(move |position| (list, position))).collect_vec();
    let loads = buffers.iter().map(|(list, n)| {
        format!(
            "%at_{list}{n} = llvm.getelementptr %{list}[{n}] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
             %{list}{n} = llvm.load %at_{list}{n} : !llvm.ptr -> !llvm.ptr"
        )
    });
    let arguments = buffers.iter().map(|(list, n)| format!("%{list}{n}, ")).join("");
    let pointers = vec!["!llvm.ptr"; buffers.len() + 1].join(", ");
    let call = format!("llvm.call @{ENTRY}({arguments}%workspace) : ({pointers}) -> ()");
    (format!("llvm.func @{ENTRY}({pointers})\n"), loads.format("\n").to_string(), call)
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
