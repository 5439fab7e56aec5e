//! Attention and rotary embeddings, as the matmuls and the softmax that the passes know how to fuse.

use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Error, Result, Size};

use super::Site;
use super::algebra::{product, spliced};
use super::indexing::{counter, long};
use super::site::{axis_in, dims_of};
use super::table::Ops;
use super::table::Rule::{Many, One};
use crate::ops::{Array, Element, Padding, ensure};

pub const OPS: Ops = &[
    (
        "Attention",
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap \
         softmax_precision",
        Many(attention),
    ),
    ("LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", Many(linear_attention)),
    ("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", One(rotate)),
];

impl<'m> Site<'_, '_, 'm> {
    /// From `[batch, step, heads * width]` to `[batch, step, heads, width]`.
    fn split_heads(&self, array: Array<'m>, heads: i64) -> Result<Array<'m>> {
        let [batch, steps, features] = dims_of(array)?;
        self.reshape(array, &[batch, steps, heads, self.share(features, heads)?])
    }

    fn join_heads(&self, array: Array<'m>) -> Result<Array<'m>> {
        let [batch, steps, heads, width] = dims_of(array)?;
        self.reshape(array, &[batch, steps, product(&[heads, width])?])
    }

    /// An input as `[batch, head, step, width]`. If its heads are joined, the attribute `heads` counts them.
    fn by_head(&self, position: usize, heads: &str) -> Result<Array<'m>> {
        let array = self.input(position)?;
        if array.rank() == 4 { Ok(array) } else { self.moved(self.split_heads(array, self.int(heads, None)?)?, 2, 1) }
    }

    /// Undoes [`Site::by_head`] for a result that is like the first input.
    fn like_first(&self, array: Array<'m>) -> Result<Array<'m>> {
        let (first, array) = (self.input(0)?, self.ops.converted(array, self.input(0)?.element));
        if first.rank() == 4 { Ok(array) } else { self.join_heads(self.moved(array, 1, 2)?) }
    }

    /// Products of queries and keys times the node's `scale`, whose default follows from the width of a head.
    fn scaled(&self, products: Array<'m>, width: i64) -> Result<Array<'m>> {
        match self.float("scale", 0.0)? {
            0.0 => {
                let width = self.ops.converted(self.list(&[width], &[], Element::S64)?, products.element);
                let factor = self.math([width], |[width]| width.constant(1) / width.unary(ScalarOp::Sqrt))?;
                self.named("multiply", [products, factor])
            }
            scale => self.math([products], |[x]| x * scale),
        }
    }
}

/// What is added to the scores of `queries` steps and `keys` steps: the mask, and -∞ where a key is out of sight.
fn bias<'m>(s: &Site<'_, '_, 'm>, [queries, keys]: [i64; 2], element: Element) -> Result<Option<Array<'m>>> {
    let (left, right) =
        (s.int("left_window_size", -1)?, if s.flag("is_causal", false)? { 0 } else { s.int("right_window_size", -1)? });
    let mask = s.optional(3)?.map(|mask| {
        let (last, minus_infinity) = (axis_in(-1, mask.rank())?, s.identity("maximum", element)?);
        let added = match mask.element {
            Element::PRED => s.named("select", [mask, s.filled(&[], element, 0.0)?, minus_infinity])?,
            _ => s.ops.converted(mask, element),
        };
        // A mask may end before the last key. If its length is open, it is taken to have them all.
        let high = if Size(mask.dims()[last]).is_open() { 0 } else { (Size(keys) - mask.dims()[last]).max(0).0 };
        s.ops.pad(
            added,
            minus_infinity,
            &spliced(&vec![Padding::default(); last + 1], last, &[Padding { high, ..Padding::default() }]),
        )
    });
    let (mask, lengths) = (mask.transpose()?, s.optional(6)?);
    if left < 0 && right < 0 && lengths.is_none() {
        return Ok(mask);
    }
    let past = s.optional(4)?.map_or(Ok(0), |past| dims_of::<4>(past).map(|dims| dims[2]))?;
    let valid = lengths
        .map_or_else(|| s.list(&[keys], &[], Element::S64), |it| s.reshape(it, &[dims_of::<1>(it)?[0], 1, 1, 1]))?;
    let operands = [mask.map_or_else(|| s.filled(&[], element, 0.0), Ok)?, s.ops.converted(valid, Element::S64)];
    let dims = s.broadcast_shape([vec![queries, keys], operands[0].dims(), operands[1].dims()]);
    let bias = s.compute(&dims, element, &operands, |generic, xs| {
        let (query, key) = (counter(generic, dims.len() - 2), counter(generic, dims.len() - 1));
        let position =
            query + if lengths.is_some() { xs[1] - long(generic.body, queries) } else { long(generic.body, past) };
        let limits = [
            lengths.map(|_| key.lt(xs[1])),
            (left >= 0).then(|| key.ge(position - left)),
            (right >= 0).then(|| key.le(position + right)),
        ];
        Ok(limits.into_iter().flatten().fold(xs[0], |bias, is_in_sight| is_in_sight.select(bias, f64::NEG_INFINITY)))
    });
    bias.map(Some)
}

fn attention<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let with_past = |new: usize, past: usize| {
        let new = s.by_head(new, "kv_num_heads")?;
        s.optional(past)?.map_or(Ok(new), |past| s.ops.concatenate(&[past, new], axis_in(2, past.rank())?))
    };
    let (query, keys, values) = (s.widened(s.by_head(0, "q_num_heads")?)?, with_past(1, 4)?, with_past(2, 5)?);
    let [_, heads, steps, width] = dims_of(query)?;
    let shared =
        |array: Array<'m>| s.repeated(s.ops.converted(array, query.element), 1, s.share(heads, array.dims()[1])?);
    let scores = s.scaled(s.einsum("bhqd,bhkd->bhqk", query, shared(keys)?)?, width)?;
    let capped = match s.float("softcap", 0.0)? {
        cap if cap > 0.0 => s.math([scores], |[x]| (x / cap).unary(ScalarOp::Tanh) * cap)?,
        _ => scores,
    };
    let bias = bias(s, [steps, keys.dims()[2]], query.element)?;
    let biased = s.plus(capped, bias)?;
    let weights = s.softmax(biased, 3)?;
    // A query that sees no key gives zeros, where the softmax alone would give NaN.
    let unless_blind = |array: Array<'m>| match bias {
        Some(bias) => {
            let best = s.reduce("maximum", bias, &[bias.rank() - 1], true)?;
            s.math([array, best], |[x, best]| x.unless(best.eq(f64::NEG_INFINITY), 0))
        }
        None => Ok(array),
    };
    let output = s.like_first(unless_blind(s.einsum("bhqk,bhkd->bhqd", weights, shared(values)?)?)?)?;
    let stages = [scores, capped, biased, unless_blind(weights)?];
    let stage = stages
        .get(s.int("qk_matmul_output_mode", 0)? as usize)
        .ok_or_else(|| Error::new("there is no such output mode"))?;
    Ok(vec![output, keys, values, s.ops.converted(*stage, output.element)])
}

