//! The entry point on Hexagon, which needs no C library, and the linking of an executable that QEMU can run.

use itertools::Itertools;
use ropt_dialects::func;
use ropt_dialects::llvm::{self, Ordering, Predicate, Symbols};
use ropt_dialects::status::MISALIGNED;
use ropt_ir::{Attr, Builder, Configurable, Module, Op, Options, Pass, Result, Scalar};
use ropt_passes::{ENTRY, Interface, Workspace};

use crate::interface::{call_program, export, load_buffers, parameters};
use crate::{DEFAULT_SYMBOL, Output};

/// A workspace up to this size goes on the stack.
const MAX_STACK_BYTES: i64 = 8 << 10;
/// An offset into a buffer is a signed 32-bit number.
const MAX_BUFFER_BYTES: i64 = i32::MAX as i64;
const ADDRESS_SPACE_BYTES: i64 = 1 << 32;
const COPY: &str = "ropt.copy";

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
            add_copy_function(&Symbols::of(root.root()));
        }
        for copy in copies {
            llvm::call(Builder::before(copy), COPY, &copy.operands(), None);
            copy.erase();
        }
        export(root, &self.symbol, |symbols, interface, workspace| {
            add_entry_point(symbols, &self.symbol, interface, workspace, alignment)
        })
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

/// Defines the byte-by-byte `memcpy` that LLVM would take from the C library. Large copies are vector loops by now.
fn add_copy_function(symbols: &Symbols) {
    let (b, arguments) = symbols.function(COPY, &[llvm::pointer(), llvm::pointer(), Scalar::I64.into()], None);
    let (target, source, count) = (arguments[0], arguments[1], llvm::truncate(b, arguments[2], Scalar::I32));
    let test = llvm::new_block(b, &[Scalar::I32.into()]);
    let [body, end] = [(); 2].map(|()| llvm::new_block(b, &[]));
    llvm::branch(b, test, &[llvm::i32(b, 0)]);

    let done = test.block().arguments()[0];
    llvm::branch_if(test, llvm::compare(test, Predicate::UnsignedLess, done, count), body, end);
    let byte = llvm::load(body, Scalar::I8, llvm::byte_address(body, source, done));
    llvm::store(body, byte, llvm::byte_address(body, target, done));
    llvm::branch(body, test, &[llvm::add(body, done, llvm::i32(body, 1))]);
    llvm::return_values(end, &[]);
}

fn add_entry_point(symbols: &Symbols, symbol: &str, interface: &Interface, workspace: Workspace, alignment: i64) {
    let (b, _) = symbols.function(symbol, &parameters(&[]), Some(Scalar::I32.into()));
    let (buffers, zero) = (load_buffers(b, interface), llvm::i32(b, 0));
    let addresses = buffers.iter().map(|&buffer| llvm::pointer_to_integer(b, buffer, Scalar::I32));
    let all_bits = addresses.fold(zero, |bits, address| llvm::or(b, bits, address));
    let low_bits = llvm::and(b, all_bits, llvm::i32(b, alignment as i32 - 1));
    let b = llvm::return_unless(b, llvm::compare(b, Predicate::Equal, low_bits, zero), MISALIGNED);

    let size = workspace.shared + workspace.per_worker * workspace.max_workers;
    let bytes = llvm::array(size, Scalar::I8);
    if size <= MAX_STACK_BYTES {
        let status = call_program(b, &buffers, llvm::stack_slot(b, bytes, alignment));
        return llvm::return_values(b, &[status]);
    }
    // There is no heap, so concurrent calls take turns at one static workspace, behind a spin lock.
    let workspace = symbols.variable("ropt.workspace", bytes, alignment).address(b);
    let lock = symbols.variable("ropt.lock", Scalar::I32.into(), 4).address(b);
    let [wait, run] = [(); 2].map(|()| llvm::new_block(b, &[]));
    llvm::branch(b, wait, &[]);
    let was_locked = llvm::atomic_exchange(wait, lock, llvm::i32(wait, 1), Ordering::Acquire);
    llvm::branch_if(wait, llvm::compare(wait, Predicate::Equal, was_locked, zero), run, wait);
    let status = call_program(run, &buffers, workspace);
    llvm::atomic_exchange(run, lock, zero, Ordering::Release);
    llvm::return_values(run, &[status]);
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
