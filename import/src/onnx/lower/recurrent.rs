//! Recurrent layers. The inputs' share of the gates is one matmul for all steps, and the loop adds the state's share.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_ir::{Error, Result, Size};

use super::Site;
use super::algebra::product;
use super::elementwise::Activation;
use super::indexing::reversed_up_to;
use super::site::dims_of;
use super::table::Ops;
use super::table::Rule::Many;
use crate::ops::{Array, Element, ensure};

pub const OPS: Ops = &[(
    "GRU LSTM RNN",
    "activation_alpha activation_beta activations clip direction hidden_size input_forget layout linear_before_reset",
    Many(layer),
)];

/// One direction of a layer.
struct Cell<'m> {
    hidden: i64,
    /// The weights of the state, as `[gates * hidden, hidden]`, and the bias that goes with them.
    weights: Array<'m>,
    bias: Array<'m>,
    /// An LSTM's weights of its cell state, for the input, output and forget gates.
    peepholes: Option<Array<'m>>,
    activations: Vec<Activation>,
    clip: f64,
}

impl<'m> Cell<'m> {
    /// The rows or columns of some gates.
    fn gates(&self, s: &Site<'_, '_, 'm>, array: Array<'m>, axis: usize, first: i64, count: i64) -> Result<Array<'m>> {
        s.part(array, axis, (Size(self.hidden) * first).0, (Size(self.hidden) * (first + count)).0)
    }

    /// The state's share of some gates.
    fn recurrence(&self, s: &Site<'_, '_, 'm>, state: Array<'m>, first: i64, count: i64) -> Result<Array<'m>> {
        let products = s.einsum("bh,gh->bg", state, self.gates(s, self.weights, 0, first, count)?)?;
        s.plus(products, Some(self.gates(s, self.bias, 0, first, count)?))
    }

    fn activate(&self, which: usize, x: Expr<'m>) -> Expr<'m> {
        self.activations[which].of(if self.clip.is_finite() { x.max(-self.clip).min(self.clip) } else { x })
    }

    /// The next state, from the inputs' share of the gates.
    fn step(&self, s: &Site<'_, '_, 'm>, inputs: Array<'m>, state: &[Array<'m>]) -> Result<Vec<Array<'m>>> {
        let gate = |gates: Array<'m>, number: i64| self.gates(s, gates, 1, number, 1);
        match s.op() {
            "RNN" => Ok(vec![s.math([inputs, self.recurrence(s, state[0], 0, 1)?], |[x, h]| self.activate(0, x + h))?]),
            "GRU" => {
                let shares = [self.gates(s, inputs, 1, 0, 2)?, self.recurrence(s, state[0], 0, 2)?];
                let gates = s.math(shares, |[x, h]| self.activate(0, x + h))?;
                let past = match s.flag("linear_before_reset", false)? {
                    true => s.named("multiply", [gate(gates, 1)?, self.recurrence(s, state[0], 2, 1)?])?,
                    false => self.recurrence(s, s.named("multiply", [gate(gates, 1)?, state[0]])?, 2, 1)?,
                };
                let operands = [state[0], gate(gates, 0)?, gate(inputs, 2)?, past];
                Ok(vec![s.math(operands, |[old, z, x, past]| (-z + 1) * self.activate(1, x + past) + z * old)?])
            }
            _ => {
                let gates = s.named("add", [inputs, self.recurrence(s, state[0], 0, 4)?])?;
                let opened = |number: i64, cell: Array<'m>| match self.peepholes {
                    Some(all) => {
                        let operands = [gate(gates, number)?, self.gates(s, all, 0, number, 1)?, cell];
                        s.math(operands, |[x, weight, cell]| self.activate(0, x + weight * cell))
                    }
                    None => s.math([gate(gates, number)?], |[x]| self.activate(0, x)),
                };
                let input = opened(0, state[1])?;
                let forget =
                    if s.flag("input_forget", false)? { s.math([input], |[x]| -x + 1)? } else { opened(2, state[1])? };
                let operands = [state[1], forget, input, gate(gates, 3)?];
                let cell = s.math(operands, |[old, forget, input, x]| forget * old + input * self.activate(1, x))?;
                Ok(vec![
                    s.math([opened(1, cell)?, cell], |[output, cell]| output * self.activations[2].of(cell))?,
                    cell,
                ])
            }
        }
    }
}

/// The functions of all directions. Each takes the next alpha and the next beta, if it has such a parameter.
fn activations(s: &Site, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let stated = s.texts("activations")?.iter().map(String::as_str).collect_vec();
    let names = if stated.is_empty() { defaults.repeat(directions) } else { stated };
    ensure(names.len() >= defaults.len() * directions, "there are too few activations")?;
    let mut lists = [s.floats("activation_alpha")?.iter(), s.floats("activation_beta")?.iter()];
    let with_parameters = |name: &str| {
        let mut function = Activation::named(name)?;
        for (parameter, list) in function.parameters.iter_mut().zip(&mut lists).take(function.count) {
            *parameter = list.next().map_or(*parameter, |&number| number.into());
        }
        Ok::<_, Error>(function)
    };
    names.into_iter().map(with_parameters).collect()
}

fn layer<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let (gates, defaults, states): (i64, &[&str], usize) = match s.op() {
        "RNN" => (1, &["Tanh"], 1),
        "GRU" => (3, &["Sigmoid", "Tanh"], 1),
        _ => (4, &["Sigmoid", "Tanh", "Tanh"], 2),
    };
    let backwards: &[bool] = match s.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let (batch_axis, directions) = (usize::from(!s.flag("layout", false)?), backwards.len() as i64);
    let x = s.moved(s.widened(s.input(0)?)?, batch_axis, 1)?;
    let ([steps, batch, features], [_, _, hidden]) = (dims_of(x)?, dims_of(s.input(2)?)?);
    let (rows, activations) = (product(&[gates, hidden])?, activations(s, defaults, backwards.len())?);
    let lengths = s.optional(4)?.map(|it| s.indices(s.shaped(it, &[batch])?, (Size(steps) + 1).0)).transpose()?;

    let direction = |(number, &is_backwards): (usize, &bool)| {
        // An input that has a part for each direction along `axis`, and is zero by default.
        let own = |position: usize, axis: usize, dims: &[i64]| match s.optional(position)? {
            Some(all) => {
                let all =
                    s.shaped(s.moved(s.ops.converted(all, x.element), axis, 0)?, &[&[directions], dims].concat())?;
                s.item(all, 0, number as i64)
            }
            None => s.filled(dims, x.element, 0.0),
        };
        let turned = |array: Array<'m>| match lengths {
            _ if !is_backwards => Ok(array),
            Some(lengths) => reversed_up_to(s, array, lengths, [0, 1]),
            None => Ok(s.ops.reverse(array, &[0])),
        };
        let biases = s.reshape(own(3, 0, &[product(&[2, rows])?])?, &[2, rows])?;
        let cell = Cell {
            hidden,
            weights: own(2, 0, &[rows, hidden])?,
            bias: s.item(biases, 0, 1)?,
            peepholes: s.optional(7)?.map(|_| own(7, 0, &[product(&[3, hidden])?])).transpose()?,
            activations: activations[number * defaults.len()..].to_vec(),
            clip: s.float("clip", f32::INFINITY)?,
        };
        let inputs =
            s.plus(s.einsum("tbf,gf->tbg", turned(x)?, own(1, 0, &[rows, features])?)?, Some(s.item(biases, 0, 0)?))?;
        let first: Vec<_> =
            (5..5 + states).map(|position| own(position, 1 - batch_axis, &[batch, hidden])).try_collect()?;
        let mut results = s.iterate(steps, &first, &|s, step, state| {
            let mut next = cell.step(s, s.row(inputs, step)?, state)?;
            next.push(next[0]);
            let Some(lengths) = lengths else { return Ok(next) };
            // After the end of a sequence, its state stays and its output is zero.
            let is_running = s.map([step, s.with_unit_axes(lengths, &[1])], Element::PRED, |[step, length]| {
                crate::ops::scalar::to_pred(step.lt(length))
            })?;
            let kept = state.iter().copied().chain([s.filled(&[], x.element, 0.0)?]);
            next.into_iter().zip(kept).map(|(new, old)| s.named("select", [is_running, new, old])).collect()
        })?;
        results.rotate_right(1);
        results[0] = turned(results[0])?;
        Ok(results)
    };
    let by_direction = backwards.iter().enumerate().map(direction).collect::<Result<Vec<_>>>()?;
    let output = |position: usize| {
        let axis = usize::from(position == 0);
        let parts = by_direction.iter().map(|results| s.with_unit_axes(results[position], &[axis])).collect_vec();
        let joined = s.ops.converted(s.ops.concatenate(&parts, axis)?, s.input(0)?.element);
        if batch_axis == 1 { Ok(joined) } else { s.moved(joined, axis + 1, 0) }
    };
    (0..=states).map(output).collect()
}
