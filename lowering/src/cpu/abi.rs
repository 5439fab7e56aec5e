//! The entry point on a processor with a C library. It checks the processor, provides the workspace, and calls the
//! program. All of that is one function, because each function costs LLVM about a millisecond.

use ropt_dialects::llvm::{self, Ordering, Symbols};
use ropt_dialects::status;
use ropt_ir::{Attr, Builder, Configurable, Op, Options, Pass, Result, Scalar};

use super::threads::{self, SET_PARALLEL_FOR};
use super::workspace::Allocation;
use crate::interface::{DEFAULT_SYMBOL, call_program, export, load_buffers, parameters};
use crate::x86::ProcessorCheck;
use crate::{Machine, gpu};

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
        let check = ProcessorCheck::of(&Machine::of(root)?);
        export(root, &self.symbol, |symbols, interface, workspace| {
            let (mut b, _) = symbols.function(&self.symbol, &parameters(&[]), Some(Scalar::I32.into()));
            if let Some(check) = &check {
                b = check_processor(symbols, b, check);
            }
            let (b, allocation) = Allocation::acquire(symbols, b, workspace);
            let mut status = call_program(b, &load_buffers(b, interface), allocation.address);
            allocation.release(symbols, b);
            if symbols.contains(gpu::SIMULATOR) {
                // A kernel that the simulator stopped may leave data that fails a check, so its status takes priority.
                let simulated = symbols.call_external(b, gpu::STATUS, &[], Some(Scalar::I32.into())).result();
                status = llvm::select(b, llvm::truncate(b, simulated, Scalar::I1), simulated, status);
                gpu::add_error_function(symbols, &self.symbol);
            }
            llvm::return_values(b, &[status]);
            if threads::uses_pool(root.root()) {
                add_parallel_for_setter(symbols, &self.symbol);
            }
        })
    }
}

/// Returns [`status::WRONG_PROCESSOR`] from the entry point if the check fails. A pass is remembered for later calls.
fn check_processor<'m>(symbols: &Symbols<'m>, b: Builder<'m>, check: &ProcessorCheck) -> Builder<'m> {
    // The entry point runs before anything is known of the processor, so it may use only baseline instructions.
    b.block().parent().set_attr("target_features", Attr::text(r#"#llvm.target_features<["+sse2"]>"#));
    let flag = symbols.variable("ropt.processor_fits", Scalar::I8.into(), 1).address(b);
    let has_passed = llvm::atomic_load(b, Scalar::I8, flag, Ordering::Monotonic);
    let [first_call, rest] = [(); 2].map(|()| llvm::new_block(b, &[]));
    llvm::branch_if(b, llvm::truncate(b, has_passed, Scalar::I1), rest, first_call);

    let (b, refuse) = (first_call, llvm::new_block(b, &[]));
    let passes = check.build(b);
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
