//! Stable sorts. A sort first finds the order of each row, and then reads its arrays in that order.
//!
//! | comparator | rows | method |
//! | --- | --- | --- |
//! | compares [keys] | only their first few elements are used | [selection], and then a sort of what is left |
//! | compares keys | short | each element counts those before it, with no branch and in vectors |
//! | compares keys | long | a [radix] sort for each word of the keys, from the last |
//! | any other | any | a [merge] sort |
//!
//! A GPU takes a [merge sort of its own](merge_path) in place of the radix sort, if the length is static. Otherwise, and for any
//! other comparator, it takes the bitonic network that defines the op.

mod keys;
mod merge;
mod merge_path;
mod radix;
mod selection;
mod tasks;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::linalg::{self, Access, Generic, Structured};
use ropt_dialects::ropt::{ScalarFunction, Sort};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Builder, Configurable, Number, Op, Pass, Result, Scalar, Size, Value};

use self::keys::Keys;
use super::{Machine, expand, spliced, with_elements};

/// Up to this length, counting is faster than a radix sort.
const MAX_SHORT_ROW: i64 = 64;

#[derive(Default)]
pub(super) struct LowerSorts;

impl Configurable for LowerSorts {
    const NAME: &'static str = "ropt-lower-sorts";
    const SUMMARY: &'static str = "Makes each `ropt.sort` a radix sort if its comparator compares keys, and otherwise a merge sort. If only the first elements are used, it selects those first.";
}

impl Pass for LowerSorts {
    fn run(&self, root: Op) -> Result<()> {
        for op in with_elements(root, Sort::NAME).into_iter().filter_map(Sort::cast) {
            Sorter::new(op, Machine::of(root)?).lower();
        }
        Ok(())
    }
}

/// For a GPU: a list of integers in the order of unsigned numbers, and the position that each comes from.
pub(super) fn sorted_with_positions<'m>(b: Builder<'m>, keys: Value<'m>) -> [Value<'m>; 2] {
    let sorter = Sorter::new(by_unsigned_keys(b, &[keys], 0), Machine::Gpu);
    let comparator = Keys::of(ScalarFunction(sorter.op.op().body())).expect("it compares keys");
    let order = sorter.order(&sorter.words(&comparator, &[keys]));
    let sorted = sorter.gathered(keys, order);
    sorter.op.op().erase();
    [sorted, order]
}

/// A sort of several arrays by the first.
fn by_unsigned_keys<'m>(b: Builder<'m>, arrays: &[Value<'m>], dim: usize) -> Sort<'m> {
    let op = Sort::build(b, arrays, dim as i64, &arrays.iter().map(|array| array.ty()).collect_vec());
    let types = arrays.iter().flat_map(|array| [array.element(); 2]).collect_vec();
    let Ok(_) = ScalarFunction::define(op.op(), &types, |b, pairs| {
        let precedes = Expr::new(b, pairs[0]).binary(ScalarOp::CmpI(IntTest::Ult), Expr::new(b, pairs[1]));
        Ok::<_, std::convert::Infallible>(vec![precedes.value()])
    });
    op
}

/// Its own tensors have the sorted dimension last.
struct Sorter<'m> {
    b: Builder<'m>,
    op: Sort<'m>,
    dim: usize,
    /// The other dimensions.
    rows: Vec<i64>,
    machine: Machine,
}

/// A tensor of `i32` that holds one word of each element's keys, and the number of bits that it uses.
type Word<'m> = (Value<'m>, u32);

fn length(rows: Value) -> i64 {
    *rows.ty().shape().last().expect("a row is a dimension")
}

impl<'m> Sorter<'m> {
    fn new(op: Sort<'m>, machine: Machine) -> Self {
        let dim = op.dim() as usize;
        Self { b: Builder::before(op.op()), op, dim, rows: spliced(op.inputs()[0].ty().shape(), dim, &[]), machine }
    }

