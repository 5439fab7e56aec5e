//! Cutting a group out of its graph.

use std::collections::HashMap;

use super::{Graph, Node, NodeIndex, Operation, Tensor};

/// The members as a graph of their own, in which all that they read but fills is an input.
pub(crate) fn cut_out(graph: &Graph, members: &[NodeIndex]) -> Graph {
    let (mut alone, mut renamed, mut outputs) = (Graph::default(), HashMap::new(), Vec::new());
    let mut positions = 0..;
    for &member in members {
        let location = graph.location(member);
        let node = graph[member].map_operands(|&operand| {
            *renamed.entry(operand).or_insert_with(|| {
                let (shape, elements) = (graph.shape(operand).to_vec(), vec![graph.element(operand)]);
                let node = match graph[operand.node].as_fill() {
                    Some(number) => Node::fill(&shape, number),
                    None => {
                        let operation = Operation::Input(positions.next().expect("the range has no end"));
                        Node { operation, shape, elements, operands: Vec::new() }
                    }
                };
                Tensor::from(alone.add(node, location))
            })
        });
        let id = alone.add(node, location);
        graph.decisions(member).for_each(|(name, value)| alone.decide(id, name, value.clone()));
        renamed.extend(graph.results(member).into_iter().zip(alone.results(id)));
        if graph.is_output(member) || graph.consumers(member).any(|consumer| !members.contains(&consumer)) {
            outputs.extend(alone.results(id));
        }
    }
    alone.set_outputs(outputs);
    alone
}
