//! The entry points, and the call of the program's function.
//!
//! A program with open sizes, weights or state has several entry points. Each is one call of `ropt.run`, which takes all
//! that any of them does, and which the target completes. A program without any has only `SYMBOL`, in its place.

use itertools::{Itertools, izip};
use ropt_dialects::llvm::{self, Predicate};
use ropt_dialects::status::BAD_SIZES;
use ropt_ir::{Attr, Builder, Scalar, Size, Type, Value};
use ropt_passes::{ENTRY, SizeTable, Stage};

use super::handle::{OWN_HANDLE, bound_bytes, bound_offsets};
use super::shapes::Table;
use super::{Program, is_null};

/// `(weights, inputs, outputs, input_shapes, stages, ...) -> status`
pub(crate) const RUN: &str = "ropt.run";

/// A further form of each entry point, such as that on device memory. It has one more parameter, which is a pointer.
pub(crate) type Form = &'static str;

/// What one call was given.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a, 'm> {
    program: &'a Program<'m>,
    pub inputs: Value<'m>,
    pub outputs: Value<'m>,
    table: Option<Table<'a, 'm>>,
    /// For a program with weights: the handle or null, and the [stages](Stage) to run.
    weights: Option<[Value<'m>; 2]>,
}

impl<'m> Program<'m> {
    /// Whether the program has no open sizes, weights or state.
    pub fn is_plain(&self) -> bool {
        self.table.is_none() && !self.interface.has_handle() && self.interface.aliases.is_empty()
    }

    /// Whether calls may differ in the size of their workspace.
    pub fn has_variable_workspace(&self) -> bool {
        self.workspace.is_open || !self.interface.bound.is_empty()
    }

    /// Defines the entry points, and starts the function that does their work. If there are `forms`, that function ends
    /// in two more parameters: the form's pointer, and its number from 1. `report` takes the reason for bad sizes.
    pub fn start(&self, forms: &[Form], report: Option<&str>) -> (Builder<'m>, Call<'_, 'm>) {
        let status = || Some(Type::from(Scalar::I32));
        if self.is_plain() {
            let (b, given) = self.symbols.function(&self.symbol, &pointers(2), status());
            return (b, Call { program: self, inputs: given[0], outputs: given[1], table: None, weights: None });
        }
        for (number, form) in [""].iter().chain(forms).enumerate() {
            let all_shapes = if self.table.is_some() { ("_sized", 1..4) } else { ("", 1..3) };
            for (suffix, taken) in [all_shapes, ("_call", 0..4)] {
                let name = format!("{}{suffix}{form}", self.symbol);
                let (b, given) = self.symbols.function(&name, &pointers(taken.len() + number.min(1)), status());
                let mut arguments = vec![llvm::null(b); 4];
                izip!(taken, &given).for_each(|(position, &value)| arguments[position] = value);
                if self.has_own_handle() {
                    arguments[0] = llvm::call(b, OWN_HANDLE, &[], Some(llvm::pointer())).result();
                }
                let [call, both] =
                    [Stage::Call as i32, Stage::Bind as i32 | Stage::Call as i32].map(|it| llvm::i32(b, it));
                arguments.push(llvm::select(b, is_null(b, arguments[0]), both, call));
                if !forms.is_empty() {
                    let pointer = given.last().copied().filter(|_| number > 0).unwrap_or_else(|| llvm::null(b));
                    arguments.extend([pointer, llvm::i32(b, number as i32)]);
                }
                llvm::return_values(b, &llvm::call(b, RUN, &arguments, status()).results());
            }
        }
        let more = if forms.is_empty() { Vec::new() } else { vec![llvm::pointer(), Scalar::I32.into()] };
        let (mut b, given) =
            self.symbols.function(RUN, &[pointers(4), vec![Scalar::I32.into()], more].concat(), status());
        b.block().parent().set_attr("no_inline", Attr::Unit);
        let table = self.table.as_ref().map(|layout| Table::new(b, layout));
        let weights = self.interface.has_handle().then(|| [given[0], given[4]]);
        let call = Call { program: self, inputs: given[1], outputs: given[2], table, weights };
        if let Some(table) = table {
            b = call.check_shapes(b, table, given[3], report);
        }
        (b, call)
    }

