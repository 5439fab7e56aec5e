//! Launches as calls.
//!
//! A launch first becomes a call of a function with the kernel's arguments. Once those are plain pointers and numbers,
//! the call packs them into an array, as the driver and the simulator both want.

use itertools::Itertools;
use ropt_dialects::func;
use ropt_dialects::gpu::Launch;
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Type};

use super::simulate::SIMULATOR;
use crate::Machine;
use crate::interface::{add_symbols, is_identifier};

/// Marks a call that stands for a launch, and holds its [sizes](Launch::sizes).
const SIZES: &str = "ropt.launch";
const PREFIX: &str = "ropt.device.";
const DRIVER: &str = "ropt_gpu_launch";

/// What both CUDA and HIP allow. The second also limits the threads along each dimension of the grid to 32 bits.
const MAX_SIZES: [i64; 6] = [i32::MAX as i64, 65535, 65535, 1024, 1024, 64];
const MAX_THREADS: i64 = 1024;
const MAX_ARGUMENTS: usize = 512;

/// The name of the host function that stands for a kernel.
pub(super) fn stand_in(kernel: Op) -> String {
    format!("{PREFIX}{}", func::name(kernel))
}

/// Replaces a launch by a call of its kernel's stand-in.
pub(super) fn call<'m>(op: Op<'m>, launch: &Launch<'m>) {
    let call = Builder::before(op).op("func.call").operands(&launch.arguments).attr(SIZES, &launch.sizes[..]);
    call.attr("callee", Attr::Symbol(stand_in(launch.kernel))).attr("no_inline", Attr::Unit).build();
    op.erase();
}

/// The launch, if any GPU can do it.
pub(super) fn checked(op: Op) -> Result<Launch> {
    let launch = Launch::of(op)
        .ok_or_else(|| op.error("a launch needs a gpu.func, constant sizes, and no tokens or clusters"))?;
    let Launch { sizes, arguments, kernel, .. } = &launch;
    let fits = sizes.iter().zip(MAX_SIZES).all(|(size, most)| (1..=most).contains(size))
        && sizes[3..].iter().product::<i64>() <= MAX_THREADS
        && sizes[0] * sizes[3] <= u32::MAX.into();
    let is_plain = |ty: &Type| matches!(ty, Type::Scalar(_) | Type::MemRef(..));
    match () {
        () if !fits => Err(op.error(format!("a GPU cannot run {:?} blocks of {:?} threads", &sizes[..3], &sizes[3..]))),
        () if arguments.len() > MAX_ARGUMENTS || !arguments.iter().all(|argument| is_plain(&argument.ty())) => {
            Err(op.error(format!("a kernel takes at most {MAX_ARGUMENTS} arguments, each a scalar or a static buffer")))
        }
        () if !is_identifier(&func::name(*kernel)) => Err(kernel.error("a kernel's name must be a C identifier")),
        () => Ok(launch),
    }
}

#[derive(Default)]
pub(super) struct CallKernels;

impl Configurable for CallKernels {
    const NAME: &'static str = "ropt-gpu-call-kernels";
    const SUMMARY: &'static str =
        "Checks each launch against the drivers' limits, and makes it a call that the driver will serve.";
}

