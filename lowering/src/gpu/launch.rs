//! Lowers kernel launches to calls of the driver or the simulator.
//!
//! A launch first becomes a call of a function with the kernel's arguments. Once those are plain pointers and numbers,
//! the call packs them into an array, which the driver and the simulator both take.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use ropt_dialects::func;
use ropt_dialects::gpu::Launch;
use ropt_dialects::llvm::{self, Symbols};
use ropt_ir::{Attr, Builder, Configurable, Number, Op, Pass, Result, Scalar, Type, Value};

use super::simulate::SIMULATOR;
use crate::Machine;
use crate::interface::is_identifier;

/// Marks a call that stands for a launch, and holds its [sizes](Launch::sizes).
const SIZES: &str = "ropt.launch";
/// On such a call, the position of the argument that is the number of blocks, if that is not constant.
const BLOCKS_ARGUMENT: &str = "ropt.blocks_argument";
const PREFIX: &str = "ropt.device.";
const DRIVER: &str = "ropt_gpu_launch";

/// What both CUDA and HIP allow. HIP also limits the threads along each dimension of the grid to 32 bits.
const MAX_SIZES: [i64; 6] = [i32::MAX as i64, 65535, 65535, 1024, 1024, 64];
const MAX_THREADS: i64 = 1024;
const MAX_ARGUMENTS: usize = 512;
/// The words of a `struct launch` before its sizes.
const FIRST_SIZE: usize = 2;

/// The name of the host function that stands for a kernel.
pub(super) fn stand_in(kernel: Op) -> String {
    format!("{PREFIX}{}", func::name(kernel))
}

/// Replaces a launch by a call of its kernel's stand-in.
pub(super) fn call<'m>(op: Op<'m>, launch: &Launch<'m>) {
    let call = Builder::before(op).op("func.call").operands(&launch.arguments).attr(SIZES, &launch.sizes[..]);
    let call = call.attr("callee", Attr::Symbol(stand_in(launch.kernel))).attr("no_inline", Attr::Unit).build();
    launch.blocks_argument.into_iter().for_each(|position| call.set_attr(BLOCKS_ARGUMENT, position as i64));
    op.erase();
}

/// The launches under `root`. It is an error if one exceeds a GPU's limits.
pub(super) fn checked_launches(root: Op<'_>) -> Result<Vec<(Op<'_>, Launch<'_>)>> {
    Launch::all(root).into_iter().map(|(op, launch)| Ok((op, checked(op, launch)?))).collect()
}

fn checked<'m>(op: Op, launch: Option<Launch<'m>>) -> Result<Launch<'m>> {
    let launch =
        launch.ok_or_else(|| op.error("a launch needs a gpu.func, constant sizes, and no tokens or clusters"))?;
    let Launch { sizes, arguments, kernel, blocks_argument, .. } = &launch;
    let fits =
        sizes.iter().zip(MAX_SIZES).skip(blocks_argument.iter().len()).all(|(size, most)| (1..=most).contains(size))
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
        let mut declared: HashSet<String> = func::symbol_table(root.root()).into_keys().collect();
        for (op, launch) in checked_launches(root)? {
            if declared.insert(stand_in(launch.kernel)) {
                let ty = Type::Function(launch.arguments.iter().map(|argument| argument.ty()).collect(), Vec::new());
                func::declare_new(Builder::at_end(root.root().body()), &stand_in(launch.kernel), ty);
            }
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
        let (symbols, mut numbers) = (Symbols::of(root.root()), HashMap::new());
        for call in root.find("llvm.call").into_iter().filter(|call| call.attr(SIZES).is_some()) {
            let callee = llvm::callee(call);
            let kernel = callee.strip_prefix(PREFIX).filter(|name| is_identifier(name));
            let sizes =
                call.attr(SIZES).and_then(|sizes| sizes.as_ints()).filter(|sizes| sizes.len() == MAX_SIZES.len());
            let (Some(kernel), Some(sizes)) = (kernel, sizes) else {
                return Err(call.error(format!("'{SIZES}' is only for the calls that ropt makes of launches")));
            };
            let (next, types) = (numbers.len(), call.operands().into_iter().map(Value::ty).collect_vec());
            let blocks = call.attr(BLOCKS_ARGUMENT).and_then(|position| usize::try_from(position.as_int()?).ok());
            if blocks.is_some_and(|position| types.get(position) != Some(&Scalar::I64.into())) {
                return Err(call.error(format!("'{BLOCKS_ARGUMENT}' must be the position of an i64")));
            }
            let number = *numbers.entry((kernel.to_owned(), sizes, blocks)).or_insert_with_key(|(kernel, sizes, _)| {
                add_launcher(&symbols, next, kernel, sizes, blocks, &types);
                next
            });
            call.remove_attr(BLOCKS_ARGUMENT);
            call.set_attr("callee", Attr::Symbol(launcher_name(number)));
            call.remove_attr(SIZES);
        }
        Ok(())
    }
}

