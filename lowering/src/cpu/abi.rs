//! The entry point on a processor with a C library. It checks the processor, provides the workspace, and calls the
//! program. All of that is one function, because each function costs LLVM about a millisecond.

use ropt_dialects::llvm::{self, Ordering, Predicate, Symbols};
use ropt_dialects::{memref, status};
use ropt_ir::{Attr, Builder, Configurable, Op, Options, Pass, Result, Scalar, Value};
use ropt_passes::SIZE_FUNCTION;

use super::threads::{self, SET_PARALLEL_FOR};
use super::workspace::Allocation;
use crate::interface::{DEFAULT_SYMBOL, Program, export};
use crate::{Machine, aarch64, gpu, x86};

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
        let machine = Machine::of(root)?;
        export(root, &self.symbol, None, |program| {
            let (symbols, (mut b, call)) = (&program.symbols, program.start(&[], None));
            if x86::needs_check(&machine) || aarch64::needs_check(&machine) {
                b = check_processor(symbols, b, &machine);
            }
            let (b, allocation) = Allocation::acquire(program, call, b);
            let mut status = call.run(b, &call.arrays(b), allocation.address);
            allocation.release(symbols, call, b);
            if symbols.contains(gpu::SIMULATOR) {
                // A kernel that the simulator stopped may leave data that fails a check, so its status takes priority.
                let simulated = symbols.call_external(b, gpu::STATUS, &[], Some(Scalar::I32.into())).result();
                status = llvm::select(b, llvm::truncate(b, simulated, Scalar::I1), simulated, status);
                gpu::add_error_function(symbols, &self.symbol);
            }
            llvm::return_values(b, &[status]);
            program.add_handle_functions(false, |b, bytes| allocate_weights(symbols, b, bytes), "free");
            if x86::needs_check(&machine) {
                use_baseline(program, b.block().parent());
            }
            if threads::uses_pool(root.root()) {
                add_parallel_for_setter(symbols, &self.symbol);
            }
        })
    }
}

/// The entry points run before anything is known of the processor, so they may use only baseline instructions.
fn use_baseline(program: &Program, entry: Op) {
    let first = program.symbols.get(SIZE_FUNCTION).or(program.symbols.get(&program.symbol)).unwrap_or(entry);
    let all = std::iter::successors(Some(first), |op| op.next().filter(|_| !program.is_plain()));
    for function in all.filter(|op| op.name() == "llvm.func" && !op.blocks().is_empty()) {
        function.set_attr("target_features", Attr::text(r#"#llvm.target_features<["+sse2"]>"#));
    }
}

/// Every call streams through all the weights, so large ones ask for huge pages.
fn allocate_weights<'m>(symbols: &Symbols<'m>, b: Builder<'m>, bytes: i64) -> Value<'m> {
    const HUGE_PAGE: i64 = 2 << 20;
    const MADV_HUGEPAGE: i32 = 14;
    let alignment = if bytes >= 2 * HUGE_PAGE { HUGE_PAGE } else { memref::ALIGNMENT };
    let [boundary, size] = [alignment, (bytes + alignment - 1) / alignment * alignment].map(|it| llvm::i64(b, it));
    let memory = symbols.call_external(b, "aligned_alloc", &[boundary, size], Some(llvm::pointer())).result();
    if alignment == HUGE_PAGE {
        let size = llvm::select(b, llvm::compare(b, Predicate::Equal, memory, llvm::null(b)), llvm::i64(b, 0), size);
        symbols.call_external(b, "madvise", &[memory, size, llvm::i32(b, MADV_HUGEPAGE)], Some(Scalar::I32.into()));
    }
    memory
}

/// Returns [`status::WRONG_PROCESSOR`] from the entry point if the check fails. A pass is remembered for later calls.
fn check_processor<'m>(symbols: &Symbols<'m>, b: Builder<'m>, machine: &Machine) -> Builder<'m> {
    let flag = symbols.variable("ropt.processor_fits", Scalar::I8.into(), 1).address(b);
    let has_passed = llvm::atomic_load(b, Scalar::I8, flag, Ordering::Monotonic);
    let [first_call, rest] = [(); 2].map(|()| llvm::new_block(b, &[]));
    llvm::branch_if(b, llvm::truncate(b, has_passed, Scalar::I1), rest, first_call);

    let (b, refuse) = (first_call, llvm::new_block(b, &[]));
    let passes =
        if machine.is_x86() { x86::check_processor(b, machine) } else { aarch64::check_processor(symbols, b, machine) };
    llvm::atomic_store(b, passes, flag, Ordering::Monotonic);
    llvm::branch_if(b, llvm::truncate(b, passes, Scalar::I1), rest, refuse);
    llvm::return_values(refuse, &[llvm::i32(refuse, status::WRONG_PROCESSOR)]);
    rest
}

fn add_parallel_for_setter(symbols: &Symbols, symbol: &str) {
    let types = [llvm::pointer(), llvm::pointer(), Scalar::I32.into()];
    let (b, arguments) = symbols.function(&format!("{symbol}_set_parallel_for"), &types, None);
    symbols.call_external(b, SET_PARALLEL_FOR, &arguments, None);
    llvm::return_values(b, &[]);
}
