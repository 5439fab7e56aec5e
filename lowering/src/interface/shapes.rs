//! The C functions that check a call's shapes: `SYMBOL_shapes` and `SYMBOL_shapes_error`.
//!
//! The arithmetic is in the program's [size function](SIZE_FUNCTION). What is added here only follows pointers.

use itertools::Itertools;
use ropt_dialects::llvm::{self, Predicate};
use ropt_dialects::status::BAD_SIZES;
use ropt_ir::{Attr, Builder, Number, Result, Scalar, Size, Value};
use ropt_passes::{ArrayType, SIZE_FUNCTION, SizeTable};

use super::Program;

const GATHER: &str = "ropt.gather_sizes";
/// `(input_shapes, table) -> message`. It fills the table and returns null if the shapes are good.
const CHECK: &str = "ropt.check_shapes";

/// The values that one call's shapes give, on the stack.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a, 'm> {
    layout: &'a SizeTable,
    pub address: Value<'m>,
}

impl<'a, 'm> Table<'a, 'm> {
    pub(super) fn new(b: Builder<'m>, layout: &'a SizeTable) -> Self {
        Self::at(llvm::stack_slot(b, llvm::array(layout.length() as i64, Scalar::I64), 8), layout)
    }

    pub(super) fn at(address: Value<'m>, layout: &'a SizeTable) -> Self {
        Self { layout, address }
    }

