//! Sequences and optional values. They exist only while the model is imported, so their lengths must be constants.

use itertools::Itertools;
use ropt_ir::{Error, Result, Size};

use super::site::axis_in;
use super::table::Ops;
use super::table::Rule::{Any, One};
use super::{Datum, Site};
use crate::ops::{Array, Element, ensure};

pub const OPS: Ops = &[
    (
        "Identity Optional OptionalGetElement",
        "type",
        Any(|s| Ok(vec![s.inputs.first().cloned().unwrap_or(Datum::Absent)])),
    ),
    (
        "OptionalHasElement",
        "",
        One(|s| s.filled(&[], Element::PRED, f64::from(!matches!(s.inputs, [] | [Datum::Absent])))),
    ),
    ("SequenceEmpty", "dtype", Any(|_| Ok(vec![Datum::Sequence(Vec::new())]))),
    ("SequenceConstruct", "", Any(|s| Ok(vec![Datum::Sequence(s.all()?)]))),
    ("SequenceLength", "", One(|s| s.filled(&[], Element::S64, items(s)?.len() as f64))),
    ("SequenceAt", "", One(|s| Ok(items(s)?[position(s, 1, items(s)?.len(), 0)?]))),
    ("SequenceInsert SequenceErase", "", Any(edit)),
    ("SplitToSequence", "axis keepdims", Any(split)),
    ("ConcatFromSequence", "axis new_axis", One(concatenate)),
];

const MAX_LENGTH: i64 = 1 << 16;

fn items<'s, 'm>(s: &Site<'s, '_, 'm>) -> Result<&'s [Array<'m>]> {
    if let Some(Datum::Sequence(items)) = s.inputs.first() {
        Ok(items)
    } else {
        Err(Error::new("input 0 must be a sequence"))
    }
}

/// The position that an input gives, which may lie `beyond` the last item. The default is the last that is allowed.
fn position(s: &Site, input: usize, length: usize, beyond: i64) -> Result<usize> {
    let end = length as i64 + beyond;
    let given = if s.optional(input)?.is_some() { s.size(input)? } else { end - 1 };
    let position = Size(given).constant().map(|at| if at < 0 { at + length as i64 } else { at });
    let outside = || Error::new(format!("a sequence of {length} has no position {}", Size(given)));
    position.filter(|at| (0..end).contains(at)).map(|at| at as usize).ok_or_else(outside)
}

fn edit<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Datum<'m>>> {
    let mut items = items(s)?.to_vec();
    match s.op() {
        "SequenceInsert" => items.insert(position(s, 2, items.len(), 1)?, s.input(1)?),
        _ => _ = items.remove(position(s, 1, items.len(), 0)?),
    }
    Ok(vec![Datum::Sequence(items)])
}

fn split<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Datum<'m>>> {
    let (input, given) = (s.input(0)?, s.optional(1)?);
    let axis = s.axis(0, input.rank())?;
    let sizes = match given {
        Some(list) if list.rank() > 0 => s.sizes(1, "")?,
        _ => {
            let (whole, each) = (Size(input.dims()[axis]), given.map_or(Ok(1), |_| s.size(1))?);
            s.ops.order(1, each, || "the size of a part must be positive".into())?;
            let count = whole.ceil_div(each).constant().filter(|&count| count <= MAX_LENGTH);
            let count = count
                .ok_or_else(|| Error::new(format!("the number of parts must be a constant up to {MAX_LENGTH}")))?;
            (0..count).map(|part| (whole - Size(each) * part).min(each).0).collect()
        }
    };
    let drops_axis = given.is_none() && !s.flag("keepdims", true)?;
    let parts = super::layout::cut(s, input, axis, &sizes)?.into_iter();
    Ok(vec![Datum::Sequence(
        parts.map(|part| if drops_axis { s.item(part, axis, 0) } else { Ok(part) }).try_collect()?,
    )])
}

fn concatenate<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (items, is_new) = (items(s)?, s.flag("new_axis", false)?);
    let is_valid = !items.is_empty() && items.iter().map(|item| item.rank()).all_equal();
    ensure(is_valid, "the sequence must have tensors, all of one rank")?;
    let axis = axis_in(s.int("axis", None)?, items[0].rank() + usize::from(is_new))?;
    s.ops.concatenate(
        &items.iter().map(|&item| if is_new { s.with_unit_axes(item, &[axis]) } else { item }).collect_vec(),
        axis,
    )
}
