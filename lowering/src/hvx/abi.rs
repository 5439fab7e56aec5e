//! The C interface with no C library, and linking a program that QEMU can run.

use itertools::Itertools;
use ropt_dialects::func;
use ropt_dialects::status::MISALIGNED;
use ropt_ir::{Attr, Builder, Configurable, Module, Op, Options, Pass, Result};
use ropt_passes::{ENTRY, Interface, Workspace};

use crate::interface::{add_symbols, entry_call, export};
use crate::{DEFAULT_SYMBOL, Output};

/// A workspace up to this size goes on the stack.
const MAX_STACK_BYTES: i64 = 8 << 10;
/// An offset into a buffer is a signed 32-bit number.
const MAX_BUFFER_BYTES: i64 = i32::MAX as i64;
const ADDRESS_SPACE_BYTES: i64 = 1 << 32;

pub(crate) struct AddCInterface {
    symbol: String,
}

impl Default for AddCInterface {
    fn default() -> Self {
        Self { symbol: DEFAULT_SYMBOL.into() }
    }
}

impl Configurable for AddCInterface {
    const NAME: &'static str = "ropt-hvx-c-interface";
    const SUMMARY: &'static str =
        "As `ropt-c-interface`, but the function checks that each buffer is aligned, and calls no library.";

    fn options(&mut self, options: &mut Options) {
        options.add("symbol", &mut self.symbol, "The function's name.");
    }
}

impl Pass for AddCInterface {
    fn run(&self, root: Op) -> Result<()> {
        let (alignment, copies) = (super::mode(root)?.bytes(), root.find("llvm.intr.memcpy"));
        check_addresses(root.root())?;
        if !copies.is_empty() {
            add_symbols(root.root(), include_str!("copy.mlir"))?;
        }
        for copy in copies {
            ropt_dialects::llvm::call(Builder::before(copy), "ropt.copy", &copy.operands(), None);
            copy.erase();
        }
        export(root, &self.symbol, |interface, workspace| wrapper(&self.symbol, interface, workspace, alignment))
    }
}

fn check_addresses(module: Op) -> Result<()> {
    let (Some(interface), Some(workspace)) = (Interface::of(module), Workspace::of(module)) else { return Ok(()) };
    let refuse = |what: String| {
        Err(func::lookup(module, ENTRY)
            .unwrap_or(module)
            .error(format!("{what}, but Hexagon's addresses have 32 bits")))
    };
    let names = interface.inputs.iter().chain(&interface.outputs).map(String::as_str).chain(["the workspace"]);
    let buffers = names.zip(interface.bytes().chain([workspace.shared])).collect_vec();
    if let Some((name, bytes)) = buffers.iter().find(|(_, bytes)| *bytes > MAX_BUFFER_BYTES) {
        return refuse(format!("{name} takes {bytes} bytes, which is more than a signed offset reaches"));
    }
    match buffers.iter().map(|(_, bytes)| bytes).sum::<i64>() {
        total @ ADDRESS_SPACE_BYTES.. => refuse(format!("the arrays and the workspace take {total} bytes together")),
        _ => Ok(()),
    }
}

fn wrapper(symbol: &str, interface: &Interface, workspace: Workspace, alignment: i64) -> String {
    let (declaration, loads, call) = entry_call(interface);
    let lists = [("inputs", interface.inputs.len()), ("outputs", interface.outputs.len())];
    let pointers = lists.into_iter().flat_map(|(list, count)| (0..count).map(move |n| format!("%{list}{n}")));
    let merges = pointers.enumerate().map(|(n, pointer)| {
        format!(
            "%address{n} = llvm.ptrtoint {pointer} : !llvm.ptr to i32\n%bits{} = llvm.or %bits{n}, %address{n} : i32",
            n + 1
        )
    });
    let size = workspace.shared + workspace.per_worker * workspace.max_workers;
    let (globals, run) = if size <= MAX_STACK_BYTES {
        let run = format!(
            "%size = llvm.mlir.constant({size} : i32) : i32
            %workspace = llvm.alloca %size x i8 {{alignment = {alignment} : i64}} : (i32) -> !llvm.ptr
            llvm.cond_br %is_aligned, ^run, ^refuse
            ^run:
            {call}"
        );
        (String::new(), run)
    } else {
        // There is no heap, so calls at the same time take turns at one static workspace.
        let globals = format!(
            "llvm.mlir.global internal @ropt.workspace(#llvm.zero) {{alignment = {alignment} : i64}} : !llvm.array<{size} x i8>
            llvm.mlir.global internal @ropt.lock(0 : i32) : i32"
        );
        let run = format!(
            "%workspace = llvm.mlir.addressof @ropt.workspace : !llvm.ptr
            %lock = llvm.mlir.addressof @ropt.lock : !llvm.ptr
            %taken = llvm.mlir.constant(1 : i32) : i32
            llvm.cond_br %is_aligned, ^wait, ^refuse
            ^wait:
            %before = llvm.atomicrmw xchg %lock, %taken acquire : !llvm.ptr, i32
            %was_free = llvm.icmp \"eq\" %before, %bits0 : i32
            llvm.cond_br %was_free, ^run, ^wait
            ^run:
            {call}
            %after = llvm.atomicrmw xchg %lock, %bits0 release : !llvm.ptr, i32"
        );
        (globals, run)
    };
    format!(
        "{declaration}
        {globals}
        llvm.func @{symbol}(%inputs: !llvm.ptr, %outputs: !llvm.ptr) -> i32 {{
            {loads}
            %bits0 = llvm.mlir.constant(0 : i32) : i32
            {merges}
            %mask = llvm.mlir.constant({mask} : i32) : i32
            %low_bits = llvm.and %bits{count}, %mask : i32
            %is_aligned = llvm.icmp \"eq\" %low_bits, %bits0 : i32
            {run}
            llvm.return %status : i32
            ^refuse:
            %misaligned = llvm.mlir.constant({MISALIGNED} : i32) : i32
            llvm.return %misaligned : i32
        }}",
        merges = merges.format("\n"),
        mask = alignment - 1,
        count = interface.inputs.len() + interface.outputs.len(),
    )
}

/// A static executable of the module and of `driver`, which is assembly that starts at the symbol `entry`.
pub fn executable(module: &Module, driver: &str, entry: &str) -> Result<Vec<u8>> {
    let mut module = module.clone();
    module.edit(|root| {
        root.set_attr("llvm.module_asm", Attr::from_iter(driver.lines()));
        Ok(())
    })?;
    crate::link::executable(&super::emit(&mut module, Output::Object)?, entry)
}
