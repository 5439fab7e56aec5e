//! The loops of an online softmax: one over blocks of queries, and inside it one over blocks of keys.
//!
//! All blocks along a dimension have one size. If that does not divide the dimension, the last block moves back until it
//! fits. Queries that it repeats get the same results again, and keys that it repeats are left out.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::ropt::offset;
use ropt_dialects::{scf, size, tensor};
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Size, Value};

use super::analysis::{Softmax, Sum, only_read};
use super::online::{filled, reduced, rescaling, resized, scale_of_sums, shift};
use super::skip::Skip;
use crate::graph::{BodyBuilder, Node, TermKind, compose, write_node};

/// How one dimension is cut.
#[derive(Clone, Copy)]
struct Cut {
    length: Size,
    count: Size,
    extent: Size,
    /// The symbol for the start of the current block.
    start: Size,
}

impl Cut {
    fn new(length: i64, block: i64, symbol: usize) -> Self {
        let (length, count) = (Size(length), Size(length).ceil_div(block));
        // The blocks are whole vectors. A static length often has such a divisor near the block's size.
        let exact = (block / 2 + 1..=block).rfind(|&extent| extent % 8 == 0 && length.is_multiple_of(extent));
        let extent = exact.map_or_else(|| (length.ceil_div(count.max(1) * 8) * 8).min(length).min(block), Size);
        let start = offset::symbol(symbol, length.bounds().max).into();
        Self { length, count: length.ceil_div(extent.max(1)), extent, start }
    }

    /// The start of a block, and how many of its elements the block before has had.
    fn place<'m>(&self, number: Expr<'m>) -> [Expr<'m>; 2] {
        let b = number.builder();
        let start = (number * size::expr(b, self.extent)).min(size::expr(b, self.length - self.extent));
        [start, number * size::expr(b, self.extent) - start]
    }
}

/// Builds the ops of one block.
pub(super) struct Blocks<'a, 'm> {
    pub softmax: &'a Softmax<'m>,
    queries: Cut,
    keys: Cut,
    /// The symbol for the number of keys that the block repeats, unless none does.
    repeated: Option<Size>,
}

pub(super) fn replace<'m>(softmax: &Softmax<'m>, block: i64) {
    let maximum = &softmax.maximum;
    let (queries, keys) =
        (Cut::new(maximum.shape[softmax.queries], block, 0), Cut::new(maximum.reduction()[0], block, 1));
    let repeated =
        (keys.count * keys.extent != keys.length).then(|| offset::symbol(2, keys.extent.bounds().max).into());
    let results = Blocks { softmax, queries, keys, repeated }.all_queries(softmax.make_room());
    softmax.replace(results[0], &results[1..]);
}