    fn lower(&self) {
        let (op, comparator) = (self.op.op(), ScalarFunction(self.op.op().body()));
        let inputs = self.op.inputs().into_iter().map(|input| self.dim_last(input)).collect_vec();
        let row = Size(length(inputs[0]));
        let needs_network = matches!(self.machine, Machine::Gpu) && row.is_open() && !row.is_at_most(MAX_SHORT_ROW);
        let (keys, count) = (Keys::of(comparator), self.used_length());
        let order = match (keys, &self.machine) {
            (Some(keys), _) if self.selects(&keys, count) => self.first_in_order(&keys, &inputs, count),
            (Some(keys), _) if !needs_network => {
                let words = self.words(&keys, &inputs);
                // One narrow result can travel with its keys, which saves reading it at random afterwards.
                let used = op.results().into_iter().positions(Value::is_used).exactly_one();
                if let (&[word], Ok(only)) = (&words[..], used)
                    && inputs[only].element().bits() <= 32
                {
                    let mut results = self.op.inputs();
                    results[only] = self.dim_back(self.carried(word, inputs[only]));
                    return op.replace(&results);
                }
                self.order(&words)
            }
            (None, Machine::Processor(target)) => merge::order(self.b, &inputs, comparator, target),
            _ => return drop(expand(op)),
        };
        let sorted = inputs.iter().map(|&input| self.dim_back(self.gathered(input, order))).collect_vec();
        // Any slices of the results stay valid, since they use no more than has been computed.
        op.replace(&sorted);
    }

    fn dim_last(&self, tensor: Value<'m>) -> Value<'m> {
        let mut index = AffineExpr::dims(self.rows.len() + 1);
        index[self.dim..].rotate_right(1);
        linalg::view(self.b, Access::new(tensor, index), &self.shape(tensor.ty().shape()[self.dim]))
    }

    fn dim_back(&self, tensor: Value<'m>) -> Value<'m> {
        let (mut index, mut shape) = (AffineExpr::dims(self.rows.len() + 1), tensor.ty().shape().to_vec());
        index[self.dim..].rotate_left(1);
        shape[self.dim..].rotate_right(1);
        linalg::view(self.b, Access::new(tensor, index), &shape)
    }

    fn shape(&self, length: i64) -> Vec<i64> {
        [&self.rows[..], &[length]].concat()
    }

    /// An elementwise op on rows, which also gets the position in the row.
    fn map(
        &self,
        length: i64,
        inputs: &[Value<'m>],
        ty: Scalar,
        formula: impl FnOnce(&Generic<'m>) -> Expr<'m>,
    ) -> Value<'m> {
        let generic =
            Generic::map(self.b, &inputs.iter().copied().map(Access::identity).collect_vec(), &self.shape(length), ty);
        generic.finish(&[formula(&generic)])[0]
    }

    fn positions(&self, length: i64) -> Value<'m> {
        self.map(length, &[], Scalar::I32, |generic| generic.index(self.rows.len()).resize(Scalar::I32))
    }

    /// The element at a position in the body's own row.
    fn look_up(&self, generic: &Generic<'m>, rows: Value<'m>, position: Expr<'m>) -> Expr<'m> {
        let index = (0..self.rows.len()).map(|dim| generic.index(dim)).chain([position.resize(Scalar::Index)]);
        element_at(generic.body, rows, &index.collect_vec())
    }

    fn gathered(&self, rows: Value<'m>, order: Value<'m>) -> Value<'m> {
        self.map(length(order), &[order], rows.element(), |generic| self.look_up(generic, rows, generic.inputs[0]))
    }

    fn words(&self, keys: &Keys<'m>, inputs: &[Value<'m>]) -> Vec<Word<'m>> {
        let word = |number: usize| {
            self.map(length(inputs[0]), inputs, Scalar::I32, |it| keys.words(it.body, &it.inputs)[number])
        };
        izip!((0..).map(word), keys.widths()).take(keys.widths().len()).collect()
    }

