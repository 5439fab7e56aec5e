//! A model as the importer walks it: tensors are read, each node knows its opset, and nodes come after those they use.

use std::collections::HashMap;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use ropt_ir::{Error, Location, Result};

use super::proto;
use super::tensors::{ExternalData, Tensor};
use crate::ops::ensure;

/// The newest version of the standard ops whose meaning the importer knows.
pub const NEWEST_OPSET: i64 = 29;

pub struct Model {
    pub graph: Graph,
    /// By [`Node::op`].
    pub functions: HashMap<String, Function>,
    pub inputs: Vec<proto::ValueInfo>,
}

pub struct Function {
    pub body: Graph,
    pub defaults: Vec<(String, Attribute)>,
}

pub struct Graph {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub initializers: Vec<Tensor>,
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub name: String,
    /// The op's name, after its domain unless that is the standard one.
    pub op: String,
    /// The version of its domain.
    pub opset: i64,
    /// An input or output that is left out has an empty name.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
    /// The line is the node's number in the file, from 1.
    pub location: Location,
}

pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Tensor),
    Graph(Graph),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    /// The attribute of this name on the node that calls the function.
    Reference(String),
    /// A type or a sparse tensor.
    Other,
}

fn graphs(attributes: &[(String, Attribute)]) -> impl Iterator<Item = &Graph> {
    attributes.iter().filter_map(|(_, it)| if let Attribute::Graph(graph) = it { Some(graph) } else { None })
}

impl Function {
    pub fn default_graphs(&self) -> impl Iterator<Item = &Graph> {
        graphs(&self.defaults)
    }
}

impl Node {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        graphs(&self.attributes)
    }

    /// How messages refer to the node.
    pub fn title(&self) -> String {
        match (self.name.as_str(), self.outputs.first()) {
            ("", Some(output)) => format!("the node that gives '{}'", output.escape_debug()),
            (name, _) => format!("node '{}'", name.escape_debug()),
        }
    }

    /// The names that the node and its subgraphs use.
    fn uses(&self) -> Vec<&String> {
        let inner = self.subgraphs().flat_map(|graph| {
            let own = graph.nodes.iter().flat_map(|node| &node.outputs).chain(&graph.inputs);
            let own = own.chain(graph.initializers.iter().map(|tensor| &tensor.name)).counts();
            let used = graph.nodes.iter().flat_map(Self::uses).chain(&graph.outputs);
            used.filter(move |name| !own.contains_key(name))
        });
        self.inputs.iter().chain(inner).filter(|name| !name.is_empty()).collect()
    }
}

impl Model {
    pub fn read(name: &str, bytes: Bytes, external: ExternalData) -> Result<Self> {
        let damaged = |problem: &dyn std::fmt::Display| Error::new(format!("the model is cut or damaged: {problem}"));
        let model = proto::Model::decode(bytes).map_err(|error| damaged(&error))?;
        let mut graph = model.graph.ok_or_else(|| damaged(&"it has no graph"))?;
        if model.opsets.is_empty() {
            return Err(damaged(&"it names no opset"));
        }
        let mut reader = Reader { file: Location::file(name), external, opsets: HashMap::new() };
        reader.add_opsets(&model.opsets)?;
        // Old exporters list each initialiser as an input too.
        let initialized = graph.initializers.iter().map(|tensor| tensor.name.clone()).counts();
        let mut inputs = std::mem::take(&mut graph.inputs);
        inputs.retain(|input| !initialized.contains_key(&input.name));
        let mut graph = reader.graph(graph)?;
        graph.inputs = inputs.iter().map(|input| input.name.clone()).collect();

        let (mut functions, of_model) = (HashMap::new(), reader.opsets.clone());
        for function in model.functions {
            reader.opsets.clone_from(&of_model);
            reader.add_opsets(&function.opsets)?;
            let (nodes, defaults) = (reader.nodes(function.nodes)?, reader.attributes(function.defaults)?);
            let body = Graph { inputs: function.inputs, outputs: function.outputs, initializers: Vec::new(), nodes };
            functions
                .insert(full_name(&function.domain, &function.name, &function.overload), Function { body, defaults });
        }
        Ok(Self { graph, functions, inputs })
    }
}

fn plain_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn full_name(domain: &str, op: &str, overload: &str) -> String {
    [plain_domain(domain), op, overload].into_iter().filter(|part| !part.is_empty()).join(".")
}

