//! A kernel as a program of its own, to be timed.

use itertools::Itertools;
use ropt_dialects::{func, size};
use ropt_ir::{Builder, Module, Result, Size, Type};

use super::Kernel;
use crate::Interface;
use crate::graph::{Tensor, VARIANTS, write};

impl Kernel {
    /// A module for the same target as `whole`, whose `main` is only this kernel, with its schedule. Open sizes get
    /// their typical values.
    pub fn to_module(&self, whole: &Module) -> Result<Module> {
        let (mut graph, mut module) = (self.graph.typical().into_owned(), whole.clone());
        let is_empty = |size: &i64| Size(*size).is_open() && Size(*size).typical() <= 0;
        if self.members.iter().any(|&member| self.graph[member].loops().iter().any(is_empty)) {
            return Err(self.graph.location(self.root()).error("this kernel has no work at the typical sizes"));
        }
        // The main schedule is the one for these sizes.
        graph.nodes().for_each(|node| graph.forget_decision(node, VARIANTS));
        let graph = &graph;
        module.edit(|root| {
            root.body().ops().into_iter().for_each(|op| op.erase());
            Interface::forget(root);
            size::forget_requirements(root);
            let types = |tensors: &[Tensor]| {
                tensors.iter().map(|&at| Type::Tensor(graph.shape(at).to_vec(), graph.element(at))).collect_vec()
            };
            let (arguments, results) = (types(&self.inputs), types(graph.outputs()));
            let body = func::function(Builder::at_end(root.body()), "main", &arguments, &results).body();
            func::return_values(Builder::at_end(body), &write(graph, Builder::at_end(body), &body.arguments()));
            Ok(())
        })?;
        Ok(module)
    }
}