fn linear_attention<'m>(s: &Site<'_, '_, 'm>) -> Result<Vec<Array<'m>>> {
    let (query_heads, key_heads) = (s.int("q_num_heads", None)?, s.int("kv_num_heads", None)?);
    let heads = Some(s.int("v_num_heads", 0)?).filter(|&heads| heads != 0).unwrap_or(key_heads);
    let [batch, steps, _] = dims_of(s.input(0)?)?;
    // Each input becomes `[step, batch, head, width]`.
    let by_step = |position: usize, own: i64, wanted: i64| {
        let array = s.shaped(s.input(position)?, &[batch, steps, dims_of::<3>(s.input(position)?)?[2]])?;
        let split = s.split_heads(s.ops.converted(array, Element::F32), own)?;
        s.moved(s.repeated(split, 2, s.share(wanted, own)?)?, 1, 0)
    };
    let outputs = query_heads.max(heads);
    let (queries, keys, values) =
        (by_step(0, query_heads, outputs)?, by_step(1, key_heads, heads)?, by_step(2, heads, heads)?);
    let rule = s.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let decays = rule.starts_with("gated").then(|| by_step(4, heads, heads)).transpose()?;
    let rates = rule.ends_with("delta").then(|| by_step(5, dims_of::<3>(s.input(5)?)?[2], heads)).transpose()?;
    let (dims, past) = ([batch, heads, keys.dims()[3], values.dims()[3]], s.optional(3)?);
    let first = past
        .map_or_else(|| s.filled(&dims, Element::F32, 0.0), |it| s.shaped(s.ops.converted(it, Element::F32), &dims))?;
    let results = s.iterate(steps, &[first], &|s, step, state| {
        let (mut state, key, mut value) = (state[0], s.row(keys, step)?, s.row(values, step)?);
        if let Some(decays) = decays {
            let factors = s.with_unit_axes(s.named("exponential", [s.row(decays, step)?])?, &[3]);
            state = s.named("multiply", [state, factors])?;
        }
        if let Some(rates) = rates {
            let stored = s.einsum("bhkv,bhk->bhv", state, key)?;
            value = s.math([value, stored, s.row(rates, step)?], |[value, stored, rate]| (value - stored) * rate)?;
        }
        let factors = [state, s.with_unit_axes(key, &[3]), s.with_unit_axes(value, &[2])];
        state = s.math(factors, |[state, key, value]| state + key * value)?;
        let read = s.einsum("bhk,bhkv->bhv", s.row(queries, step)?, s.repeated(state, 1, s.share(outputs, heads)?)?)?;
        Ok([state, s.scaled(read, dims[2])?].into_iter().chain(s.wants(2).then_some(state)).collect())
    })?;
    let (element, kept) = (s.input(0)?.element, past.unwrap_or(s.input(0)?).element);
    let states = results.get(2).map(|&states| s.moved(s.ops.converted(states, kept), 0, 1)).transpose()?;
    let output = s.ops.converted(s.join_heads(s.moved(results[1], 0, 1)?)?, element);
    Ok([output, s.ops.converted(results[0], kept)].into_iter().chain(states).collect())
}

