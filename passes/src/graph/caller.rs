//! The boundary between tensors and the flat buffers that kernels work on.

use std::collections::HashMap;

use ropt_dialects::ropt::offset;
use ropt_dialects::{arith, memref, tensor};
use ropt_ir::{Builder, Location, Scalar, Size, Type, Value};

use super::{Graph, Operation, Segment, Tensor};

/// Provides the buffers for the kernels that stand for a graph, and then the graph's outputs.
pub(crate) struct Caller<'a, 'm> {
    graph: &'a Graph,
    b: Builder<'m>,
    inputs: &'a [Value<'m>],
    buffers: HashMap<Tensor, Value<'m>>,
    tensors: HashMap<Tensor, Value<'m>>,
}

impl<'a, 'm> Caller<'a, 'm> {
    pub fn new(graph: &'a Graph, segment: &'a Segment<'m>) -> Self {
        Self { graph, b: segment.builder(), inputs: &segment.inputs, buffers: HashMap::new(), tensors: HashMap::new() }
    }

    /// Starts on the kernel from `location`, and returns the place for its call.
    pub fn locate(&mut self, location: &Location) -> Builder<'m> {
        self.b = self.b.located(location);
        self.b
    }

    pub fn outputs(mut self) -> Vec<Value<'m>> {
        self.graph.outputs().iter().map(|&output| self.tensor(output)).collect()
    }

    /// The flat buffer of a tensor. For a kernel's result, the first request allocates it.
    pub fn buffer(&mut self, tensor: Tensor) -> Value<'m> {
        let tensor = self.graph.underlying(tensor);
        if let Some(&known) = self.buffers.get(&tensor) {
            return known;
        }
        let buffer = match self.graph.needs_code(tensor.node) {
            true => allocate(self.b, self.graph.shape(tensor), self.graph.element(tensor)),
            false => {
                let count = Size::product(self.graph.shape(tensor)).0;
                memref::flatten(self.b, memref::of_tensor(self.b, self.tensor(tensor)), count)
            }
        };
        self.buffers.insert(tensor, buffer);
        buffer
    }

    fn tensor(&mut self, tensor: Tensor) -> Value<'m> {
        let (source, b) = (self.graph.underlying(tensor), self.b);
        let shape = self.graph.shape(source);
        let value = *self.tensors.entry(source).or_insert_with(|| match &self.graph[source.node].operation {
            Operation::Input(position) => self.inputs[*position],
            Operation::Constant(elements) => {
                arith::dense(b, &Type::Tensor(shape.to_vec(), elements.element()), elements.clone())
            }
            _ => memref::to_tensor_of(b, memref::reshape(b, self.buffers[&source], shape), shape, true),
        });
        tensor::reshape(b, value, self.graph.shape(tensor))
    }
}

/// A new flat buffer for a tensor, of the type that a kernel takes.
pub(crate) fn allocate<'m>(b: Builder<'m>, shape: &[i64], element: Scalar) -> Value<'m> {
    /// The start of a slice in an array of open size may have a bound that no real array reaches.
    const MAX_PLANNED: i64 = 1 << 28;
    let count = Size::product(shape);
    // With room for any start of a slice, the buffer gets a place in the workspace and needs no heap.
    let most = memref::flat_type(count.0, element).element_count();
    let is_planned = most <= MAX_PLANNED && count.symbols().into_iter().all(|symbol| offset::number(symbol).is_some());
    memref::flatten(b, memref::alloc(b, &[if is_planned { most } else { count.0 }], element), count.0)
}