impl Pass for CallKernels {
    fn run(&self, root: Op) -> Result<()> {
        for op in root.find("gpu.launch_func") {
            let launch = checked(op)?;
            let ty = Type::Function(launch.arguments.iter().map(|argument| argument.ty()).collect(), Vec::new());
            func::declare(Builder::at_end(root.root().body()), &stand_in(launch.kernel), ty);
            call(op, &launch);
        }
        Machine::require(root);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct PackLaunches;

impl Configurable for PackLaunches {
    const NAME: &'static str = "ropt-pack-launches";
    const SUMMARY: &'static str = "In the `llvm` dialect, hands each launch to the simulator if its kernel is in the module, and to the driver otherwise.";
}

impl Pass for PackLaunches {
    fn run(&self, root: Op) -> Result<()> {
        let calls = root.find("llvm.call").into_iter().filter(|call| call.attr(SIZES).is_some()).collect_vec();
        let (mut text, mut runtimes) = (String::new(), Vec::new());
        for (call, number) in calls.into_iter().zip(0..) {
            let callee = ropt_dialects::llvm::callee(call);
            let kernel = callee.strip_prefix(PREFIX).filter(|name| is_identifier(name));
            let sizes =
                call.attr(SIZES).and_then(|sizes| sizes.as_ints()).filter(|sizes| sizes.len() == MAX_SIZES.len());
            let (Some(kernel), Some(sizes)) = (kernel, &sizes) else {
                return Err(call.error(format!("'{SIZES}' is only for the calls that ropt makes of launches")));
            };
            let is_simulated = func::lookup(root.root(), &callee).is_some_and(|callee| !callee.blocks().is_empty());
            let types = call.operands().iter().map(|value| value.ty()).collect_vec();
            text += &packing(number, kernel, sizes, &types, is_simulated);
            runtimes.push(if is_simulated { SIMULATOR } else { DRIVER });
            call.set_attr("callee", Attr::Symbol(format!("ropt.launch{number}")));
            call.remove_attr(SIZES);
        }
        for runtime in runtimes.into_iter().unique() {
            text += &format!("llvm.func @{runtime}(!llvm.ptr, !llvm.ptr, !llvm.ptr)\n");
        }
        if text.is_empty() { Ok(()) } else { add_symbols(root.root(), &text) }
    }
}

/// `ropt.launchN` puts each argument into 8 bytes, and passes them on with a `struct launch` of `runtime/launch.h`.
/// The simulator also gets a function that unpacks them and runs one thread.
fn packing(number: usize, kernel: &str, sizes: &[i64], types: &[Type], is_simulated: bool) -> String {
    let (name, count, list) = (format!("ropt.launch{number}"), types.len(), types.iter().join(", "));
    let slot = |n: usize| format!("%at{n} = llvm.getelementptr %slots[{n}] : (!llvm.ptr) -> !llvm.ptr, i64");
    let each = |line: &dyn Fn(usize, &Type) -> String, separator: &str| {
        types.iter().enumerate().map(|(n, ty)| line(n, ty)).join(separator)
    };
    let parameters = each(&|n, ty| format!("%a{n}: {ty}"), ", ");
    let stores = each(&|n, ty| format!("{}\nllvm.store %a{n}, %at{n} : {ty}, !llvm.ptr", slot(n)), "\n");
    let (runtime, thread, function) = if is_simulated {
        let loads = each(&|n, ty| format!("{}\n%a{n} = llvm.load %at{n} : !llvm.ptr -> {ty}", slot(n)), "\n");
        let function = format!(
            "llvm.func @{name}.thread(%slots: !llvm.ptr) {{
               {loads}
               llvm.call @{PREFIX}{kernel}({}) : ({list}) -> ()
               llvm.return
             }}
             llvm.func @{PREFIX}{kernel}({list})",
            each(&|n, _| format!("%a{n}"), ", ")
        );
        (SIMULATOR, format!("llvm.mlir.addressof @{name}.thread"), function)
    } else {
        (DRIVER, "llvm.mlir.zero".into(), String::new())
    };
    let words =
        [number as i64, count as i64].iter().chain(sizes).flat_map(|&word| (word as u32).to_le_bytes()).collect_vec();
    let record = words.into_iter().chain(kernel.bytes()).chain([0]).map(|byte| format!("\\{byte:02X}")).join("");
    format!(
        "{function}
         llvm.mlir.global private constant @{name}.record(\"{record}\") {{alignment = 4 : i64}}
         llvm.func @{name}({parameters}) {{
           %count = llvm.mlir.constant({count} : i32) : i32
           %slots = llvm.alloca %count x i64 : (i32) -> !llvm.ptr
           {stores}
           %record = llvm.mlir.addressof @{name}.record : !llvm.ptr
           %thread = {thread} : !llvm.ptr
           llvm.call @{runtime}(%record, %slots, %thread) : (!llvm.ptr, !llvm.ptr, !llvm.ptr) -> ()
           llvm.return
         }}\n"
    )
}
