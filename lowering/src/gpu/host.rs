//! The host code of a GPU program: its entry points, and its accesses to device memory.

use itertools::Itertools;
use ropt_dialects::llvm::{self, Symbols};
use ropt_ir::{Attr, Builder, Configurable, Number, Op, Options, Pass, Result, Scalar, Type, Value};
use ropt_passes::ENTRY;

use crate::DEFAULT_SYMBOL;
use crate::interface::{Program, export};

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
        export(root, &self.symbol, None, |program| {
            if program.is_plain() {
                add_plain_entry_points(program)
            } else {
                add_entry_points(program)
            }
            add_error_function(&program.symbols, &self.symbol);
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
fn add_plain_entry_points(program: &Program) {
    let Program { symbols, symbol, interface, workspace, .. } = program;
    let counts = [workspace.shared, interface.inputs.len() as i64, interface.outputs.len() as i64];
    let numbers = counts.into_iter().chain(interface.bytes()).map(|number| Number::int(Scalar::I64, number));
    let signature = symbols.constant_array("ropt.signature", Scalar::I64, &numbers.collect_vec(), 8);
    add_enqueue(program);

    // The last parameter is where `_time` stores the seconds, or the stream of `_device`.
    for (suffix, count, driver_function) in
        [("", 2, "ropt_gpu_run"), ("_time", 3, "ropt_gpu_run"), ("_device", 3, "ropt_gpu_run_on_device")]
    {
        let (b, given) =
            symbols.function(&format!("{symbol}{suffix}"), &vec![llvm::pointer(); count], Some(Scalar::I32.into()));
        let last = given.get(2).copied().unwrap_or_else(|| llvm::null(b));
        let arguments = [signature.address(b), llvm::address_of(b, ENQUEUE), given[0], given[1], last];
        let call = symbols.call_external(b, driver_function, &arguments, Some(Scalar::I32.into()));
        llvm::return_values(b, &call.results());
    }
}

/// With open sizes or weights, the signature differs from call to call. An array that a call does not touch has no bytes.
fn add_entry_points(program: &Program) {
    let Program { symbols, interface, .. } = program;
    add_enqueue(program);
    // In the order of the driver's `enum form`.
    let (b, call) = program.start(&["_time", "_device"], Some("ropt_gpu_refuse"));
    let counts = [interface.inputs.len(), interface.outputs.len()].map(|count| llvm::i64(b, count as i64));
    let bytes = call.array_bytes(b).into_iter().enumerate().map(|(position, bytes)| call.if_used(b, position, bytes));
    let numbers = [call.all_workspace_bytes(b)].into_iter().chain(counts).chain(bytes).collect_vec();
    let signature = llvm::stack_slot(b, llvm::array(numbers.len() as i64, Scalar::I64), 8);
    for (position, number) in numbers.into_iter().enumerate() {
        llvm::store(b, number, llvm::element_address(b, signature, Scalar::I64, position));
    }
    let [.., pointer, form] = b.block().parent().body().arguments()[..] else { unreachable!("there are forms") };
    let arguments = [signature, llvm::address_of(b, ENQUEUE), call.inputs, call.outputs, call.save(b), pointer, form];
    llvm::return_values(b, &symbols.call_external(b, "ropt_gpu_call", &arguments, Some(Scalar::I32.into())).results());

    let allocate = |b, bytes| {
        symbols.call_external(b, "ropt_gpu_new_weights", &[llvm::i64(b, bytes)], Some(llvm::pointer())).result()
    };
    program.add_handle_functions(true, allocate, "ropt_gpu_free_weights");
}

/// Defines the driver's `enqueue`.
fn add_enqueue(program: &Program) {
    let (b, given) =
        program.symbols.function(ENQUEUE, &vec![llvm::pointer(); 4 - usize::from(program.is_plain())], None);
    let call = program.resume(b, [given[0], given[1]], given.get(3).copied());
    let status = call.run(b, &call.arrays(b), given[2]);
    program.symbols.call_external(b, "ropt_gpu_check", &[status], None);
    llvm::return_values(b, &[]);
}

/// Defines `SYMBOL_error`, which says why the calling thread's last call failed.
pub(crate) fn add_error_function(symbols: &Symbols, symbol: &str) {
    let (b, _) = symbols.function(&format!("{symbol}_error"), &[], Some(llvm::pointer()));
    llvm::return_values(b, &symbols.call_external(b, "ropt_gpu_error", &[], Some(llvm::pointer())).results());
}
