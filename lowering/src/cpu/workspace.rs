//! Provides the workspace of a call: on the stack if it is small, and otherwise on the heap.
//!
//! The last call's heap block is kept in the global `ropt.spare`, so the next call allocates nothing and touches no new
//! page. A call takes the block out of that global while it runs, so concurrent calls each get their own. The first
//! cache line of a block holds its size.

use ropt_dialects::llvm::{self, Ordering, Predicate, Symbols};
use ropt_dialects::{memref, status};
use ropt_ir::{Builder, Scalar, Value};
use ropt_passes::Stage;

use super::threads;
use crate::interface::{Call, Program};

/// A workspace up to this size goes on the stack.
const MAX_STACK_BYTES: i64 = 16 << 10;
const HEADER_BYTES: i64 = memref::ALIGNMENT;
const SPARE: &str = "ropt.spare";
const DESTRUCTOR: &str = "ropt.unload";

/// The workspace that one call holds.
pub(super) struct Allocation<'m> {
    pub address: Value<'m>,
    heap_block: Option<Value<'m>>,
}

impl<'m> Allocation<'m> {
    /// Builds code that gets a workspace or returns [`status::NO_RESOURCES`]. Also returns the place to go on building.
    pub fn acquire(program: &Program<'m>, call: Call<'_, 'm>, b: Builder<'m>) -> (Builder<'m>, Self) {
        let (symbols, workspace) = (&program.symbols, program.workspace);
        let most = workspace.shared + workspace.per_worker * workspace.max_workers;
        if most <= MAX_STACK_BYTES && !program.has_variable_workspace() {
            let address = llvm::stack_slot(b, llvm::array(most, Scalar::I8), memref::ALIGNMENT);
            return (b, Self { address, heap_block: None });
        }
        let (b, block) = take_or_allocate(symbols, b, block_size(program, call, b), workspace.is_open);
        let address = llvm::element_address(b, block, Scalar::I8, HEADER_BYTES as usize);
        (b, Self { address, heap_block: Some(block) })
    }

    /// Builds code that keeps the workspace for the next call, and a destructor that frees it.
    pub fn release(self, symbols: &Symbols<'m>, call: Call<'_, 'm>, b: Builder<'m>) {
        let Some(mut block) = self.heap_block else { return };
        // Binding may touch far more of it than the calls will.
        if let Some(is_call) = call.runs(b, Stage::Call) {
            symbols.call_external(b, "free", &[llvm::select(b, is_call, llvm::null(b), block)], None);
            block = llvm::select(b, is_call, block, llvm::null(b));
        }
        replace_spare(symbols, b, block);
        let (b, _) = symbols.function(DESTRUCTOR, &[], None);
        replace_spare(symbols, b, llvm::null(b));
        llvm::return_values(b, &[]);
        symbols.run_on_unload(DESTRUCTOR);
    }
}

/// The bytes of a heap block. It has room only for as many workers as there are threads.
fn block_size<'m>(program: &Program<'m>, call: Call<'_, 'm>, b: Builder<'m>) -> Value<'m> {
    let (symbols, workspace) = (&program.symbols, program.workspace);
    let mut workers = llvm::i64(b, workspace.max_workers);
    if let Some(function) = threads::thread_count(b.block().parent().root()) {
        let threads = symbols.call_external(b, function, &[], Some(Scalar::I32.into())).result();
        workers = llvm::signed_min(b, llvm::sign_extend(b, threads, Scalar::I64), workers);
    }
    let [shared, per_worker] = match program.has_variable_workspace() {
        true => call.workspace_bytes(b).map(Some),
        false => [None, None],
    };
    let private = llvm::multiply(b, workers, per_worker.unwrap_or_else(|| llvm::i64(b, workspace.per_worker)));
    let fixed = llvm::i64(b, HEADER_BYTES + if shared.is_some() { 0 } else { workspace.shared });
    llvm::add(b, shared.map_or(fixed, |shared| llvm::add(b, fixed, shared)), private)
}

/// A block of at least `size` bytes: the spare one if that is large enough, and otherwise a new one. If the
/// size `may_grow`, a new block has a quarter to spare, so that a sequence that grows by steps seldom needs another.
fn take_or_allocate<'m>(
    symbols: &Symbols<'m>,
    b: Builder<'m>,
    mut size: Value<'m>,
    may_grow: bool,
) -> (Builder<'m>, Value<'m>) {
    let (spare_slot, null) = (symbols.variable(SPARE, llvm::pointer(), 8).address(b), llvm::null(b));
    let spare = llvm::atomic_exchange(b, spare_slot, null, Ordering::AcquireRelease);
    let [measure, reuse, allocate] = [(); 3].map(|()| llvm::new_block(b, &[]));
    llvm::branch_if(b, llvm::compare(b, Predicate::Equal, spare, null), allocate, measure);

    let spare_size = llvm::load(measure, Scalar::I64, spare);
    llvm::branch_if(measure, llvm::compare(measure, Predicate::UnsignedLess, spare_size, size), allocate, reuse);

    let b = allocate;
    if may_grow {
        let quarter = b.op("llvm.lshr").operands(&[size, llvm::i64(b, 2)]).value(Scalar::I64);
        size = llvm::add(b, size, llvm::and(b, quarter, llvm::i64(b, -memref::ALIGNMENT)));
    }
    symbols.call_external(b, "free", &[spare], None);
    let arguments = [llvm::i64(b, memref::ALIGNMENT), size];
    let new = symbols.call_external(b, "aligned_alloc", &arguments, Some(llvm::pointer())).result();
    let b = llvm::return_unless(b, llvm::compare(b, Predicate::NotEqual, new, null), status::NO_RESOURCES);
    llvm::store(b, size, new);

    let done = llvm::new_block(b, &[llvm::pointer()]);
    llvm::branch(reuse, done, &[spare]);
    llvm::branch(b, done, &[new]);
    (done, done.block().arguments()[0])
}

/// Makes `block` the spare one, and frees any that another call has left there.
fn replace_spare<'m>(symbols: &Symbols<'m>, b: Builder<'m>, block: Value<'m>) {
    let previous = llvm::atomic_exchange(b, llvm::address_of(b, SPARE), block, Ordering::AcquireRelease);
    symbols.call_external(b, "free", &[previous], None);
}
