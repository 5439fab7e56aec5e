//! Walks a model's graph, and builds each node from the [array ops](crate::ops). Calls of local functions are inlined.
//!
//! Each file here has the ops of one theme, and lists them in its `OPS` with the attributes that they may have.

mod algebra;
mod attention;
mod contractions;
mod control;
mod convolutions;
mod elementwise;
mod indexing;
mod layout;
mod losses;
mod normalization;
mod pooling;
mod qdq;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod sequences;
mod signal;
mod site;
mod table;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::func;
use ropt_dialects::shapes::Constraints;
use ropt_ir::{Attr, Builder, Error, Op, Result, Type, Value};

use self::site::Site;
pub use self::table::check_ops;
use super::fold::Folder;
use super::model::{Attribute, Function, Graph, Model, Node};
use super::tensors::Tensor;
use crate::ops::{Array, ArrayBuilder, Level, ensure};
use crate::signature::{Signature, annotate};

const MAX_DEPTH: usize = 128;
const MAX_INLINED_NODES: usize = 1_000_000;
/// A constant with more elements is a weight.
const MAX_INLINE_ELEMENTS: i64 = 64;

/// What a name in a graph stands for.
#[derive(Clone)]
enum Datum<'m> {
    Tensor(Array<'m>),
    /// Its length is known when the model is compiled.
    Sequence(Vec<Array<'m>>),
    /// An input that is left out, or an optional value that is empty.
    Absent,
}

impl<'m> Datum<'m> {
    fn tensor(&self) -> Result<Array<'m>> {
        match self {
            Self::Tensor(array) => Ok(*array),
            Self::Sequence(_) => Err(Error::new("a tensor is needed, and not a sequence")),
            Self::Absent => Err(Error::new("a tensor is needed, but there is none")),
        }
    }
}

type Attributes<'p> = Vec<(&'p str, &'p Attribute)>;

/// The names that one graph can use.
struct Scope<'s, 'p, 'm> {
    outer: Option<&'s Scope<'s, 'p, 'm>>,
    values: HashMap<&'p str, Datum<'m>>,
    initializers: HashMap<&'p str, &'p Tensor>,
    /// The node that has made each of the values.
    producers: HashMap<&'p str, &'p Node>,
    /// Those of the call, in a function.
    attributes: &'s Attributes<'p>,
}

struct Importer<'p, 'm> {
    model: &'p Model,
    constraints: &'p RefCell<Constraints>,
    function: Op<'m>,
    folder: RefCell<Folder<'m>>,
    /// The argument for each weight, by the address of its tensor.
    weights: RefCell<indexmap::IndexMap<*const Tensor, (&'p Tensor, Value<'m>)>>,
    /// Ops that were built only to learn their shapes. They stay until the end, since the folder knows their values.
    probes: RefCell<Vec<Op<'m>>>,
    depth: Cell<usize>,
    nodes: Cell<usize>,
}

pub fn entry_function(
    module: Op,
    model: &Model,
    signature: &Signature,
    constraints: &RefCell<Constraints>,
) -> Result<()> {
    let mut weights = Vec::new();
    signature.build(Builder::at_end(module.body()), |b, arguments| {
        let (folder, found, probes, [depth, nodes]) = Default::default();
        let function = b.block().parent();
        let importer = Importer { model, constraints, function, folder, weights: found, probes, depth, nodes };
        let arguments = arguments.iter().copied().map(Datum::Tensor).collect_vec();
        let results = importer.graph(b, &model.graph, &arguments, None, &Vec::new())?;
        importer.probes.take().into_iter().for_each(Op::erase);
        weights = importer.weights.take().into_values().map(|(tensor, _)| tensor).collect();
        let result = |(name, result): (&String, Datum<'_>)| {
            result
                .tensor()
                .map(drop)
                .map_err(|error| super::within(&format!("the output '{}'", name.escape_debug()), error))
        };
        izip!(&model.graph.outputs, results.clone()).try_for_each(result)?;
        results.iter().map(Datum::tensor).collect()
    })?;
    declare_weights(*module.body().ops().last().expect("the function has been built"), &weights);
    Ok(())
}

/// Completes the function's type and attributes for its last arguments, which were added for these tensors.
fn declare_weights(function: Op, weights: &[&Tensor]) {
    let types = function.body().arguments().into_iter().map(Value::ty).collect_vec();
    let inputs = types.len() - weights.len();
    function.set_attr("function_type", Type::Function(types, func::signature(function).1));
    let add = |name: &str, attr: &dyn Fn(&Tensor) -> Option<Attr>| {
        let attrs = std::iter::repeat_n(None, inputs).chain(weights.iter().map(|tensor| attr(tensor)));
        annotate(function, "arg_attrs", name, attrs.collect());
    };
    add("ropt.name", &|tensor| Some(Attr::String(tensor.name.clone())).filter(|_| !tensor.name.is_empty()));
    add(func::OUTSIDE_TYPE, &|tensor| func::outside_type(&tensor.shape.element.to_string()));
    add(func::STORED, &|tensor| Some(Attr::Dense(tensor.shape.tensor_type(), tensor.elements.clone())));
}

