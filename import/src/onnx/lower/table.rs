//! The ops that ropt knows, and the error for a model that has others.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use ropt_ir::{Error, Result};

use super::{Datum, Site};
use crate::onnx::model::{Graph, Model, Node};
use crate::ops::Array;

/// Builds the outputs of a node.
#[derive(Clone, Copy)]
pub enum Rule {
    One(for<'m> fn(&Site<'_, '_, 'm>) -> Result<Array<'m>>),
    Many(for<'m> fn(&Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>>),
    /// For outputs that need not be tensors.
    Any(for<'m> fn(&Site<'_, '_, 'm>) -> Result<Vec<Datum<'m>>>),
}

/// Each entry has the names of some ops, the attributes that they may have, and their rule. Spaces part the names.
pub type Ops = &'static [(&'static str, &'static str, Rule)];

static TABLE: LazyLock<HashMap<&str, (&str, Rule)>> = LazyLock::new(|| {
    let themes = [
        super::attention::OPS,
        super::contractions::OPS,
        super::control::OPS,
        super::convolutions::OPS,
        super::elementwise::OPS,
        super::indexing::OPS,
        super::layout::OPS,
        super::losses::OPS,
        super::normalization::OPS,
        super::pooling::OPS,
        super::quantized::OPS,
        super::recurrent::OPS,
        super::reductions::OPS,
        super::resize::OPS,
        super::sampling::OPS,
        super::sequences::OPS,
        super::signal::OPS,
    ];
    let entries = themes.into_iter().flatten();
    entries.flat_map(|&(names, known, rule)| names.split_whitespace().map(move |name| (name, (known, rule)))).collect()
});

pub(super) fn lower<'m>(site: &Site<'_, '_, 'm>) -> Result<Vec<Datum<'m>>> {
    let (known, rule) = TABLE[site.node.op.as_str()];
    // An attribute that is not known might change the result.
    if let Some((name, _)) = site.attributes.iter().find(|(name, _)| known.split_whitespace().all(|it| it != *name)) {
        return Err(Error::new(format!("the attribute '{}' is not supported", name.escape_debug())));
    }
    match rule {
        Rule::One(rule) => Ok(vec![Datum::Tensor(rule(site)?)]),
        Rule::Many(rule) => Ok(rule(site)?.into_iter().map(Datum::Tensor).collect()),
        Rule::Any(rule) => rule(site),
    }
}

/// Fails with a list of all the ops that the model uses and ropt lacks.
pub fn check_ops(model: &Model) -> Result<()> {
    let mut uses: IndexMap<&str, (&Node, usize)> = IndexMap::new();
    let mut pending: Vec<&Graph> = vec![&model.graph];
    while let Some(graph) = pending.pop() {
        for node in &graph.nodes {
            let (_, count) = uses.entry(&node.op).or_insert((node, 0));
            *count += 1;
            pending.extend(node.subgraphs());
            if let Some(function) = model.functions.get(&node.op).filter(|_| *count == 1) {
                pending.push(&function.body);
                pending.extend(function.default_graphs());
            }
        }
    }
    uses.retain(|op, _| !TABLE.contains_key(op) && !model.functions.contains_key(*op));
    let Some((_, (first, _))) = uses.first() else { return Ok(()) };
    let line = |(op, (node, count)): (&&str, &(&Node, usize))| {
        let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        format!("\n  {}, in {}{more}", op.escape_debug(), node.title())
    };
    let lines: String = uses.iter().map(line).collect();
    Err(first.location.error(format!("the model has ops that ropt does not support:{lines}")))
}