    /// Defines `SYMBOL_workspace_bytes(weights, input_shapes)`, which returns -1 for bad sizes.
    pub fn add_workspace_query(&self) {
        let name = format!("{}_workspace_bytes", self.symbol);
        let (b, given) = self.symbols.function(&name, &pointers(2), Some(Scalar::I64.into()));
        let table = self.table.as_ref().map(|layout| Table::new(b, layout));
        let refusal = table.map_or_else(|| llvm::null(b), |table| table.fill(b, given[1]));
        let bytes = self.all_workspace_bytes(b, table, Some(given[0]));
        llvm::return_values(b, &[llvm::select(b, is_null(b, refusal), bytes, llvm::i64(b, -1))]);
    }

    /// The bytes that all workers share, and those of each.
    fn workspace_bytes(
        &self,
        b: Builder<'m>,
        table: Option<Table<'_, 'm>>,
        handle: Option<Value<'m>>,
    ) -> [Value<'m>; 2] {
        let parts = [(self.workspace.shared, SizeTable::SHARED), (self.workspace.per_worker, SizeTable::PER_WORKER)];
        let [shared, per_worker] = parts.map(|(fixed, position)| {
            let open = table.map(|table| table.entry(b, position));
            open.into_iter().fold(llvm::i64(b, fixed), |fixed, open| llvm::add(b, fixed, open))
        });
        [
            handle.into_iter().fold(shared, |shared, handle| llvm::add(b, shared, self.unbound_bytes(b, handle))),
            per_worker,
        ]
    }

    /// The bytes for the most workers.
    pub(super) fn all_workspace_bytes(
        &self,
        b: Builder<'m>,
        table: Option<Table<'_, 'm>>,
        handle: Option<Value<'m>>,
    ) -> Value<'m> {
        let [shared, per_worker] = self.workspace_bytes(b, table, handle);
        llvm::add(b, shared, llvm::multiply(b, per_worker, llvm::i64(b, self.workspace.max_workers)))
    }

    /// What the bound arrays take of the workspace.
    fn unbound_bytes(&self, b: Builder<'m>, handle: Value<'m>) -> Value<'m> {
        llvm::select(b, is_null(b, handle), llvm::i64(b, bound_bytes(&self.interface)), llvm::i64(b, 0))
    }

    /// The call whose arrays are now these, and whose other arguments [`Call::save`] has stored.
    pub fn resume(&self, b: Builder<'m>, [inputs, outputs]: [Value<'m>; 2], saved: Option<Value<'m>>) -> Call<'_, 'm> {
        let load = |position: usize, ty: Type| {
            llvm::load(b, ty, llvm::element_address(b, saved.expect("the call is not plain"), Scalar::I64, position))
        };
        let table = self.table.as_ref().map(|layout| Table::at(load(0, llvm::pointer()), layout));
        let weights = self.interface.has_handle().then(|| [load(1, llvm::pointer()), load(2, Scalar::I32.into())]);
        Call { program: self, inputs, outputs, table, weights }
    }
}

pub(super) fn pointers(count: usize) -> Vec<Type> {
    vec![llvm::pointer(); count]
}

