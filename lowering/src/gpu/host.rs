//! The host code of a GPU program: its entry points, and its accesses to device memory.

use itertools::Itertools;
use ropt_dialects::llvm::{self, Symbols};
use ropt_ir::{Attr, Builder, Configurable, Number, Op, Options, Pass, Result, Scalar, Type, Value};
use ropt_passes::{ENTRY, Interface, Workspace};

use crate::DEFAULT_SYMBOL;
use crate::interface::{call_program, export, load_buffers, parameters};

/// The global that [`emit`](super::emit) defines as the kernels' code.
pub(super) const IMAGE: &str = "ropt_gpu_image";
const ENQUEUE: &str = "ropt.enqueue";

pub(super) struct AddCInterface {
    symbol: String,
}

impl Default for AddCInterface {
    fn default() -> Self {
        Self { symbol: DEFAULT_SYMBOL.into() }
    }
}

impl Configurable for AddCInterface {
    const NAME: &'static str = "ropt-gpu-c-interface";
    const SUMMARY: &'static str = "In the `llvm` dialect, adds the exported C functions of a GPU kernel, and sends the host's loads and constants through the driver.";

    fn options(&mut self, options: &mut Options) {
        options.add(
            "symbol",
            &mut self.symbol,
            "The name of the function on host memory. The others add `_device`, `_time` and `_error`.",
        );
    }
}

impl Pass for AddCInterface {
    fn run(&self, root: Op) -> Result<()> {
        if crate::exported_symbol(root).is_some() {
            return Ok(());
        }
        let symbols = Symbols::of(root.root());
        for op in symbols.get(ENTRY).into_iter().flat_map(Op::walk) {
            redirect_to_driver(&symbols, op)?;
        }
        export(root, &self.symbol, |symbols, interface, workspace| {
            add_entry_points(symbols, &self.symbol, interface, workspace)
        })
    }
}

/// All buffers are in device memory, so the host code must go through the driver to read or allocate one.
fn redirect_to_driver<'m>(symbols: &Symbols<'m>, op: Op<'m>) -> Result<()> {
    let symbol = |name: &str| op.attr(name).as_ref().and_then(Attr::as_str).unwrap_or_default().to_owned();
    let copy_through = |b: Builder<'m>, function: &str, pointer: Value<'m>, bytes: i64| {
        symbols.call_external(b, function, &[pointer, llvm::i64(b, bytes)], Some(llvm::pointer())).result()
    };
    match (op.name(), op.results().first().map(|result| result.ty())) {
        ("llvm.load", Some(Type::Scalar(ty))) => {
            op.set_operands(&[copy_through(Builder::before(op), "ropt_gpu_read", op.operand(0), ty.bytes())]);
        }
        ("llvm.mlir.addressof", _) => {
            let constant = symbols.get(&symbol("global_name")).filter(|global| global.attr("constant").is_some());
            let bytes = match constant.and_then(|global| global.attr("value")) {
                Some(Attr::Dense(ty, elements)) => ty.element_count() * elements.element().bytes(),
                Some(Attr::Number(number)) => number.ty().bytes(),
                _ => return Err(op.error("a GPU kernel can use only the globals that are constants")),
            };
            let to_device = |host| copy_through(Builder::after(op), "ropt_gpu_constant", host, bytes);
            op.result().retype(llvm::pointer(), to_device);
        }
        ("llvm.call", result) if matches!(&symbol("callee")[..], "malloc" | "free") => {
            let function = format!("ropt_gpu_{}", symbol("callee"));
            op.replace(&symbols.call_external(Builder::before(op), &function, &op.operands(), result).results());
        }
        ("llvm.load" | "llvm.store" | "llvm.intr.memcpy", _) => {
            return Err(op.error("this access to a buffer cannot be moved to the GPU"));
        }
        _ => {}
    }
    Ok(())
}

/// Each entry point calls `runtime/driver.c` with the program's `struct signature`, and a function that enqueues its
/// launches.
fn add_entry_points(symbols: &Symbols, symbol: &str, interface: &Interface, workspace: Workspace) {
    let counts = [workspace.shared, interface.inputs.len() as i64, interface.outputs.len() as i64];
    let numbers = counts.into_iter().chain(interface.bytes()).map(|number| Number::int(Scalar::I64, number));
    let signature = symbols.constant_array("ropt.signature", Scalar::I64, &numbers.collect_vec(), 8);

    let (b, arguments) = symbols.function(ENQUEUE, &parameters(&[llvm::pointer()]), None);
    let status = call_program(b, &load_buffers(b, interface), arguments[2]);
    symbols.call_external(b, "ropt_gpu_check", &[status], None);
    llvm::return_values(b, &[]);

    // The last parameter is where `_time` stores the seconds, or the stream of `_device`.
    let last = [llvm::pointer()];
    for (suffix, more, driver_function) in
        [("", &[][..], "ropt_gpu_run"), ("_time", &last, "ropt_gpu_run"), ("_device", &last, "ropt_gpu_run_on_device")]
    {
        let (b, given) = symbols.function(&format!("{symbol}{suffix}"), &parameters(more), Some(Scalar::I32.into()));
        let last = given.get(2).copied().unwrap_or_else(|| llvm::null(b));
        let arguments = [signature.address(b), llvm::address_of(b, ENQUEUE), given[0], given[1], last];
        let call = symbols.call_external(b, driver_function, &arguments, Some(Scalar::I32.into()));
        llvm::return_values(b, &call.results());
    }
    add_error_function(symbols, symbol);
}

/// Defines `SYMBOL_error`, which says why the calling thread's last call failed.
pub(crate) fn add_error_function(symbols: &Symbols, symbol: &str) {
    let (b, _) = symbols.function(&format!("{symbol}_error"), &[], Some(llvm::pointer()));
    llvm::return_values(b, &symbols.call_external(b, "ropt_gpu_error", &[], Some(llvm::pointer())).results());
}
