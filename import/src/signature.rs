//! The function that an imported program becomes, with the names of its arrays and the arguments that results may replace.

use std::cell::RefCell;

use itertools::{Itertools, izip};
use ropt_dialects::ropt::{Scatter, Sort};
use ropt_dialects::shapes::Constraints;
use ropt_dialects::{func, status};
use ropt_ir::{Attr, Builder, Context, Error, Location, Module, Op, Result, Scalar, Type, erase_dead_ops};

use crate::ops::{Array, ArrayBuilder, ArrayShape};

/// Each import but the last learns something of the open sizes, and a program needs two or three.
const MAX_IMPORTS: usize = 64;

/// Whether a result may be written over an argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Donation {
    None,
    ToResult(usize),
    /// To any result of the same type.
    ToAny,
}

pub struct Parameter {
    pub shape: ArrayShape,
    pub name: Option<String>,
    pub donation: Donation,
}

pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// It may be shorter than the list of results.
    pub result_names: Vec<Option<String>>,
}

impl Signature {
    /// Makes a module, to which `add_function` adds the program. It is built again until its open sizes have settled.
    pub fn import(
        mut self,
        context: &Context,
        location: &Location,
        constraints: Constraints,
        add_function: impl Fn(Op, &Self, &RefCell<Constraints>) -> Result<()>,
    ) -> Result<Module> {
        context.load_dialect(&ropt_dialects::ropt::DIALECT)?;
        let constraints = RefCell::new(constraints);
        for _ in 0..MAX_IMPORTS {
            let changes = constraints.borrow().changes();
            for (parameter, dims) in self.parameters.iter_mut().zip(constraints.borrow().shapes()) {
                parameter.shape.dims = dims;
            }
            let mut module = Module::new(context, location);
            let built = module.edit(|root| {
                add_function(root, &self, &constraints)?;
                constraints.borrow_mut().settle()?;
                // Shape arithmetic is built like any other, in case it is also used as data.
                erase_dead_ops(root);
                constraints.borrow().record(root)
            });
            // Once a symbol has changed, the types that were built with it are out of date.
            if constraints.borrow().changes() == changes {
                return built.and_then(|()| module.verify()).map(|()| module);
            }
        }
        Err(Error::new(format!("the sizes have not settled after {MAX_IMPORTS} passes over the program")))
    }

    /// Adds the function. `body` builds its results from its arguments.
    pub fn build<'m>(
        &self,
        b: Builder<'m>,
        body: impl FnOnce(Builder<'m>, &[Array<'m>]) -> Result<Vec<Array<'m>>>,
    ) -> Result<()> {
        let types = self.parameters.iter().map(|parameter| parameter.shape.tensor_type()).collect_vec();
        let function = func::function(b, &self.name, &types, &[]);
        let arguments = izip!(function.body().arguments(), &self.parameters);
        let (b, constraints) = (Builder::at_end(function.body()), RefCell::default());
        let ops = ArrayBuilder::new(b, &constraints);
        let arguments = arguments.map(|(value, Parameter { shape: ArrayShape { element, .. }, .. })| {
            ops.deinterleaved(Array::new(value, element.real()), *element)
        });
        let arguments = arguments.collect_vec();
        let results = body(b, &arguments)?;
        let stored = results.iter().map(|&result| ops.interleaved(result).value).collect_vec();
        func::return_values(b, &stored);
        function.set_attr("function_type", Type::Function(types, stored.iter().map(|it| it.ty()).collect()));

        let elements = |arrays: &Vec<Array>| arrays.iter().map(|array| array.element.to_string()).collect();
        func::set_outside_types(function, [&arguments, &results].map(elements));
        let names = self.parameters.iter().map(|parameter| parameter.name.clone()).collect_vec();
        annotate(function, "arg_attrs", "ropt.name", distinct(&names, arguments.len()));
        annotate(function, "res_attrs", "ropt.name", distinct(&self.result_names, results.len()));
        annotate(function, "arg_attrs", "ropt.aliases", self.aliases(&results));

        // The ops clamp or drop each index that depends on the inputs.
        let is_indexed = |op: &Op| match op.name() {
            Scatter::NAME | Sort::NAME => true,
            _ => op.dialect() == "tensor" && op.operands().iter().any(|at| at.ty() == Scalar::Index.into()),
        };
        if function.walk().iter().any(is_indexed) {
            status::promise_indices_in_range(function.root());
        }
        Ok(())
    }

    /// The result that each argument may become. A donation only permits that, so one between different types is dropped.
    fn aliases(&self, results: &[Array]) -> Vec<Option<Attr>> {
        let mut free = results.iter().map(|result| Some(result.shape())).collect_vec();
        let mut aliases = vec![None; self.parameters.len()];
        let in_order = izip!(&self.parameters, &mut aliases).sorted_by_key(|(it, _)| it.donation == Donation::ToAny);
        for (Parameter { shape, donation, .. }, alias) in in_order.filter(|(it, _)| it.donation != Donation::None) {
            let fits = |&result: &usize| {
                [Donation::ToAny, Donation::ToResult(result)].contains(donation) && free[result].as_ref() == Some(shape)
            };
            if let Some(result) = (0..results.len()).find(fits) {
                (free[result], *alias) = (None, Some(Attr::from(result as i64)));
            }
        }
        aliases
    }
}

/// The names of `count` arrays, without those that several have.
fn distinct(names: &[Option<String>], count: usize) -> Vec<Option<Attr>> {
    let counts = names.iter().flatten().counts();
    let name = |position: usize| names.get(position)?.clone().filter(|name| counts[name] == 1).map(Attr::String);
    (0..count).map(name).collect()
}

/// Adds an attribute to some of a function's arguments or results.
pub(crate) fn annotate(function: Op, list: &str, name: &str, values: Vec<Option<Attr>>) {
    if values.iter().all(Option::is_none) {
        return;
    }
    let old = function.attr(list).as_ref().and_then(Attr::as_array).unwrap_or_default().to_vec();
    let entry = |(position, value): (usize, Option<Attr>)| {
        let old = if let Some(Attr::Dict(entries)) = old.get(position) { entries.clone() } else { Vec::new() };
        Attr::Dict(old.into_iter().chain(value.map(|value| (name.to_owned(), value))).sorted().collect())
    };
    function.set_attr(list, Attr::from_iter(values.into_iter().enumerate().map(entry)));
}
