//! A kernel as a program of its own, to be timed.

use itertools::Itertools;
use ropt_dialects::{func, size};
use ropt_ir::{Builder, Module, Result, Type};

use super::Kernel;
use crate::Interface;
use crate::graph::{Tensor, write};

impl Kernel {
    /// A module for the same target as `whole`, whose `main` is only this kernel, with its schedule. Open sizes get
    /// their typical values.
    pub fn to_module(&self, whole: &Module) -> Result<Module> {
        let (graph, mut module) = (&*self.graph.typical(), whole.clone());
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
