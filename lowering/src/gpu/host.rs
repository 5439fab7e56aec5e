//! The host's side of a GPU kernel: the C functions, and what the host needs of the device's memory.

use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Attr, Builder, Configurable, Number, Op, Options, Pass, Result, Scalar, Type, Value};
use ropt_passes::{ENTRY, Interface, Workspace};

use crate::DEFAULT_SYMBOL;
use crate::interface::{entry_call, export};

/// The global that [`emit`](super::emit) defines as the kernels' code.
pub(super) const IMAGE: &str = "ropt_gpu_image";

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
        for op in func::lookup(root.root(), ENTRY).into_iter().flat_map(Op::walk) {
            redirect(op)?;
        }
        export(root, &self.symbol, |interface, workspace| functions(&self.symbol, interface, workspace))
    }
}

/// Every buffer of the host function is on the device.
fn redirect(op: Op) -> Result<()> {
    let pointer = || Type::Text("!llvm.ptr".into());
    let symbol = |name: &str| op.attr(name).as_ref().and_then(Attr::as_str).unwrap_or_default().to_owned();
    match (op.name(), op.results().first().map(|result| result.ty())) {
        ("llvm.load", Some(Type::Scalar(ty))) => {
            op.set_operands(&[call(Builder::before(op), "ropt_gpu_read", op.operand(0), ty.bytes())]);
        }
        ("llvm.mlir.addressof", _) => {
            let bytes = match func::lookup(op.root(), &symbol("global_name"))
                .filter(|global| global.attr("constant").is_some())
                .and_then(|global| global.attr("value"))
            {
                Some(Attr::Dense(ty, elements)) => ty.element_count() * elements.element().bytes(),
                Some(Attr::Number(number)) => number.ty().bytes(),
                _ => return Err(op.error("a GPU kernel can use only the globals that are constants")),
            };
            op.result().retype(pointer(), |host| call(Builder::after(op), "ropt_gpu_constant", host, bytes));
        }
        ("llvm.call", _) if matches!(&symbol("callee")[..], "malloc" | "free") => {
            op.set_attr("callee", Attr::Symbol(format!("ropt_gpu_{}", symbol("callee"))));
        }
        ("llvm.load" | "llvm.store" | "llvm.intr.memcpy", _) => {
            return Err(op.error("this access to a buffer cannot be moved to the GPU"));
        }
        _ => {}
    }
    Ok(())
}

fn call<'m>(b: Builder<'m>, function: &str, pointer: Value<'m>, bytes: i64) -> Value<'m> {
    let bytes = ropt_dialects::llvm::constant(b, Number::int(Scalar::I64, bytes));
    ropt_dialects::llvm::call(b, function, &[pointer, bytes], Some(pointer.ty())).result()
}

/// The exported functions pass on to `runtime/driver.c`, with its `struct signature` and the function that launches.
fn functions(symbol: &str, interface: &Interface, workspace: Workspace) -> String {
    let (declaration, loads, call) = entry_call(interface);
    let counts = [workspace.shared, interface.inputs.len() as i64, interface.outputs.len() as i64];
    let numbers = counts.into_iter().chain(interface.bytes()).collect_vec();
    let (count, numbers) = (numbers.len(), numbers.iter().join(", "));
    let forward = |suffix: &str, parameters: &str, prologue: &str, function: &str| {
        format!(
            "llvm.func @{symbol}{suffix}(%inputs: !llvm.ptr, %outputs: !llvm.ptr{parameters}) -> i32 {{
               {prologue}
               %signature = llvm.mlir.addressof @ropt.signature : !llvm.ptr
               %body = llvm.mlir.addressof @ropt.enqueue : !llvm.ptr
               %status = llvm.call @{function}(%signature, %body, %inputs, %outputs, %last)
                 : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
               llvm.return %status : i32
             }}"
        )
    };
    format!(
        "{declaration}
         llvm.func @ropt_gpu_read(!llvm.ptr, i64) -> !llvm.ptr
         llvm.func @ropt_gpu_constant(!llvm.ptr, i64) -> !llvm.ptr
         llvm.func @ropt_gpu_malloc(i64) -> !llvm.ptr
         llvm.func @ropt_gpu_free(!llvm.ptr)
         llvm.func @ropt_gpu_check(i32)
         llvm.mlir.global private constant @ropt.signature(dense<[{numbers}]> : tensor<{count}xi64>) : !llvm.array<{count} x i64>
         llvm.func @ropt.enqueue(%inputs: !llvm.ptr, %outputs: !llvm.ptr, %workspace: !llvm.ptr) {{
           {loads}
           {call}
           llvm.call @ropt_gpu_check(%status) : (i32) -> ()
           llvm.return
         }}
         llvm.func @ropt_gpu_run(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
         llvm.func @ropt_gpu_run_on_device(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
         {}
         {}
         {}
         {}",
        forward("", "", "%last = llvm.mlir.zero : !llvm.ptr", "ropt_gpu_run"),
        forward("_time", ", %last: !llvm.ptr", "", "ropt_gpu_run"),
        forward("_device", ", %last: !llvm.ptr", "", "ropt_gpu_run_on_device"),
        error_function(symbol)
    )
}

/// `SYMBOL_error`, which says why the calling thread's last call failed.
pub(crate) fn error_function(symbol: &str) -> String {
    format!(
        "llvm.func @ropt_gpu_error() -> !llvm.ptr
         llvm.func @{symbol}_error() -> !llvm.ptr {{
           %text = llvm.call @ropt_gpu_error() : () -> !llvm.ptr
           llvm.return %text : !llvm.ptr
         }}\n"
    )
}