    /// For each place in the sorted rows, the position that its element comes from.
    fn order(&self, words: &[Word<'m>]) -> Value<'m> {
        let (&last, others) = words.split_last().expect("there is a key");
        let order = self.carried(last, self.positions(length(last.0)));
        others.iter().rfold(order, |order, &(word, bits)| self.carried((self.gathered(word, order), bits), order))
    }

    /// `payload`, whose elements have at most 32 bits, in the order of one word.
    fn carried(&self, (word, bits): Word<'m>, payload: Value<'m>) -> Value<'m> {
        let (length, ty) = (length(word), payload.element());
        let pattern = |value: Expr<'m>, to: Scalar| value.to_bits().resize_unsigned(to);
        let sorted = match &self.machine {
            _ if Size(length).is_at_most(MAX_SHORT_ROW) => self
                .by_counting(word, self.map(length, &[payload], Scalar::I32, |it| pattern(it.inputs[0], Scalar::I32))),
            Machine::Processor(target) => {
                let pairs = self.map(length, &[word, payload], Scalar::I64, |it| {
                    (pattern(it.inputs[0], Scalar::I64) << 32) | pattern(it.inputs[1], Scalar::I64)
                });
                radix::sort(self.b, pairs, bits, target)
            }
            Machine::Gpu if Size(length).is_open() => {
                return expand(by_unsigned_keys(self.b, &[word, payload], self.rows.len()).op())[1];
            }
            Machine::Gpu => return self.by_merge_paths(word, payload, length),
        };
        self.map(length, &[sorted], ty, |it| it.inputs[0].resize(ty.as_integer()).bitcast(ty))
    }

    /// An element's rank is the number of elements before it in the order. Each place then finds the one with its rank.
    fn by_counting(&self, word: Value<'m>, payload: Value<'m>) -> Value<'m> {
        let (b, rank, shape) = (self.b, self.rows.len(), self.shape(length(word)));
        let other =
            |rows: Value<'m>| Access::new(rows, [AffineExpr::dims(rank), vec![AffineExpr::dim(rank + 1)]].concat());
        let sum = |reads: &[Access<'m>], term: &dyn Fn([Expr<'m>; 4]) -> Expr<'m>| {
            let zeros = linalg::fill(b, arith::constant(b, Number::int(Scalar::I32, 0)), &shape);
            let generic = Generic::new(b, reads, &[zeros], &[length(word)]);
            let [own, other] = [rank, rank + 1].map(|dim| generic.index(dim).resize(Scalar::I32));
            generic.finish(&[generic.accumulators[0] + term([generic.inputs[0], generic.inputs[1], own, other])])[0]
        };
        let ranks = sum(&[Access::identity(word), other(word)], &|[key, rival, own, other]| {
            (rival.binary(ScalarOp::CmpI(IntTest::Ult), key) | (rival.eq(key) & other.lt(own)))
                .resize_unsigned(Scalar::I32)
        });
        sum(&[other(ranks), other(payload)], &|[rank, value, own, _]| rank.eq(own).select(value, 0))
    }
}

/// One element of a tensor. A view is looked through, and an iota computed, so that neither is ever stored.
fn element_at<'m>(b: Builder<'m>, tensor: Value<'m>, index: &[Expr<'m>]) -> Expr<'m> {
    let values = index.iter().map(|at| at.value()).collect_vec();
    let is_map = |it: &Structured| it.inits.len() == 1 && it.inits[0].index == AffineExpr::dims(it.loops.len());
    let Some(Structured { inputs, body, .. }) = tensor.producer().and_then(Structured::of).filter(is_map) else {
        return Expr::new(b, tensor::extract(b, tensor, &values));
    };
    let (ops, result) = (body.ops(), body.passed()[0]);
    match (&inputs[..], &ops[..]) {
        ([source], [_]) if result == body.arguments()[0] && source.tensor.is_buffer() => {
            let index = source.index.iter().map(|at| Expr::new(b, ropt_dialects::affine::apply(b, at, &values)));
            element_at(b, source.tensor, &index.collect_vec())
        }
        ([], [first, cast, _])
            if cast.name() == "arith.index_cast"
                && cast.operands() == first.results()
                && result == cast.result()
                && first.name() == "linalg.index" =>
        {
            index[first.attr("dim").and_then(|dim| dim.as_int()).expect("it is verified") as usize]
                .resize(result.element())
        }
        _ => Expr::new(b, tensor::extract(b, tensor, &values)),
    }
}