impl<'m> Call<'_, 'm> {
    /// Fills the table, or returns [`BAD_SIZES`]. Binding has no shapes.
    fn check_shapes(
        self,
        mut b: Builder<'m>,
        table: Table<'_, 'm>,
        shapes: Value<'m>,
        report: Option<&str>,
    ) -> Builder<'m> {
        let [refuse, done] = [(); 2].map(|()| llvm::new_block(b, &[]));
        if let Some(is_call) = self.runs(b, Stage::Call) {
            let [check, skip] = [(); 2].map(|()| llvm::new_block(b, &[]));
            llvm::branch_if(b, is_call, check, skip);
            table.fill_with_least(self.program, skip);
            llvm::branch(skip, done, &[]);
            b = check;
        }
        let refusal = table.fill(b, shapes);
        llvm::branch_if(b, is_null(b, refusal), done, refuse);
        report
            .into_iter()
            .for_each(|function| _ = self.program.symbols.call_external(refuse, function, &[refusal], None));
        llvm::return_values(refuse, &[llvm::i32(refuse, BAD_SIZES)]);
        done
    }

    /// Whether the call runs a stage. `None` for a program without weights.
    pub fn runs(self, b: Builder<'m>, stage: Stage) -> Option<Value<'m>> {
        let bit = llvm::and(b, self.weights?[1], llvm::i32(b, stage as i32));
        Some(llvm::compare(b, Predicate::NotEqual, bit, llvm::i32(b, 0)))
    }

    /// `value` if the call touches the array at this position among the inputs and outputs, and otherwise 0.
    pub fn if_used(self, b: Builder<'m>, position: usize, value: Value<'m>) -> Value<'m> {
        let stage = if self.program.interface.weights.contains(&position) { Stage::Bind } else { Stage::Call };
        let zero = || llvm::constant(b, ropt_ir::Number::int(value.element(), 0));
        self.runs(b, stage).map_or(value, |is_used| llvm::select(b, is_used, value, zero()))
    }

    pub fn handle(self) -> Option<Value<'m>> {
        self.weights.map(|[handle, _]| handle)
    }

    /// The bytes of each input, and then of each output.
    pub fn array_bytes(self, b: Builder<'m>) -> Vec<Value<'m>> {
        let size = |bytes: i64| self.table.map_or_else(|| llvm::i64(b, bytes), |table| table.size(b, Size(bytes)));
        self.program.interface.bytes().map(size).collect()
    }

    /// The bytes of the workspace that all workers share, and those of each.
    pub fn workspace_bytes(self, b: Builder<'m>) -> [Value<'m>; 2] {
        self.program.workspace_bytes(b, self.table, self.handle())
    }

    /// The bytes of the workspace for the most workers.
    pub fn all_workspace_bytes(self, b: Builder<'m>) -> Value<'m> {
        self.program.all_workspace_bytes(b, self.table, self.handle())
    }

    /// Stores all but the arrays for [`Program::resume`], and returns their address.
    pub fn save(self, b: Builder<'m>) -> Value<'m> {
        let saved = llvm::stack_slot(b, llvm::array(3, Scalar::I64), 8);
        let values = [self.table.map(|table| table.address), self.handle(), self.weights.map(|[_, stages]| stages)];
        for (position, value) in values.into_iter().enumerate() {
            value
                .into_iter()
                .for_each(|value| llvm::store(b, value, llvm::element_address(b, saved, Scalar::I64, position)));
        }
        saved
    }

    /// Loads the pointer to each input, and then to each output.
    pub fn arrays(self, b: Builder<'m>) -> Vec<Value<'m>> {
        let interface = &self.program.interface;
        let lists = [(self.inputs, interface.inputs.len()), (self.outputs, interface.outputs.len())];
        let places = lists.into_iter().flat_map(|(list, count)| (0..count).map(move |position| (list, position)));
        let load = |(list, position)| {
            llvm::load(b, llvm::pointer(), llvm::element_address(b, list, llvm::pointer(), position))
        };
        places.map(load).collect()
    }

    /// Calls the program's function on the [arrays](Call::arrays), and returns its status.
    pub fn run(self, b: Builder<'m>, arrays: &[Value<'m>], mut workspace: Value<'m>) -> Value<'m> {
        let (program, mut arguments) = (self.program, arrays.to_vec());
        if let Some([handle, stages]) = self.weights {
            let (base, mut offsets) =
                (llvm::select(b, is_null(b, handle), workspace, handle), bound_offsets(&program.interface.bound));
            offsets.pop();
            let bound =
                offsets.into_iter().map(|offset| llvm::byte_address(b, base, llvm::i64(b, offset))).collect_vec();
            let after_inputs = program.interface.inputs.len();
            arguments.splice(after_inputs..after_inputs, bound);
            arguments.push(llvm::sign_extend(b, stages, Scalar::I64));
            workspace = llvm::byte_address(b, workspace, program.unbound_bytes(b, handle));
        }
        if let Some(table) = self.table {
            arguments
                .extend(program.interface.symbols().into_iter().map(|symbol| table.size(b, symbol.clone().into())));
        }
        arguments.push(workspace);
        llvm::call(b, ENTRY, &arguments, Some(Scalar::I32.into())).result()
    }
}
