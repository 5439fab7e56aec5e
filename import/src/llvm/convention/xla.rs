//! XLA's old convention: `(retval, run_options, params, temps, prof_counters)`, where `params` and `temps` are tables
//! of pointers. Its TBAA types spell out each array's shape.

use std::collections::BTreeMap;

use itertools::Itertools;
use ropt_ir::{Error, Result};

use super::{Array, Driver, Role};
use crate::llvm::arguments::{Flow, MAX_BYTES, Shape};
use crate::llvm::program::{Outline, Parameter, Ty};

const POINTER_BYTES: i64 = 8;
const MAX_SLOTS: i64 = 1 << 12;

pub(super) fn is_used_by(function: &Outline) -> bool {
    let mut tags = function.parameters.iter().flat_map(|parameter| &parameter.tags);
    function.parameters.len() == 5
        && function.parameters.iter().all(|parameter| parameter.ty == Ty::Pointer(0))
        && tags.any(|(_, tag)| tag.contains("element_type: "))
}

pub(super) fn bind(driver: &mut Driver, function: &Outline) -> Result<Vec<String>> {
    let [result, _, params, temps, _] = &function.parameters[..] else { unreachable!("there are five") };
    let inputs = table(driver, params, "parameter", Role::Shared(Some(Flow::In)))?;
    let scratch = table(driver, temps, "temporary", Role::Scratch)?;
    // An optimiser may have dropped the tags of the result's stores. Its size is then all that is declared.
    let shape = result.tags.first().map(|(_, tag)| shape(tag)).transpose()?;
    let bytes = shape.as_ref().map_or(result.dereferenceable, Shape::bytes);
    if !(1..=MAX_BYTES).contains(&bytes) {
        return Err(Error::new("neither TBAA metadata nor 'dereferenceable' gives the size of the result"));
    }
    let output =
        driver.array(Array { name: "the result".into(), bytes, shape, role: Role::Shared(Some(Flow::Zeroed)) }, 0);
    Ok(vec![output, "ptr null".into(), inputs, scratch, "ptr null".into()])
}

fn table(driver: &mut Driver, parameter: &Parameter, kind: &str, role: Role) -> Result<String> {
    let loads = parameter.tags.iter().filter_map(|(offset, tag)| Some(((*offset)? / POINTER_BYTES, tag)));
    let tags: BTreeMap<i64, &String> = loads.filter(|(slot, _)| (0..MAX_SLOTS).contains(slot)).collect();
    let mut pointers = Vec::new();
    for slot in 0..tags.last_key_value().map_or(0, |(last, _)| last + 1) {
        let name = format!("{kind} {slot}");
        pointers.push(match tags.get(&slot).map(|tag| shape(tag)).transpose()? {
            Some(shape) => driver.array(Array { name, bytes: shape.bytes(), shape: Some(shape), role }, 0),
            None if role == Role::Scratch => "ptr null".into(),
            None => return Err(Error::new(format!("no TBAA metadata gives the shape of {name}"))),
        });
    }
    Ok(driver.record(&vec!["ptr".into(); pointers.len()], &pointers))
}

/// From text like `element_type: F32 dimensions: 2 dimensions: 3 layout { minor_to_major: 1 minor_to_major: 0 }`.
fn shape(tag: &str) -> Result<Shape> {
    let field = |name: &'static str| {
        tag.split(' ').tuple_windows().filter(move |(key, _)| *key == name).map(|(_, value)| value)
    };
    let numbers = |name| field(name).map(|number| number.parse().unwrap_or(0)).collect::<Vec<i64>>();
    let (dims, order) = (numbers("dimensions:"), numbers("minor_to_major:"));
    let shape = match order.iter().rev().copied().eq(0..order.len() as i64) {
        true => Shape::new(&field("element_type:").next().unwrap_or_default().to_lowercase(), dims),
        false => Err("the layout is not row-major".into()),
    };
    shape.map_err(|problem| Error::new(format!("in the TBAA type '{tag}', {problem}")))
}
