//! `If`, `Loop` and `Scan`.
//!
//! What a loop carries keeps its shape from step to step. A loop that changes a shape, or carries a sequence, is unrolled,
//! which needs a constant number of steps.

use itertools::{Itertools, izip};
use ropt_dialects::arith::Expr;
use ropt_dialects::scf;
use ropt_ir::{Builder, Error, Number, Result, Scalar, Size};

use super::site::axis_in;
use super::table::Ops;
use super::table::Rule::{Any, Many};
use super::{Datum, Site};
use crate::ops::{Array, Comparison, Element, Elementwise, Order, ensure};

pub const OPS: Ops = &[
    ("If", "then_branch else_branch", Any(branch)),
    ("Loop", "body", Any(repeat)),
    (
        "Scan",
        "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
        Many(scan),
    ),
];

const MAX_UNROLLED_STEPS: i64 = 4096;

/// Builds one step from its number and the state. It gives the next state, and then the values to stack.
pub type Step<'a, 's, 'p, 'm> = &'a dyn Fn(&Site<'s, 'p, 'm>, Array<'m>, &[Array<'m>]) -> Result<Vec<Array<'m>>>;

fn tensors<'m>(data: &[Datum<'m>]) -> Result<Vec<Array<'m>>> {
    data.iter().map(Datum::tensor).collect()
}

fn data<'m>(arrays: &[Array<'m>]) -> Vec<Datum<'m>> {
    arrays.iter().copied().map(Datum::Tensor).collect()
}