fn launcher_name(number: usize) -> String {
    format!("ropt.launch{number}")
}

/// Defines the function for all launches of one kernel with these sizes. It stores each argument in a slot of 8 bytes,
/// and passes the slots on with a `struct launch` of `runtime/launch.h`. If the argument at position `blocks` is the
/// number of blocks, that goes into a copy of the struct.
fn add_launcher(symbols: &Symbols, number: usize, kernel: &str, sizes: &[i64], blocks: Option<usize>, types: &[Type]) {
    let (name, callee) = (launcher_name(number), format!("{PREFIX}{kernel}"));
    let words = [number as i64, types.len() as i64].into_iter().chain(sizes.iter().copied());
    let bytes = words.flat_map(|word| (word as u32).to_le_bytes()).chain(kernel.bytes()).chain([0]);
    let bytes = bytes.map(|byte| Number::from_bits(Scalar::I8, byte.into())).collect_vec();
    let record = symbols.constant_array(&format!("{name}.record"), Scalar::I8, &bytes, 4);

    let (b, arguments) = symbols.function(&name, types, None);
    let slots = llvm::stack_slot(b, llvm::array(types.len() as i64, Scalar::I64), 8);
    for (position, argument) in arguments.iter().copied().enumerate() {
        llvm::store(b, argument, llvm::element_address(b, slots, Scalar::I64, position));
    }
    let (runtime, thread) = if symbols.get(&callee).is_some_and(|callee| !callee.blocks().is_empty()) {
        let thread = format!("{name}.thread");
        add_simulated_thread(symbols, &thread, &callee, types);
        (SIMULATOR, llvm::address_of(b, &thread))
    } else {
        (DRIVER, llvm::null(b))
    };
    let mut record = record.address(b);
    if let Some(position) = blocks {
        let ty = llvm::array(bytes.len() as i64, Scalar::I8);
        let (original, blocks) =
            (llvm::load(b, ty.clone(), record), llvm::truncate(b, arguments[position], Scalar::I32));
        record = llvm::stack_slot(b, ty, 4);
        llvm::store(b, original, record);
        llvm::store(b, blocks, llvm::element_address(b, record, Scalar::I32, FIRST_SIZE));
    }
    symbols.call_external(b, runtime, &[record, slots, thread], None);
    llvm::return_values(b, &[]);
}

/// Defines the function that the simulator runs for each thread. It loads the arguments from their slots.
fn add_simulated_thread(symbols: &Symbols, name: &str, callee: &str, types: &[Type]) {
    let (b, slots) = symbols.function(name, &[llvm::pointer()], None);
    let load = |(position, ty): (usize, &Type)| {
        llvm::load(b, ty.clone(), llvm::element_address(b, slots[0], Scalar::I64, position))
    };
    llvm::call(b, callee, &types.iter().enumerate().map(load).collect_vec(), None);
    llvm::return_values(b, &[]);
}