fn rotate<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (x, is_interleaved) = (s.by_head(0, "num_heads")?, s.flag("interleaved", false)?);
    let [batch, heads, steps, width] = dims_of(x)?;
    let turned = Some(s.int("rotary_embedding_dim", 0)?).filter(|&size| size != 0).unwrap_or(width);
    let half = s.share(turned, 2)?;
    let table = |position: usize| {
        let table = s.input(position)?;
        let rows = match s.optional(3)? {
            Some(positions) => s.take(table, 0, s.indices(positions, dims_of::<2>(table)?[0])?)?,
            None => table,
        };
        ensure(rows.rank() == 3, "the cosines and sines must be given for each batch and step")?;
        Ok::<_, Error>(s.with_unit_axes(s.part(rows, 2, 0, half)?, &[1]))
    };
    let (axis, dims) = if is_interleaved { (4, [half, 2]) } else { (3, [2, half]) };
    let pairs = s.reshape(s.part(x, 3, 0, turned)?, &[batch, heads, steps, dims[0], dims[1]])?;
    let operands = [s.item(pairs, axis, 0)?, s.item(pairs, axis, 1)?, table(1)?, table(2)?];
    let parts = [
        s.math(operands, |[a, b, cos, sin]| a * cos - b * sin)?,
        s.math(operands, |[a, b, cos, sin]| a * sin + b * cos)?,
    ];
    let rotated = s.reshape(
        s.ops.concatenate(&parts.map(|part| s.with_unit_axes(part, &[axis])), axis)?,
        &[batch, heads, steps, turned],
    )?;
    s.like_first(s.ops.concatenate(&[rotated, s.part(x, 3, turned, width)?], 3)?)
}
