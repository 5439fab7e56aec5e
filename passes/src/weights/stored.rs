//! Weights that a program brings with it, such as the initialisers of an ONNX model.
//!
//! They are the function's last arguments, and each has its value in the attribute [`func::STORED`]. That leaves a choice.
//! By default they are [embedded](embed) as constants, so that the compiled library needs nothing else. A caller that
//! has the model's file anyway can [take them out](take_stored_weights) and bind them like any other weights. The
//! library is then small, and does not depend on their values.

use itertools::{Itertools, izip};
use ropt_dialects::{arith, func};
use ropt_ir::{Attr, Builder, Configurable, Dense, Op, Pass, Result, Type};

use super::Moves;
use crate::interface::WEIGHT;

/// Marks a constant that was a stored weight.
const EMBEDDED: &str = "ropt.stored";

/// The attributes of each argument, and the values of the stored weights among those.
fn arguments(function: Op) -> Result<(Vec<Attr>, Vec<Dense>)> {
    let attrs = function.attr("arg_attrs").as_ref().and_then(Attr::as_array).unwrap_or_default().to_vec();
    let first = attrs.iter().position(|attrs| attrs.get(func::STORED).is_some()).unwrap_or(attrs.len());
    let value = |(position, attrs, ty): (usize, &Attr, Type)| match attrs.get(func::STORED) {
        Some(Attr::Dense(own, elements)) if *own == ty => Ok(elements.clone()),
        _ => Err(function.error(format!(
            "'{}' is for the last arguments, so argument {position} needs a dense value of type {ty}",
            func::STORED
        ))),
    };
    let values = izip!(0.., &attrs, func::signature(function).0).skip(first).map(value).try_collect()?;
    Ok((attrs, values))
}

/// Replaces a function by one in which its stored weights are constants, and returns that.
pub(crate) fn embed(function: Op) -> Result<Op> {
    let (mut attrs, values) = arguments(function)?;
    if values.is_empty() {
        return Ok(function);
    }
    if function.blocks().len() > 1 {
        return Err(function.error("a program with weights must have structured control flow"));
    }
    let ((types, results), inputs) = (func::signature(function), attrs.len() - values.len());
    let new = func::function(Builder::before(function), &func::name(function), &types[..inputs], &results);
    for (name, value) in function.attrs().into_iter().filter(|(name, _)| name != "function_type") {
        new.set_attr(&name, value);
    }
    attrs.truncate(inputs);
    new.set_attr("arg_attrs", Attr::Array(attrs));

    let b = Builder::at_end(new.body());
    let constants = izip!(&types[inputs..], values).map(|(ty, elements)| arith::dense(b, ty, elements)).collect_vec();
    constants.iter().filter_map(|constant| constant.producer()).for_each(|op| op.set_attr(EMBEDDED, Attr::Unit));
    let replacements = new.body().arguments().into_iter().chain(constants);
    izip!(function.body().arguments(), replacements).for_each(|(old, new)| old.replace_uses(new));
    function.body().ops().into_iter().for_each(|op| b.adopt(op));
    function.erase();
    Ok(new)
}

/// Makes the stored weights of the program's function ordinary weights, and returns their values. All weights are bound at
/// once, so it takes none if there are others, which the caller will give later.
#[doc(hidden)]
pub fn take_stored_weights(function: Op) -> Result<Vec<Dense>> {
    let (mut attrs, values) = arguments(function)?;
    if values.is_empty() || attrs.iter().any(|attrs| attrs.get(WEIGHT).is_some()) {
        return Ok(Vec::new());
    }
    for entries in attrs.iter_mut().rev().take(values.len()) {
        if let Attr::Dict(entries) = entries {
            entries.retain(|(name, _)| name != func::STORED);
            entries.push((WEIGHT.into(), Attr::Unit));
        }
    }
    function.set_attr("arg_attrs", Attr::Array(attrs));
    Ok(values)
}

pub(super) fn embedded(main: Op) -> Vec<Op> {
    main.body().ops().into_iter().filter(|op| op.attr(EMBEDDED).is_some()).collect()
}

#[derive(Default)]
pub(crate) struct BindStoredWeights;

impl Configurable for BindStoredWeights {
    const NAME: &'static str = "ropt-bind-stored-weights";
    const SUMMARY: &'static str =
        "Moves the constants that were stored weights into `@ropt.bind`, so that later passes treat them as weights.";
}

impl Pass for BindStoredWeights {
    fn run(&self, root: Op) -> Result<()> {
        super::bind(root, Moves::StoredWeights)
    }
}