impl<'m> Blocks<'_, 'm> {
    /// The loops of the maximum, for one block.
    pub fn loops(&self) -> Vec<i64> {
        let mut loops = [&self.softmax.maximum.shape[..], &[self.keys.extent.0]].concat();
        loops[self.softmax.queries] = self.queries.extent.0;
        loops
    }

    /// The loops of the maximum in terms of a block's.
    pub fn position(&self) -> Vec<AffineExpr> {
        let mut at = AffineExpr::dims(self.softmax.maximum.shape.len() + 1);
        for (dim, cut) in [(self.softmax.queries, self.queries), (at.len() - 1, self.keys)] {
            at[dim] = at[dim].clone() + cut.start;
        }
        at
    }

    /// The maximum and then each sum: its whole shape, its dimension of queries, and the value that it starts from.
    fn states(&self) -> Vec<(&[i64], usize, Number)> {
        let Softmax { maximum, sums, queries, .. } = self.softmax;
        let of_sum = |sum: &Sum| {
            (sum.at[*queries].as_dim().expect("the queries are a loop"), Number::int(sum.node.elements[0], 0))
        };
        let sums = sums.iter().map(|sum| (&sum.node.shape[..], of_sum(sum).0, of_sum(sum).1));
        [(&maximum.shape[..], *queries, Number::float(maximum.elements[0], f64::NEG_INFINITY))]
            .into_iter()
            .chain(sums)
            .collect()
    }

    fn all_queries(&self, b: Builder<'m>) -> Vec<Value<'m>> {
        let (states, skip) = (self.states(), Skip::of(self, b));
        let wholes = states.iter().map(|(shape, _, start)| tensor::empty(b, shape, start.ty())).collect_vec();
        scf::repeat(Expr::index(b, 0)..size::expr(b, self.queries.count), &wholes, |number, wholes| {
            let (b, [first_query, _]) = (number.builder(), self.queries.place(number));
            let start = |&(shape, dim, start): &(&[i64], usize, Number)| {
                filled(b, &[&shape[..dim], &[self.queries.extent.0], &shape[dim + 1..]].concat(), start)
            };
            let starts = states.iter().map(start).collect_vec();
            let parts = scf::repeat(Expr::index(b, 0)..size::expr(b, self.keys.count), &starts, |number, state| {
                let (b, [first_key, repeated]) = (number.builder(), self.keys.place(number));
                let next = match &skip {
                    Some(skip) => skip.unless_empty(b, self, state, |b| self.step(b, state)),
                    None => self.step(b, state),
                };
                let offsets = [first_query, first_key, repeated].map(Expr::value);
                b.block().ops().into_iter().for_each(|op| offset::bind(op, &offsets));
                next
            });
            let store = |(part, &whole, (shape, dim, _)): (Value<'m>, &Value<'m>, &(&[i64], usize, Number))| {
                let corner =
                    (0..shape.len()).map(|at| if at == *dim { first_query.value() } else { arith::index(b, 0) });
                tensor::insert_slice(b, part, whole, &corner.collect_vec())
            };
            izip!(parts, wholes, &states).map(store).collect()
        })
    }

    /// Adds one of the softmax's terms, for the current block. `exponential` stands for the one in a weight.
    pub fn term(
        &self,
        b: Builder<'m>,
        builder: &mut BodyBuilder<Value<'m>>,
        term: usize,
        exponential: Option<usize>,
    ) -> usize {
        let (body, operands) = self.softmax.terms.finish(&[term]);
        builder.inline(&body, &operands, &self.position(), |builder, term| match &term.kind {
            TermKind::Accumulator(_) => exponential,
            TermKind::Read(operand, index) => {
                let (tensor, index) = self.contraction(b, self.softmax.contractions.get(&operands[*operand])?, index);
                Some(builder.read(tensor, &index, term.ty))
            }
            _ => None,
        })[0]
    }

    /// The part of a contraction that the block reads at `index`, and the index into that part.
    fn contraction(
        &self,
        b: Builder<'m>,
        node: &Node<Value<'m>>,
        index: &[AffineExpr],
    ) -> (Value<'m>, Vec<AffineExpr>) {
        let (mut loops, mut at, mut index) = (node.loops(), AffineExpr::dims(node.loops().len()), index.to_vec());
        for cut in [self.queries, self.keys] {
            let dim = index.iter().position(|at| at.invariant_part() == cut.start).expect("the analysis has found it");
            (loops[dim], at[dim], index[dim]) =
                (cut.extent.0, at[dim].clone() + cut.start, index[dim].clone() + -cut.start);
        }
        let ((shape, reduction), init) = (loops.split_at(node.shape.len()), node.inits()[0]);
        let init = match init.produced_by("linalg.fill") {
            Some(fill) => linalg::fill(b, fill.operand(0), shape),
            None => linalg::view(b, Access::new(init, at[..shape.len()].to_vec()), shape),
        };
        let mut builder = BodyBuilder::new(&loops);
        let results = builder.inline(node.body().expect("it is a reduction"), &node.operands, &at, |_, _| None);
        (write_node(b, &Node::reduce(shape, reduction, &builder, &results, &[init]))[0], index)
    }

    /// `term`, or `instead` for a key that the block before has had.
    fn unless_repeated(&self, builder: &mut BodyBuilder<Value<'m>>, term: usize, key: usize, instead: f64) -> usize {
        let (Some(repeated), ty) = (self.repeated, builder.term(term).ty) else { return term };
        let compared = [AffineExpr::dim(key), repeated.into()].map(|it| builder.index(&it));
        let compared = compared.map(|it| builder.apply(ScalarOp::IndexCast, &[it], Scalar::I32));
        let choices = [
            builder.apply(ScalarOp::CmpI(IntTest::Sge), &compared, Scalar::I1),
            term,
            builder.constant(Number::float(ty, instead)),
        ];
        builder.apply(ScalarOp::Select, &choices, ty)
    }

    /// The maximum and the sums after one more block.
    fn step(&self, b: Builder<'m>, state: &[Value<'m>]) -> Vec<Value<'m>> {
        let (loops, ty) = (self.loops(), state[0].element());
        let (rank, all) = (loops.len() - 1, AffineExpr::dims(loops.len()));
        let mut builder = BodyBuilder::new(&loops);
        let scores = self.term(b, &mut builder, self.softmax.scores, None);
        let scores = self.unless_repeated(&mut builder, scores, rank, f64::NEG_INFINITY);
        let scores = write_node(b, &Node::map(&loops, &builder, &[scores]))[0];

        let mut builder = BodyBuilder::new(&loops);
        let score = builder.read(scores, &all, ty);
        let highest = reduced(
            b,
            builder,
            (ScalarOp::MaximumF, score),
            filled(b, &loops[..rank], Number::float(ty, f64::NEG_INFINITY)),
            &loops[rank..],
        );
        let generic = Generic::map(b, &[state[0], highest].map(Access::identity), &loops[..rank], ty);
        let maxima = generic.finish(&[generic.inputs[0].max(generic.inputs[1])])[0];

        let mut builder = BodyBuilder::new(&loops);
        let (score, maximum) = (builder.read(scores, &all, ty), builder.read(maxima, &all[..rank], ty));
        let shifts = [score, shift(&mut builder, maximum)];
        let exponential = rescaling(&mut builder, shifts, ty);
        let exponentials = write_node(b, &Node::map(&loops, &builder, &[exponential]))[0];

        let mut builder = BodyBuilder::new(&loops[..rank]);
        let both = [state[0], maxima].map(|maxima| builder.read(maxima, &all[..rank], ty));
        let scale = scale_of_sums(&mut builder, both, if ty.is_half() { Scalar::F32 } else { ty });
        let scales = write_node(b, &Node::map(&loops[..rank], &builder, &[scale]))[0];

        let sums = izip!(&self.softmax.sums, &state[1..])
            .map(|(sum, &old)| self.add_block(b, sum, [old, scales, exponentials]));
        [maxima].into_iter().chain(sums).collect()
    }

    fn add_block(&self, b: Builder<'m>, sum: &Sum<'m>, [old, scales, exponentials]: [Value<'m>; 3]) -> Value<'m> {
        let (loops, shape, ty) = (self.loops(), old.ty().shape().to_vec(), old.element());
        let (rank, key) = (loops.len() - 1, shape.len());
        let mut builder = BodyBuilder::new(&loops);
        let exponential = builder.read(exponentials, &AffineExpr::dims(loops.len()), exponentials.element());
        let mut weight = self.term(b, &mut builder, sum.weight, Some(exponential));
        if sum.pulled.has_factors {
            weight = self.unless_repeated(&mut builder, weight, rank, 0.0);
        }
        let weights = write_node(b, &Node::map(&loops, &builder, &[weight]))[0];

        let mut builder = BodyBuilder::new(&[&shape[..], &loops[rank..]].concat());
        let mut summand = builder.read(weights, &sum.at, weights.element());
        if let Some((operand, index)) = sum.factor.and_then(|factor| only_read(sum.node.body()?, factor)) {
            let mut at = AffineExpr::dims(key + 1);
            let queries = sum.at[self.softmax.queries].as_dim().expect("the queries are a loop");
            at[queries] = at[queries].clone() + self.queries.start;
            let values = self.values(
                b,
                sum.node.operands[operand],
                index.iter().position(|at| at.uses(key)).expect("it has the axis"),
            );
            let value = builder.read(values, &compose(index, &at), values.element());
            let factors = [summand, resized(&mut builder, value, ty)];
            summand = builder.apply(ScalarOp::MulF, &factors, ty);
        }
        let added =
            reduced(b, builder, (ScalarOp::AddF, summand), filled(b, &shape, Number::int(ty, 0)), &loops[rank..]);
        let reads = [Access::identity(old), Access::new(scales, sum.at[..rank].to_vec()), Access::identity(added)];
        let generic = Generic::map(b, &reads, &shape, ty);
        generic.finish(&[generic.inputs[0] * generic.inputs[1].resize(ty) + generic.inputs[2]])[0]
    }

    /// The block's part of a sum's other factor, whose dimension `dim` is the softmax's axis.
    fn values(&self, b: Builder<'m>, whole: Value<'m>, dim: usize) -> Value<'m> {
        let (mut shape, mut index) = (whole.ty().shape().to_vec(), AffineExpr::dims(whole.ty().shape().len()));
        (shape[dim], index[dim]) = (self.keys.extent.0, AffineExpr::dim(dim) + self.keys.start);
        let mut builder = BodyBuilder::new(&shape);
        let value = builder.read(whole, &index, whole.element());
        let value = self.unless_repeated(&mut builder, value, dim, 0.0);
        write_node(b, &Node::map(&shape, &builder, &[value]))[0]
    }
}
