//! The entry point on Hexagon, which needs no C library, and the linking of an executable that QEMU can run.

use itertools::Itertools;
use ropt_dialects::func;
use ropt_dialects::llvm::{self, Global, Ordering, Predicate, Symbols};
use ropt_dialects::status::{MISALIGNED, NO_RESOURCES};
use ropt_ir::{Attr, Builder, Configurable, Module, Op, Options, Pass, Result, Scalar, Size, Type, Value};
use ropt_passes::{ENTRY, Interface, Workspace};

use crate::interface::{Call, Program, bound_bytes, export};
use crate::link::unbound_call;
use crate::{DEFAULT_SYMBOL, Output};

/// A workspace up to this size goes on the stack.
const MAX_STACK_BYTES: i64 = 8 << 10;
/// What the static workspace has beyond the buffers of static size, if calls may need more.
const SPARE_BYTES: i64 = 1 << 20;
/// An offset into a buffer is a signed 32-bit number.
const MAX_BUFFER_BYTES: i64 = i32::MAX as i64;
/// Loops of open size count in 32 bits too, and may step past the end of a buffer.
const MAX_OPEN_BYTES: i64 = 1 << 30;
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
        unbound_call(root.root(), "only x86 can link the functions for custom calls").map_or(Ok(()), Err)?;
        if !copies.is_empty() {
            add_copy_function(&Symbols::of(root.root()), alignment);
        }
        for copy in copies {
            llvm::call(Builder::before(copy), COPY, &copy.operands(), None);
            copy.erase();
        }
        super::threads::use_hosts_threads(root.root(), &self.symbol);
        export(root, &self.symbol, Some(MAX_OPEN_BYTES), |program| add_entry_points(program, alignment))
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
    let buffers = names.zip(interface.bytes().chain([workspace.shared])).filter(|(_, bytes)| !Size(*bytes).is_open());
    let weights = (!interface.weights.is_empty()).then(|| ("the handle of the weights", bound_bytes(&interface)));
    let buffers = buffers.chain(weights).collect_vec();
    if let Some((name, bytes)) = buffers.iter().find(|(_, bytes)| *bytes > MAX_BUFFER_BYTES) {
        return refuse(format!("{name} takes {bytes} bytes, which is more than a signed offset reaches"));
    }
    match buffers.iter().map(|(_, bytes)| bytes).sum::<i64>() {
        total @ ADDRESS_SPACE_BYTES.. => refuse(format!("the arrays and the workspace take {total} bytes together")),
        _ => Ok(()),
    }
}

/// Defines the `memcpy` that LLVM would take from the C library. Between aligned buffers, it moves whole registers first.
fn add_copy_function(symbols: &Symbols, register_bytes: i64) {
    let (b, arguments) = symbols.function(COPY, &[llvm::pointer(), llvm::pointer(), Scalar::I64.into()], None);
    let (target, source, count) = (arguments[0], arguments[1], llvm::truncate(b, arguments[2], Scalar::I32));
    let addresses = [target, source].map(|pointer| llvm::pointer_to_integer(b, pointer, Scalar::I32));
    let are_aligned = is_aligned(b, llvm::or(b, addresses[0], addresses[1]), register_bytes);
    let whole = llvm::and(b, count, llvm::i32(b, -register_bytes as i32));
    let in_registers = llvm::select(b, are_aligned, whole, llvm::i32(b, 0));

    let steps = [(llvm::i32(b, 0), in_registers, register_bytes), (in_registers, count, 1)];
    let end = steps.into_iter().fold(b, |b, (first, end, bytes)| {
        let test = llvm::new_block(b, &[Scalar::I32.into()]);
        let ([body, next], done) = ([(); 2].map(|()| llvm::new_block(b, &[])), test.block().arguments()[0]);
        llvm::branch(b, test, &[first]);
        llvm::branch_if(test, llvm::compare(test, Predicate::UnsignedLess, done, end), body, next);
        let ty = if bytes == 1 { Scalar::I8.into() } else { Type::Vector(vec![bytes], Scalar::I8) };
        let piece = llvm::load(body, ty, llvm::byte_address(body, source, done));
        llvm::store(body, piece, llvm::byte_address(body, target, done));
        llvm::branch(body, test, &[llvm::add(body, done, llvm::i32(body, bytes as i32))]);
        next
    });
    llvm::return_values(end, &[]);
}