impl<'s, 'p, 'm> Site<'s, 'p, 'm> {
    /// Builds something only to learn its types. Its ops are removed afterwards.
    fn probe<T>(&self, build: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (mut built, depth) = (None, self.importer.depth.get());
        scf::when(Expr::number(self.ops.b, Number::int(Scalar::I1, 0)), |b: Builder<'m>| {
            built = Some(build(&self.at(b)));
            self.importer.probes.borrow_mut().push(b.block().parent());
        });
        self.importer.depth.set(depth);
        built.expect("the body has been built")
    }

    /// The elements at a position along the first axis that is known only at run time.
    pub fn row(&self, array: Array<'m>, position: Array<'m>) -> Result<Array<'m>> {
        let dims = array.dims();
        ensure(!dims.is_empty(), "a scalar has no rows")?;
        if dims.contains(&0) {
            return Ok(self.ops.empty(&dims[1..], array.element));
        }
        self.reshape(
            self.ops.dynamic_slice(array, &self.corner(position, dims.len())?, &[&[1], &dims[1..]].concat())?,
            &dims[1..],
        )
    }

    fn corner(&self, position: Array<'m>, rank: usize) -> Result<Vec<Array<'m>>> {
        Ok([vec![position], vec![self.filled(&[], position.element, 0.0)?; rank - 1]].concat())
    }

    /// Runs `count` steps. Returns the last state, and then each other value with a first axis for the steps.
    pub fn iterate(&self, count: i64, state: &[Array<'m>], step: Step<'_, 's, 'p, 'm>) -> Result<Vec<Array<'m>>> {
        let zero = self.filled(&[], Element::S64, 0.0)?;
        if count == 1 {
            let mut results = step(self, zero, state)?;
            results.iter_mut().skip(state.len()).for_each(|row| *row = self.with_unit_axes(*row, &[0]));
            return Ok(results);
        }
        // Nothing may be folded from the values of the first step, so the probe gets arrays whose elements are unknown.
        let unknown =
            |arrays: &[Array<'m>]| arrays.iter().map(|it| self.ops.empty(&it.dims(), it.element)).collect_vec();
        let arguments = unknown(&[&[zero], state].concat());
        let shapes = self.probe(|s| step(s, arguments[0], &arguments[1..]))?;
        ensure(shapes.len() >= state.len(), "the body has too few outputs")?;
        let stack = |row: &Array<'m>| self.filled(&[vec![count], row.dims()].concat(), row.element, 0.0);
        let first = [state.to_vec(), shapes[state.len()..].iter().map(stack).try_collect()?].concat();
        if count == 0 {
            return Ok(first);
        }
        let limit = self.list(&[count], &[], Element::S64)?;
        let goes_on = |b, carried: &[Array<'m>]| Ok(vec![self.at(b).is_below(carried[0], limit)?]);
        let body = |b, carried: &[Array<'m>]| {
            let (s, (old, stacks)) = (self.at(b), carried[1..].split_at(state.len()));
            let mut results = step(&s, carried[0], old)?;
            for (row, &stack) in izip!(&mut results[state.len()..], stacks) {
                *row = s.ops.dynamic_update_slice(
                    stack,
                    s.with_unit_axes(*row, &[0]),
                    &s.corner(carried[0], stack.rank())?,
                )?;
            }
            Ok([vec![s.successor(carried[0])?], results].concat())
        };
        Ok(self.ops.while_loop(&[vec![zero], first].concat(), &goes_on, &body)?[1..].to_vec())
    }

    fn is_below(&self, a: Array<'m>, b: Array<'m>) -> Result<Array<'m>> {
        self.apply(Elementwise::Compare(Comparison::Lt, Order::Partial), &[a, b])
    }

    fn successor(&self, counter: Array<'m>) -> Result<Array<'m>> {
        self.named("add", [counter, self.filled(&[], counter.element, 1.0)?])
    }
}

fn branch<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Datum<'m>>> {
    let (condition, graphs) = (s.reshape(s.input(0)?, &[])?, [s.graph("then_branch")?, s.graph("else_branch")?]);
    if let Some(known) = s.known_sizes(condition).and_then(|sizes| sizes[0].constant()) {
        return s.run(graphs[usize::from(known == 0)], &[]);
    }
    let elements = s.probe(|s| tensors(&s.run(graphs[0], &[])?))?.iter().map(|array| array.element).collect_vec();
    Ok(data(&s.ops.conditional(condition, 2, &elements, &|b, which| tensors(&s.at(b).run(graphs[which], &[])?))?))
}

fn repeat<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Datum<'m>>> {
    let (graph, state, yes) =
        (s.graph("body")?, s.inputs.get(2..).unwrap_or_default(), s.filled(&[], Element::PRED, 1.0)?);
    ensure(graph.outputs.len() > state.len(), "the body has too few outputs")?;
    let (limit, condition) = (s.optional(0)?.map(|it| s.reshape(it, &[])).transpose()?, s.optional(1)?);
    let step = |s: &Site<'_, '_, 'm>, counter: Array<'m>, state: &[Datum<'m>]| {
        s.run(s.graph("body")?, &[&data(&[counter, yes]), state].concat())
    };
    let is_true = |datum: &Datum<'m>| datum.tensor().is_ok_and(|it| s.known_number(it) == Some(1.0));
    let count = limit.and_then(|limit| s.known_sizes(limit)?[0].checked_add(0)).map(|count| count.max(0));
    // The probe learns whether the shapes stay, and whether the condition is true whatever the state is.
    let unknown = |array: Array<'m>| s.ops.empty(&array.dims(), array.element);
    let sample = tensors(state).and_then(|arrays| {
        let arguments = arrays.iter().copied().map(unknown).collect_vec();
        s.probe(|s| step(s, s.ops.empty(&[], Element::S64), &data(&arguments)))
    });
    let keeps_shapes = sample.as_ref().is_ok_and(|next| {
        izip!(state, &next[1..]).all(|(old, new)| old.tensor().map(Array::shape) == new.tensor().map(Array::shape))
    });
    let is_counted =
        condition.is_none() || is_true(&s.inputs[1]) && sample.as_ref().is_ok_and(|next| is_true(&next[0]));
    match count {
        Some(count) if is_counted && (keeps_shapes || count.is_open()) => {
            let results = s.iterate(count.0, &tensors(state)?, &|s, counter, state| {
                tensors(&step(s, counter, &data(state))?[1..])
            });
            Ok(data(&results?))
        }
        Some(Size(count @ 1..=MAX_UNROLLED_STEPS))
            if !keeps_shapes && (condition.is_none() || is_true(&s.inputs[1])) =>
        {
            let (mut state, mut rows) = (state.to_vec(), vec![Vec::new(); graph.outputs.len() - state.len() - 1]);
            for number in 0..count {
                let results = step(s, s.filled(&[], Element::S64, number as f64)?, &state)?;
                let (next, outputs) = results[1..].split_at(state.len());
                izip!(&mut rows, tensors(outputs)?).for_each(|(rows, row)| rows.push(s.with_unit_axes(row, &[0])));
                state = next.to_vec();
                match s.known_number(results[0].tensor()?).filter(|_| number + 1 < count) {
                    _ if condition.is_none() || number + 1 == count => {}
                    Some(0.0) => break,
                    Some(_) => {}
                    None => return Err(Error::new("a loop that changes shapes must have a constant number of steps")),
                }
            }
            Ok([state, data(&rows.iter().map(|rows| s.ops.concatenate(rows, 0)).collect::<Result<Vec<_>>>()?)].concat())
        }
        _ => {
            let stacks = (state.len()..s.node.outputs.len()).any(|output| s.wants(output));
            ensure(
                !stacks,
                "the number of steps is the size of a scan output, so it must follow from constants and shapes",
            )?;
            ensure(limit.is_some() || condition.is_some(), "the loop never ends")?;
            let first = [s.filled(&[], Element::S64, 0.0)?, s.reshape(condition.unwrap_or(yes), &[])?];
            let goes_on = |b, carried: &[Array<'m>]| {
                let (s, counter) = (s.at(b), carried[0]);
                Ok(vec![
                    limit.map_or(Ok(carried[1]), |limit| s.named("and", [s.is_below(counter, limit)?, carried[1]]))?,
                ])
            };
            let body = |b, carried: &[Array<'m>]| {
                let s = s.at(b);
                let next = tensors(&step(&s, carried[0], &data(&carried[2..]))?[..=state.len()])?;
                let holds = if condition.is_some() { s.reshape(next[0], &[])? } else { yes };
                Ok([&[s.successor(carried[0])?, holds], &next[1..]].concat())
            };
            Ok(data(&s.ops.while_loop(&[&first[..], &tensors(state)?].concat(), &goes_on, &body)?[2..]))
        }
    }
}

fn scan<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    ensure(s.node.opset >= 9, "Scan is supported from opset 9 on")?;
    let (all, graph, count) = (s.all()?, s.graph("body")?, s.int("num_scan_inputs", None)?);
    ensure((1..=all.len() as i64).contains(&count), "num_scan_inputs must be from 1 to the number of inputs")?;
    let (state, scanned) = all.split_at(all.len() - count as usize);
    let entry = |name: &str, at: usize| Ok::<_, Error>(s.ints(name)?.get(at).copied().unwrap_or(0));
    let turned = |array: Array<'m>, name: &str, at: usize| {
        Ok::<_, Error>(if entry(name, at)? == 0 { array } else { s.ops.reverse(array, &[0]) })
    };
    let input = |(at, &array): (usize, &Array<'m>)| {
        turned(s.moved(array, axis_in(entry("scan_input_axes", at)?, array.rank())?, 0)?, "scan_input_directions", at)
    };
    let inputs: Vec<_> = scanned.iter().enumerate().map(input).try_collect()?;
    let steps = inputs[0].dims()[0];
    inputs.iter().try_for_each(|it| {
        s.ops.equate(&it.dims()[..1], &[steps], || "the scanned inputs must be of one length".into())
    })?;
    let mut results = s.iterate(steps, state, &|s, counter, state| {
        let rows: Vec<_> = inputs.iter().map(|&input| s.row(input, counter)).try_collect()?;
        tensors(&s.run(graph, &data(&[state, &rows].concat()))?)
    })?;
    for (at, stack) in results.iter_mut().skip(state.len()).enumerate() {
        let axis = axis_in(entry("scan_output_axes", at)?, stack.rank())?;
        *stack = s.moved(turned(*stack, "scan_output_directions", at)?, 0, axis)?;
    }
    Ok(results)
}