    /// Fills the table. Returns why the shapes are refused, or null.
    pub(super) fn fill(self, b: Builder<'m>, shapes: Value<'m>) -> Value<'m> {
        llvm::call(b, CHECK, &[shapes, self.address], Some(llvm::pointer())).result()
    }

    /// Fills the table for binding. That has only static buffers, but those of the workers lie after the open ones, so
    /// the workspace must have room for the open ones at their least sizes.
    pub(super) fn fill_with_least(self, program: &Program<'m>, b: Builder<'m>) {
        let zeros = llvm::array(self.layout.dimensions.len().max(1) as i64, Scalar::I64);
        let zeros = program.symbols.variable("ropt.no_dimensions", zeros, 8).address(b);
        llvm::call(b, SIZE_FUNCTION, &[zeros, self.address], Some(Scalar::I64.into()));
        if program.workspace.per_worker == 0 {
            for position in [SizeTable::SHARED, SizeTable::PER_WORKER] {
                llvm::store(b, llvm::i64(b, 0), self.place(b, position));
            }
        }
    }

    fn place(self, b: Builder<'m>, position: usize) -> Value<'m> {
        llvm::element_address(b, self.address, Scalar::I64, position)
    }

    pub(super) fn entry(self, b: Builder<'m>, position: usize) -> Value<'m> {
        llvm::load(b, Scalar::I64, self.place(b, position))
    }

    fn position(self, size: Size) -> usize {
        self.layout.position(size).expect("the table has all of the interface's open sizes")
    }

    /// A symbol, a dimension of an output, or the bytes of an array.
    pub(super) fn size(self, b: Builder<'m>, size: Size) -> Value<'m> {
        size.constant().map_or_else(|| self.entry(b, self.position(size)), |number| llvm::i64(b, number))
    }
}

/// Defines the functions. `max_bytes` limits each array and the workspace, on a target with short addresses.
pub(super) fn add_functions(program: &Program, layout: &SizeTable, max_bytes: Option<i64>) -> Result<()> {
    let (Program { symbols, symbol, interface, .. }, pointer) = (program, llvm::pointer);
    add_check(program, layout, max_bytes)?;

    let (b, shapes) = symbols.function(&format!("{symbol}_shapes_error"), &[pointer()], Some(pointer()));
    llvm::return_values(b, &[Table::new(b, layout).fill(b, shapes[0])]);

    let (b, lists) = symbols.function(&format!("{symbol}_shapes"), &[pointer(), pointer()], Some(Scalar::I32.into()));
    let table = Table::new(b, layout);
    let b = llvm::return_unless(b, super::is_null(b, table.fill(b, lists[0])), BAD_SIZES);
    for (position, array) in interface.arrays()[interface.inputs.len()..].iter().enumerate() {
        let shape = llvm::load(b, pointer(), llvm::element_address(b, lists[1], pointer(), position));
        for (dim, &size) in array.shape.iter().enumerate() {
            llvm::store(b, table.size(b, Size(size)), llvm::element_address(b, shape, Scalar::I64, dim));
        }
    }
    llvm::return_values(b, &[llvm::i32(b, 0)]);
    Ok(())
}

fn add_check(program: &Program, layout: &SizeTable, max_bytes: Option<i64>) -> Result<()> {
    let (Program { symbols, interface, .. }, arrays) = (program, program.interface.arrays());
    let inputs = &arrays[..interface.inputs.len()];
    let (b, given) = symbols.function(CHECK, &[llvm::pointer(), llvm::pointer()], Some(llvm::pointer()));
    b.block().parent().set_attr("no_inline", Attr::Unit);
    Builder::before(b.block().parent()).parse(include_str!("gather.mlir"))?;

    let (entries, table) = (gather_entries(inputs, layout), Table::at(given[1], layout));
    let list = symbols.constant_array("ropt.dimensions", Scalar::I64, &entries, 8).address(b);
    let open = llvm::stack_slot(b, llvm::array(layout.dimensions.len() as i64, Scalar::I64), 8);
    let count = llvm::i32(b, entries.len() as i32 / 3);
    let wrong_input = llvm::call(b, GATHER, &[given[0], list, count, open], Some(Scalar::I64.into())).result();
    let (refuse, zero) = (llvm::new_block(b, &[Scalar::I64.into()]), llvm::i64(b, 0));
    let refuse_if = |b, fails, number| {
        let [exit, rest] = [(); 2].map(|()| llvm::new_block(b, &[]));
        llvm::branch_if(b, fails, exit, rest);
        llvm::branch(exit, refuse, &[number]);
        rest
    };

    let wrong_shape = |(input, array)| format!("{} must have the shape of {array}", interface.argument(input));
    let mut messages = inputs.iter().enumerate().map(wrong_shape).collect_vec();
    let b = refuse_if(b, llvm::compare(b, Predicate::NotEqual, wrong_input, zero), wrong_input);
    let broken = llvm::call(b, SIZE_FUNCTION, &[open, table.address], Some(Scalar::I64.into())).result();
    let number = llvm::add(b, broken, llvm::i64(b, messages.len() as i64));
    let mut b = refuse_if(b, llvm::compare(b, Predicate::NotEqual, broken, zero), number);
    messages.extend(layout.messages.iter().cloned());
    if let Some(most) = max_bytes {
        let name = |position: usize| match position.checked_sub(inputs.len()) {
            Some(output) => format!("result {output}"),
            None => interface.argument(position),
        };
        let open = arrays.iter().map(ArrayType::bytes).enumerate().filter(|(_, bytes)| bytes.is_open());
        let mut buffers = open.unique_by(|(_, it)| *it).map(|(at, it)| (name(at), table.size(b, it))).collect_vec();
        buffers.push(("the workspace".into(), program.all_workspace_bytes(b, Some(table), None)));
        for (name, bytes) in buffers {
            messages.push(format!("{name} takes more than {most} bytes, which is all that an offset reaches"));
            let is_too_large = llvm::compare(b, Predicate::UnsignedLess, llvm::i64(b, most), bytes);
            b = refuse_if(b, is_too_large, llvm::i64(b, messages.len() as i64));
        }
    }
    llvm::return_values(b, &[llvm::null(b)]);
    llvm::return_values(refuse, &[message(program, refuse, &messages, refuse.block().arguments()[0])]);
    Ok(())
}

/// The entries that `gather.mlir` describes.
fn gather_entries(inputs: &[ArrayType], layout: &SizeTable) -> Vec<Number> {
    let entries = inputs.iter().enumerate().flat_map(|(input, array)| {
        array.shape.iter().enumerate().flat_map(move |(dim, &size)| {
            let position = layout.dimensions.iter().position(|&open| open == (input, dim));
            [input as i64, dim as i64, position.map_or(size, |position| !(position as i64))]
        })
    });
    entries.map(|number| Number::int(Scalar::I64, number)).collect()
}

/// The address of a message, by its number from 1.
fn message<'m>(program: &Program<'m>, b: Builder<'m>, messages: &[String], number: Value<'m>) -> Value<'m> {
    let (mut text, mut starts) = (Vec::new(), vec![Number::int(Scalar::I32, 0)]);
    for message in messages {
        starts.push(Number::int(Scalar::I32, text.len() as i64));
        let bytes = message.bytes().filter(|&byte| byte != 0).chain([0]);
        text.extend(bytes.map(|byte| Number::from_bits(Scalar::I8, byte.into())));
    }
    let starts = program.symbols.constant_array("ropt.message_starts", Scalar::I32, &starts, 4).address(b);
    let start = llvm::load(b, Scalar::I32, llvm::indexed_address(b, starts, Scalar::I32, number));
    llvm::byte_address(b, program.symbols.constant_array("ropt.messages", Scalar::I8, &text, 1).address(b), start)
}