fn add_entry_points(program: &Program, alignment: i64) {
    let (Program { symbols, symbol, workspace, .. }, (b, call)) = (program, program.start(&[], None));
    let (arrays, zero) = (call.arrays(b), llvm::i32(b, 0));
    let address = |pointer| llvm::pointer_to_integer(b, pointer, Scalar::I32);
    let addresses = arrays.iter().enumerate().map(|(position, &array)| call.if_used(b, position, address(array)));
    let all_bits = addresses.chain(call.handle().map(address)).fold(zero, |bits, address| llvm::or(b, bits, address));
    let b = llvm::return_unless(b, is_aligned(b, all_bits, alignment), MISALIGNED);
    if !program.interface.weights.is_empty() {
        let pointers = [llvm::pointer(), llvm::pointer()];
        let (b, given) = symbols.function(&format!("{symbol}_bind_into"), &pointers, Some(Scalar::I32.into()));
        let b = llvm::return_unless(b, llvm::compare(b, Predicate::NotEqual, given[1], llvm::null(b)), NO_RESOURCES);
        llvm::return_values(b, &[program.bind(b, given[0], given[1], false)]);
    }

    let size = workspace.shared + workspace.per_worker * workspace.max_workers;
    let is_settable = program.interface.is_open() || !program.interface.weights.is_empty();
    let callers = is_settable.then(|| CallersWorkspace::add(program, alignment));
    if size <= MAX_STACK_BYTES && !program.has_variable_workspace() {
        let status = call.run(b, &arrays, llvm::stack_slot(b, llvm::array(size, Scalar::I8), alignment));
        return llvm::return_values(b, &[status]);
    }
    // There is no heap, so concurrent calls take turns at one workspace, behind a spin lock.
    let size = size + if program.has_variable_workspace() { SPARE_BYTES } else { 0 };
    let own = symbols.variable("ropt.workspace", llvm::array(size, Scalar::I8), alignment).address(b);
    let (b, workspace) = callers.map_or((b, own), |callers| callers.choose(b, call, own, size));
    let lock = symbols.variable("ropt.lock", Scalar::I32.into(), 4).address(b);
    let [wait, run] = [(); 2].map(|()| llvm::new_block(b, &[]));
    llvm::branch(b, wait, &[]);
    let was_locked = llvm::atomic_exchange(wait, lock, llvm::i32(wait, 1), Ordering::Acquire);
    llvm::branch_if(wait, llvm::compare(wait, Predicate::Equal, was_locked, zero), run, wait);
    let status = call.run(run, &arrays, workspace);
    llvm::atomic_exchange(run, lock, zero, Ordering::Release);
    llvm::return_values(run, &[status]);
}

fn is_aligned<'m>(b: Builder<'m>, address: Value<'m>, alignment: i64) -> Value<'m> {
    let low_bits = llvm::and(b, address, llvm::i32(b, alignment as i32 - 1));
    llvm::compare(b, Predicate::Equal, low_bits, llvm::i32(b, 0))
}

/// The memory that `SYMBOL_set_workspace` was given, for the calls that the static workspace is too small for.
struct CallersWorkspace<'m> {
    address: Global<'m>,
    bytes: Global<'m>,
}

impl<'m> CallersWorkspace<'m> {
    fn add(program: &Program<'m>, alignment: i64) -> Self {
        let (symbols, name) = (&program.symbols, format!("{}_set_workspace", program.symbol));
        let address = symbols.variable("ropt.callers_workspace", llvm::pointer(), 4);
        let bytes = symbols.variable("ropt.callers_workspace_bytes", Scalar::I64.into(), 8);
        let (b, given) = symbols.function(&name, &[llvm::pointer(), Scalar::I64.into()], Some(Scalar::I32.into()));
        let b = llvm::return_unless(
            b,
            is_aligned(b, llvm::pointer_to_integer(b, given[0], Scalar::I32), alignment),
            MISALIGNED,
        );
        let is_given = llvm::compare(b, Predicate::NotEqual, given[0], llvm::null(b));
        let is_positive = llvm::compare(b, Predicate::UnsignedLess, given[1], llvm::i64(b, i64::MAX));
        llvm::store(b, given[0], address.address(b));
        llvm::store(
            b,
            llvm::select(b, llvm::and(b, is_given, is_positive), given[1], llvm::i64(b, 0)),
            bytes.address(b),
        );
        llvm::return_values(b, &[llvm::i32(b, 0)]);
        program.add_workspace_query();
        Self { address, bytes }
    }

    /// The caller's memory if it is large enough, or else the library's own. If neither is, the call returns.
    fn choose(self, b: Builder<'m>, call: Call<'_, 'm>, own: Value<'m>, own_bytes: i64) -> (Builder<'m>, Value<'m>) {
        let (needed, given) = (call.all_workspace_bytes(b), llvm::load(b, Scalar::I64, self.bytes.address(b)));
        let holds = |bytes| llvm::compare(b, Predicate::UnsignedLess, needed, llvm::add(b, bytes, llvm::i64(b, 1)));
        let chosen = llvm::select(b, holds(given), llvm::load(b, llvm::pointer(), self.address.address(b)), own);
        (llvm::return_unless(b, llvm::or(b, holds(given), holds(llvm::i64(b, own_bytes))), NO_RESOURCES), chosen)
    }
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