impl<'p, 'm> Importer<'p, 'm> {
    /// Builds the nodes of a graph, and returns its outputs.
    fn graph(
        &self,
        b: Builder<'m>,
        graph: &'p Graph,
        inputs: &[Datum<'m>],
        outer: Option<&Scope<'_, 'p, 'm>>,
        attributes: &Attributes<'p>,
    ) -> Result<Vec<Datum<'m>>> {
        let (wanted, given) = (graph.inputs.len(), inputs.len());
        ensure(wanted == given, format!("the graph has {wanted} inputs, but gets {given}"))?;
        let too_deep = format!("functions are recursive, or functions and graphs nest more than {MAX_DEPTH} deep");
        ensure(self.depth.get() < MAX_DEPTH, too_deep)?;
        self.nodes.update(|count| count + graph.nodes.len().max(1));
        let too_long = format!("with functions inlined, the model has more than {MAX_INLINED_NODES} nodes");
        ensure(self.nodes.get() <= MAX_INLINED_NODES, too_long)?;

        let values = izip!(graph.inputs.iter().map(String::as_str), inputs.iter().cloned()).collect();
        let initializers = graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let mut scope = Scope { outer, values, initializers, producers: HashMap::new(), attributes };
        self.depth.update(|depth| depth + 1);
        for node in &graph.nodes {
            let results = self.node(b.located(&node.location), node, &scope).map_err(|error| {
                super::within(&format!("{} ({})", node.title(), node.op.escape_debug()), error).or_at(&node.location)
            })?;
            scope.values.extend(izip!(node.outputs.iter().map(String::as_str), results));
            scope.producers.extend(node.outputs.iter().map(|name| (name.as_str(), node)));
        }
        self.depth.update(|depth| depth - 1);
        graph.outputs.iter().map(|name| self.look_up(b, name, &scope)).collect()
    }

    fn node(&self, b: Builder<'m>, node: &'p Node, scope: &Scope<'_, 'p, 'm>) -> Result<Vec<Datum<'m>>> {
        let inputs: Vec<_> = node.inputs.iter().map(|name| self.look_up(b, name, scope)).try_collect()?;
        let resolved = |(name, attribute): &'p (String, Attribute)| match attribute {
            Attribute::Reference(outer) => Some((name.as_str(), scope.attributes.iter().find(|it| it.0 == outer)?.1)),
            _ => Some((name.as_str(), attribute)),
        };
        let attributes = node.attributes.iter().filter_map(resolved).collect_vec();
        let results = match self.model.functions.get(&node.op) {
            Some(function) => self.call(b, function, inputs, attributes)?,
            None => {
                let ops = ArrayBuilder::new(b, self.constraints);
                let site = Site { importer: self, scope, node, ops, inputs: &inputs, attributes: &attributes };
                table::lower(&site)?.into_iter().map(|result| site.folded(result)).collect()
            }
        };
        match node.outputs.iter().rposition(|name| !name.is_empty()) {
            Some(last) if last >= results.len() => Err(Error::new(format!("its output {last} is not supported"))),
            _ => Ok(results),
        }
    }

    fn call(
        &self,
        b: Builder<'m>,
        Function { body, defaults }: &'p Function,
        mut inputs: Vec<Datum<'m>>,
        mut attributes: Attributes<'p>,
    ) -> Result<Vec<Datum<'m>>> {
        inputs.resize(inputs.len().max(body.inputs.len()), Datum::Absent);
        attributes.extend(defaults.iter().map(|(name, value)| (name.as_str(), value)));
        self.graph(b, body, &inputs, None, &attributes)
    }

    fn look_up(&self, b: Builder<'m>, name: &str, scope: &Scope<'_, 'p, 'm>) -> Result<Datum<'m>> {
        let current = |array: &Array<'m>| ArrayBuilder::new(b, self.constraints).up_to_date(*array);
        Ok(match (scope.values.get(name), scope.initializers.get(name), scope.outer) {
            _ if name.is_empty() => Datum::Absent,
            (Some(Datum::Tensor(array)), ..) => Datum::Tensor(current(array)),
            (Some(Datum::Sequence(arrays)), ..) => Datum::Sequence(arrays.iter().map(current).collect()),
            (Some(Datum::Absent), ..) => Datum::Absent,
            (None, Some(tensor), _) => Datum::Tensor(self.constant(b, tensor)),
            (None, None, Some(outer)) => self.look_up(b, name, outer)?,
            (None, None, None) => return Err(Error::new(format!("'{}' is not defined", name.escape_debug()))),
        })
    }

    /// A constant where it is used, or the argument for a weight.
    fn constant(&self, b: Builder<'m>, tensor: &'p Tensor) -> Array<'m> {
        let (ops, Tensor { shape, elements, .. }) = (ArrayBuilder::new(b, self.constraints), tensor);
        let value = match shape.tensor_type().element_count() {
            0 => return ops.empty(&shape.dims, shape.element),
            count if count <= MAX_INLINE_ELEMENTS || elements.as_splat().is_some() => {
                ops.constant(shape, elements, Level::Tensors).value
            }
            _ => {
                let argument = || (tensor, self.function.body().add_argument(shape.tensor_type()));
                self.weights.borrow_mut().entry(tensor).or_insert_with(argument).1
            }
        };
        self.folder.borrow_mut().store(value, elements.clone());
        Array::new(value, shape.element)
    }
}
