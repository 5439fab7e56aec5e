//! A model's inputs, and the symbols for their open sizes.

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{self, Constraints};
use ropt_ir::{Error, Op, Result, Size, SizeSymbol};

use super::model::{Attribute, Graph, Model};
use super::proto::{Dimension, ValueInfo};
use super::tensors::element_type;
use crate::ops::{ArrayShape, Element, MAX_RANK, check_size, ensure};
use crate::signature::{Donation, Parameter, Signature};

/// The parameters get their dimensions from the constraints. `shapes`, unless it is empty, fixes those of each input.
pub fn of(model: &Model, shapes: &[Vec<i64>]) -> Result<(Signature, Constraints)> {
    let count = model.inputs.len();
    ensure(
        shapes.is_empty() || shapes.len() == count,
        format!("the model has {count} inputs, but there are shapes for {}", shapes.len()),
    )?;
    let mut symbols = Symbols { caches: HashSet::new(), by_name: HashMap::new(), taken: HashSet::new() };
    find_caches(&model.graph, &mut symbols.caches);
    let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
    for (position, input) in model.inputs.iter().enumerate() {
        let title = format!("the input '{}'", input.name.escape_debug());
        let (element, dims) = symbols.of(input, shapes.get(position)).map_err(|error| super::within(&title, error))?;
        let name = Some(input.name.clone());
        arguments.push(shapes::Argument { name: name.clone(), dims: dims.into_iter().map(Some).collect() });
        parameters.push(Parameter { shape: ArrayShape { element, dims: Vec::new() }, name, donation: Donation::None });
    }
    let result_names = model.graph.outputs.iter().cloned().map(Some).collect();
    Ok((Signature { name: "main".into(), parameters, result_names }, Constraints::new(&arguments)?))
}

/// Finds each value that a node appends to, with the axis. Such a cache starts out empty.
fn find_caches<'g>(graph: &'g Graph, caches: &mut HashSet<(&'g str, i64)>) {
    for node in &graph.nodes {
        let (first, axis) = match (node.op.as_str(), &node.attributes[..]) {
            ("Concat", [(_, Attribute::Int(axis))]) => (0..1, *axis),
            ("Attention", _) => (4..6, 2),
            _ => (0..0, 0),
        };
        caches.extend(first.filter_map(|position| Some((node.inputs.get(position)?.as_str(), axis))));
        node.subgraphs().for_each(|graph| find_caches(graph, caches));
    }
}

struct Symbols<'g> {
    caches: HashSet<(&'g str, i64)>,
    by_name: HashMap<String, i64>,
    taken: HashSet<String>,
}

impl Symbols<'_> {
    fn of(&mut self, input: &ValueInfo, fixed: Option<&Vec<i64>>) -> Result<(Element, Vec<i64>)> {
        let ty =
            input.ty.as_ref().and_then(|ty| ty.tensor.as_ref()).ok_or_else(|| Error::new("it must be a tensor"))?;
        let declared = ty.shape.as_ref().map(|shape| &shape.dims);
        let stated = |dim: &Dimension| dim.size.filter(|&size| size >= 0);
        let dims = match (declared, fixed) {
            (Some(declared), Some(fixed)) => {
                let fits = |(dim, &size)| stated(dim).is_none_or(|own| own == size);
                let fits = declared.len() == fixed.len() && izip!(declared, fixed).all(fits);
                ensure(fits, format!("it cannot have the shape {}", shapes::show(fixed))).map(|()| fixed.clone())?
            }
            (None, Some(fixed)) => fixed.clone(),
            (Some(declared), None) => izip!(0.., declared.iter().take(MAX_RANK + 1))
                .map(|(axis, dim)| stated(dim).unwrap_or_else(|| self.symbol(input, declared, axis)))
                .collect(),
            (None, None) => return Err(Error::new("it has no rank, so its shape must be given")),
        };
        ensure(dims.len() <= MAX_RANK, format!("an array may have at most {MAX_RANK} dimensions"))?;
        check_size(&dims)?;
        Ok((element_type(ty.data_type.into())?, dims))
    }

    /// A size is at least 1, so that a slice such as `[-1:]` has a static size. Only a cache's length may be 0.
    fn symbol(&mut self, input: &ValueInfo, dims: &[Dimension], axis: i64) -> i64 {
        let (dim, rank) = (&dims[axis as usize], dims.len() as i64);
        let is_named = dim.name.contains(char::is_alphanumeric) && dim.name != "None";
        if let Some(&known) = self.by_name.get(&dim.name).filter(|_| is_named) {
            return known;
        }
        let text = if is_named { dim.name.clone() } else { format!("{}_dim{axis}", input.name) };
        let mut name = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("_");
        if !name.starts_with(char::is_alphabetic) || ["min", "max"].contains(&name.as_str()) {
            name.insert_str(0, "size_");
        }
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        let is_cache = [axis, axis - rank].iter().any(|&axis| self.caches.contains(&(input.name.as_str(), axis)));
        let mut symbol = SizeSymbol::new(&name).within((!is_cache).into(), SizeSymbol::DEFAULT_MAX);
        symbol.typical = (axis == 0 && is_batch_of_large_items(&dims[1..])).then_some(1);
        let size = Size::from(symbol).0;
        self.by_name.insert(dim.name.clone(), size);
        size
    }
}

/// Whether each item of a batch is a whole image or sequence. The code is then tuned for a batch of one, so that all
/// threads share an item. A larger batch only has more tiles.
fn is_batch_of_large_items(item: &[Dimension]) -> bool {
    const MIN_ELEMENTS: f64 = 256.0;
    let sizes = item.iter().map(|dim| dim.size.filter(|&size| size >= 0)).collect::<Option<Vec<_>>>();
    sizes.is_none_or(|sizes| sizes.len() > 1 && sizes.iter().map(|&size| size as f64).product::<f64>() >= MIN_ELEMENTS)
}

/// Raises the typical value of each size that the model divides so far that little would be left of the default. A
/// speech model takes a frame for every 320 samples, and its layers should be tuned for many frames.
pub fn raise_typical_values(function: Op, constraints: &mut Constraints) {
    const MIN_DERIVED: i64 = 16;
    const MAX_TYPICAL: i64 = 1 << 16;
    let types = function.walk().into_iter().flat_map(Op::results).map(|value| value.ty());
    let sizes = types.flat_map(|ty| ty.shape().to_vec()).unique().map(Size);
    let by_symbol = sizes.filter_map(|size| Some((size.symbols().into_iter().exactly_one().ok()?, size)));
    for (symbol, sizes) in by_symbol.into_group_map().into_iter().sorted_by_key(|(symbol, _)| *symbol) {
        let is_enough = |size: &Size, value: i64| size.evaluate(&|_| value).is_none_or(|size| size >= MIN_DERIVED);
        let values = std::iter::successors(Some(symbol.typical_value()), |value| Some(2 * value));
        let most = MAX_TYPICAL.min(symbol.max);
        let mut values = values.take(MAX_TYPICAL.ilog2() as usize).take_while(|&value| value <= most);
        let found = values.find(|&value| sizes.iter().all(|size| is_enough(size, value) || !is_enough(size, most)));
        if let Some(value) = found.filter(|&value| symbol.typical.is_none() && value > symbol.typical_value()) {
            constraints.set_typical(symbol.clone().into(), 2 * value);
        }
    }
}
