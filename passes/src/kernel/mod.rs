//! A fusion group as a value of its own: the unit of compilation.
//!
//! A [`Kernel`] has a copy of the group's nodes, and nothing of the program around them. What the group reads from
//! memory is a flat input, whether it was an argument, a constant or another group's result. So the layers of a model
//! give equal kernels, which are compiled once; and a kernel can be hashed, sent to another thread, or timed alone.
//!
//! For `y = tanh(reshape(x) + 2)` with `x: f32[2,3]`, the kernel's graph is an input `f32[6]`, its reshape, the fill
//! with 2, and the two members. It takes two buffers: the input's and then `y`'s.

mod alone;
pub(crate) mod fingerprint;

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_ir::Size;

use crate::graph::{Graph, Node, NodeIndex, Operation, Tensor};

/// One fusion group, for any target. Its members keep their locations and their `ropt.` attributes.
#[derive(Clone)]
pub(crate) struct Kernel {
    /// Its outputs are the results that the kernel writes.
    pub graph: Graph,
    /// The group's nodes, in order. The others are inputs, fills and reshapes.
    pub members: Vec<NodeIndex>,
    /// The flat tensors that the kernel reads. Their buffers come before those of the outputs.
    pub inputs: Vec<Tensor>,
}

impl Kernel {
    /// Cuts `members` out of a program's graph. `outputs` are those of their results that must be written to memory.
    ///
    /// Also returns the program's tensors whose buffers a call passes, in the order of [`Kernel::buffers`].
    pub fn cut(program: &Graph, members: &[NodeIndex], outputs: &[Tensor]) -> (Self, Vec<Tensor>) {
        let mut cutter =
            Cutter { program, members, graph: Graph::default(), copies: HashMap::new(), inputs: IndexMap::new() };
        let members = members.iter().map(|&member| cutter.copy_node(member)).collect();
        let Cutter { mut graph, copies, inputs, .. } = cutter;
        graph.set_outputs(outputs.iter().map(|output| copies[output]).collect());
        let arguments = inputs.keys().chain(outputs).copied().collect();
        (Self { graph, members, inputs: inputs.into_values().collect() }, arguments)
    }

    /// The tensors that have a buffer among the kernel's parameters: the inputs, and then the outputs.
    pub fn buffers(&self) -> impl Iterator<Item = Tensor> {
        self.inputs.iter().chain(self.graph.outputs()).copied()
    }

    /// The last member, over whose shape the kernel is tiled.
    pub fn root(&self) -> NodeIndex {
        *self.members.last().expect("a kernel is not empty")
    }
}

struct Cutter<'a> {
    program: &'a Graph,
    members: &'a [NodeIndex],
    graph: Graph,
    /// The kernel's tensor for each of the program's.
    copies: HashMap<Tensor, Tensor>,
    /// The kernel's input for each of the program's tensors that owns a buffer.
    inputs: IndexMap<Tensor, Tensor>,
}

impl Cutter<'_> {
    fn copy_node(&mut self, id: NodeIndex) -> NodeIndex {
        let program = self.program;
        let node = program[id].map_operands(|&operand| self.operand(operand));
        let copy = self.graph.add(node, program.location(id));
        program.decisions(id).for_each(|(name, value)| self.graph.decide(copy, name, value.clone()));
        self.copies.extend(program.results(id).into_iter().zip_eq(self.graph.results(copy)));
        copy
    }

    fn operand(&mut self, tensor: Tensor) -> Tensor {
        if let Some(&copy) = self.copies.get(&tensor) {
            return copy;
        }
        let (program, owner) = (self.program, self.program.underlying(tensor));
        if self.members.contains(&owner.node) {
            // A reshape between two members.
            return self.copy_node(tensor.node).into();
        }
        let (shape, location) = (program.shape(tensor), program.location(tensor.node));
        let is_looked_up = || self.members.iter().any(|&member| program.looks_up(member, tensor.node));
        let copy = match program[tensor.node].as_fill().filter(|_| !is_looked_up()) {
            Some(number) => self.graph.add(Node::fill(shape, number), location).into(),
            None => {
                let operation = Operation::Input(self.inputs.len());
                let flat = *self.inputs.entry(owner).or_insert_with(|| {
                    let (shape, elements) = (vec![Size::product(shape).0], vec![program.element(tensor)]);
                    self.graph.add(Node { operation, shape, elements, operands: Vec::new() }, location).into()
                });
                self.graph.add_reshape(flat, shape)
            }
        };
        self.copies.insert(tensor, copy);
        copy
    }
}
