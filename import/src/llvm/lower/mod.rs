//! Lowers a function to `scf` loops on flat buffers, or to a `gpu` kernel and its launch. Either way, the caller sees a
//! function on tensors.

mod access;
mod built_ins;
mod calls;
mod control;
mod flow;
mod instruction;
mod kernel;
mod lockstep;

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::{arith, func, linalg, memref};
use ropt_ir::{Block, Builder, Dense, Error, Location, Number, Op, Result, Type, Value, erase_dead_ops};

use super::arguments::Flow;
use super::convention::Driver;
use super::memory::{Buffer, Home, Memory, allocation};
use super::program::{Function, Kind};
use crate::signature::annotate;

/// All that is known of the function that is imported.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub name: &'a str,
    pub function: &'a Function,
    pub driver: &'a Driver,
    pub memory: &'a Memory,
    /// Where a function of this name is called.
    pub call_site: &'a dyn Fn(&str) -> Location,
}

struct Lowering<'a, 'm> {
    input: Input<'a>,
    function: &'a Function,
    nodes: &'a [flow::Node],
    /// The memref of each buffer.
    buffers: Vec<Value<'m>>,
    values: Vec<Option<Value<'m>>>,
    /// Constants go to the start of this block, where every region can use them.
    entry: Block<'m>,
    constants: RefCell<HashMap<(Type, Dense), Value<'m>>>,
}

/// Adds the function to a module. Returns it, and the memref of each buffer unless it is an OpenCL kernel.
pub(super) fn lower<'m>(module: Builder<'m>, input: Input) -> Result<(Op<'m>, Vec<Value<'m>>)> {
    let buffers = &input.memory.buffers;
    let (function, contents) = interface(module, input.name, buffers);
    let b = Builder::at_end(function.body());
    let outer = |(buffer, contents): (&Buffer, Option<Value<'m>>)| {
        let is_kernels_own = input.driver.grid.is_some() && matches!(buffer.home, Home::Private | Home::Local);
        (!is_kernels_own).then(|| materialize(b, buffer, contents))
    };
    // Instructions address a buffer as one long row. Its shape stays in the IR, for the analysis of loop nests.
    let shaped = buffers.iter().zip(contents).map(outer).collect_vec();
    let flatten = |memory: Value<'m>| memref::reshape(b, memory, &[memory.ty().element_count()]);
    let memrefs = shaped.iter().map(|memory| memory.map(flatten)).collect_vec();
    match &input.driver.grid {
        Some(grid) => kernel::launch(b, input, grid, &memrefs)?,
        None => statements(b, input, memrefs.iter().flatten().copied().collect())?,
    }
    let outputs = buffers.iter().zip(shaped).filter(|(buffer, _)| buffer.is_output());
    func::return_values(b, &outputs.filter_map(|(_, memory)| Some(memref::to_tensor(b, memory?, true))).collect_vec());
    erase_dead_ops(module.block().parent());
    Ok((function, memrefs.into_iter().flatten().collect()))
}

/// Starts a function on tensors. Returns it, and the initial contents of each buffer that has any.
pub(super) fn interface<'m>(module: Builder<'m>, name: &str, buffers: &[Buffer]) -> (Op<'m>, Vec<Option<Value<'m>>>) {
    let ty = |buffer: &Buffer| Type::Tensor(buffer.dims.clone(), buffer.element);
    let sides =
        [Buffer::is_input, Buffer::is_output].map(|is| buffers.iter().filter(|buffer| is(buffer)).collect_vec());
    let [inputs, outputs] = sides.each_ref().map(|side| side.iter().copied().map(ty).collect_vec());
    let function = func::function(module, name, &inputs, &outputs);
    func::set_outside_types(
        function,
        sides.each_ref().map(|side| side.iter().map(|it| it.outside.clone().unwrap_or_default()).collect()),
    );
    // As in C, the caller may have an array updated in place.
    let output = |input: &&Buffer| sides[1].iter().position(|&output| std::ptr::eq(output, *input));
    annotate(
        function,
        "arg_attrs",
        "ropt.aliases",
        sides[0].iter().map(|input| Some((output(input)? as i64).into())).collect(),
    );
    let (b, mut arguments) = (Builder::at_end(function.body()), function.body().arguments().into_iter());
    let contents = |buffer: &Buffer| match &buffer.home {
        Home::Shared(Flow::In | Flow::InOut) => arguments.next(),
        Home::Shared(Flow::Zeroed) => {
            Some(linalg::fill(b, arith::constant(b, Number::int(buffer.element, 0)), &buffer.dims))
        }
        Home::Global(contents) => Some(arith::dense(b, &ty(buffer), contents.clone())),
        Home::Shared(Flow::Out) | Home::Private | Home::Local => None,
    };
    (function, buffers.iter().map(contents).collect())
}

fn materialize<'m>(b: Builder<'m>, buffer: &Buffer, contents: Option<Value<'m>>) -> Value<'m> {
    if let Some(contents) = contents.filter(|_| !buffer.is_written && !buffer.is_output()) {
        return memref::of_tensor(b, contents);
    }
    let memory = memref::alloc(b, &buffer.dims, buffer.element);
    contents.inspect(|&contents| memref::store_tensor(b, contents, memory));
    memory
}

/// Builds the function's instructions.
fn statements<'m>(b: Builder<'m>, input: Input, buffers: Vec<Value<'m>>) -> Result<()> {
    let (function, nodes) = (input.function, flow::arrange(input.function));
    // Each instruction that allocates has one buffer, so two of its allocations must not be alive together.
    let repeated = || function.blocks.iter().zip(&nodes).filter(|(_, node)| node.is_repeated).map(|(block, _)| block);
    let carried = repeated().flat_map(|block| &block.phis).flat_map(|&phi| &input.memory.targets[phi]).collect_vec();
    let mut allocations = repeated().flat_map(|block| &block.body).filter(|&&id| {
        let value = &function.values[id];
        matches!(value.kind, Kind::Object(_)) || allocation(value, input.driver).is_some()
    });
    if allocations.any(|&id| input.memory.targets[id].iter().any(|buffer| carried.contains(&buffer))) {
        return Err(Error::new("memory that is allocated in a loop may outlive its iteration"));
    }
    let (values, constants) = (vec![None; function.values.len()], RefCell::default());
    Lowering { input, function, nodes: &nodes, buffers, values, entry: b.block(), constants }.body(b)
}

impl<'m> Lowering<'_, 'm> {
    fn constant(&self, ty: &Type, elements: Dense) -> Value<'m> {
        let b = Builder::at_start(self.entry);
        *self.constants.borrow_mut().entry((ty.clone(), elements.clone())).or_insert_with(|| {
            match elements.as_splat() {
                Some(number) => arith::splat(b, ty, number),
                None => arith::dense(b, ty, elements),
            }
        })
    }

    fn number(&self, number: Number) -> Value<'m> {
        self.constant(&number.ty().into(), Dense::splat(number))
    }

    fn zero(&self, ty: &Type) -> Value<'m> {
        self.constant(ty, Dense::splat(Number::int(ty.element().expect("every value is a number"), 0)))
    }
}