struct Reader<'p> {
    /// The place of the latest node.
    file: Location,
    external: ExternalData<'p>,
    opsets: HashMap<String, i64>,
}

impl Reader<'_> {
    fn add_opsets(&mut self, opsets: &[proto::Opset]) -> Result<()> {
        self.opsets.extend(opsets.iter().map(|opset| (plain_domain(&opset.domain).to_owned(), opset.version)));
        let version = self.opsets.get("").copied().unwrap_or(NEWEST_OPSET);
        ensure(
            version <= NEWEST_OPSET,
            format!("the model is of opset {version}, and ropt knows those up to {NEWEST_OPSET}"),
        )
    }

    fn graph(&mut self, graph: proto::Graph) -> Result<Graph> {
        ensure(graph.sparse_initializers.is_empty(), "sparse initialisers are not supported")?;
        let names = |values: Vec<proto::ValueInfo>| values.into_iter().map(|value| value.name).collect();
        Ok(Graph {
            inputs: names(graph.inputs),
            outputs: names(graph.outputs),
            initializers: graph.initializers.into_iter().map(|tensor| self.tensor(tensor)).try_collect()?,
            nodes: self.nodes(graph.nodes)?,
        })
    }

    fn tensor(&mut self, tensor: proto::Tensor) -> Result<Tensor> {
        let name = tensor.name.escape_debug().to_string();
        Tensor::read(tensor, &mut self.external).map_err(|error| super::within(&format!("the tensor '{name}'"), error))
    }

    fn nodes(&mut self, nodes: Vec<proto::Node>) -> Result<Vec<Node>> {
        let node = |node: proto::Node| {
            (self.file.line, self.file.column) = (self.file.line + 1, 1);
            let (location, op) = (self.file.clone(), full_name(&node.domain, &node.op, &node.overload));
            let opset = self.opsets.get(plain_domain(&node.domain)).copied();
            let missing = || location.error(format!("the model names no opset for {}", op.escape_debug()));
            let opset = opset.ok_or_else(missing)?;
            let attributes = self.attributes(node.attributes).map_err(|error| error.or_at(&location))?;
            Ok(Node { name: node.name, op, opset, inputs: node.inputs, outputs: node.outputs, attributes, location })
        };
        nodes.into_iter().map(node).collect::<Result<_>>().map(in_order)
    }

    fn attributes(&mut self, attributes: Vec<proto::Attribute>) -> Result<Vec<(String, Attribute)>> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let attribute = |it: proto::Attribute| {
            let value = match (it.kind, it.tensor, it.graph) {
                _ if !it.reference.is_empty() => Attribute::Reference(it.reference),
                (1, ..) => Attribute::Float(it.float),
                (2, ..) => Attribute::Int(it.int),
                (3, ..) => Attribute::Text(text(&it.text)),
                (4, Some(tensor), _) => Attribute::Tensor(self.tensor(*tensor)?),
                (5, _, Some(graph)) => Attribute::Graph(self.graph(*graph)?),
                (6, ..) => Attribute::Floats(it.floats),
                (7, ..) => Attribute::Ints(it.ints),
                (8, ..) => Attribute::Texts(it.texts.iter().map(text).collect()),
                _ => Attribute::Other,
            };
            Ok((it.name, value))
        };
        attributes.into_iter().map(attribute).collect()
    }
}

/// Moves each node before its first user. The standard requires that order, but tools that edit models often lose it.
/// A cycle stays as it is, and shows later as a name that is not defined.
fn in_order(nodes: Vec<Node>) -> Vec<Node> {
    let producers: HashMap<&String, usize> =
        nodes.iter().enumerate().flat_map(|(at, node)| node.outputs.iter().map(move |name| (name, at))).collect();
    let (mut order, mut is_seen) = (Vec::new(), vec![false; nodes.len()]);
    let mut pending = (0..nodes.len()).rev().map(|at| (at, false)).collect_vec();
    while let Some((at, is_ready)) = pending.pop() {
        if is_ready {
            order.push(at);
        } else if !std::mem::replace(&mut is_seen[at], true) {
            pending.push((at, true));
            pending.extend(nodes[at].uses().into_iter().filter_map(|name| Some((*producers.get(name)?, false))));
        }
    }
    let mut nodes = nodes.into_iter().map(Some).collect_vec();
    order.into_iter().filter_map(|at| nodes[at].take()).collect()
}
