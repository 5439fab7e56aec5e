//! Stable sorts, as Batcher's bitonic network. Each round is one parallel op, in which every element is compared with
//! one partner.
//!
//! The partner of position `i` is `i ^ mask`. Four elements take the masks 1, 3 and 1. Ties are broken by the original
//! positions, which makes the sort stable.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::{scf, tensor};
use ropt_ir::{Builder, Dense, Error, Number, Result, Scalar, Size, Type, Value};

use super::{Array, ArrayBuilder, Element, Kind, Region, apply, retyped, scalar, size_as, values};

/// Whether the first list of scalars, one from each array, sorts before the second.
type Precedes<'a, 'm> = &'a dyn Fn(Builder<'m>, &[Array<'m>], &[Array<'m>]) -> Result<Expr<'m>>;

impl<'m> ArrayBuilder<'_, 'm> {
    /// There is at least one array. `precedes` takes two elements of the first, then two of the second, and so on.
    pub fn sort(&self, arrays: &[Array<'m>], dim: usize, precedes: Region<'_, 'm>) -> Result<Vec<Array<'m>>> {
        let arrays = self.alike(arrays, "sort takes arrays of the same dimensions")?;
        let mut sorted = self.sorted(&arrays, dim, &|b, first, second| {
            let arguments = first.iter().interleave(second).copied().collect_vec();
            Ok(apply(precedes, b, &arguments, &[Element::PRED])?[0].ne(0))
        })?;
        sorted.pop();
        Ok(sorted)
    }

    /// The `k` largest or smallest elements along the last dimension, and their positions.
    pub fn top_k(&self, operand: Array<'m>, k: i64, largest: bool) -> Result<Vec<Array<'m>>> {
        let (mut dims, rank) = (operand.dims(), operand.rank());
        let why = || "k must be at most the size of the last dimension".to_owned();
        self.order(k, dims.pop().ok_or_else(|| Error::new(why()))?, why)?;
        self.order(0, k, why)?;
        dims.push(k);
        let sorted = self.sorted(&[operand], rank - 1, &|b, first, second| {
            let [low, high] = if largest { [second, first] } else { [first, second] }.map(|side| side[0].expr(b));
            Ok(match operand.element.kind {
                Kind::Float => scalar::total_order_key(low).lt(scalar::total_order_key(high)),
                Kind::Signed => low.lt(high),
                Kind::Pred | Kind::Unsigned => low.binary(ScalarOp::CmpI(IntTest::Ult), high),
            })
        })?;
        let first_k =
            |array: &Array<'m>| array.with(tensor::slice(self.b, array.value, &vec![0; rank], &dims, &vec![1; rank]));
        Ok(sorted.iter().map(first_k).collect())
    }

    /// The sorted arrays, and then the position that each element came from.
    fn sorted(&self, arrays: &[Array<'m>], dim: usize, precedes: Precedes<'_, 'm>) -> Result<Vec<Array<'m>>> {
        let (b, dims) = (self.b, arrays[0].dims());
        self.order(dims[dim], i32::MAX.into(), || "a sorted dimension may have at most 2^31 - 1 elements".into())?;
        let arrays = [arrays, &[self.iota(&dims, dim, Element::S32)]].concat();
        // An element's partner is at its position xor the round's mask. This form of the network always puts the
        // lesser element first, so a size that is no power of two needs no padding.
        let levels =
            (Size(dims[dim]).bounds().max.clamp(0, i32::MAX.into()) as u64).next_power_of_two().trailing_zeros();
        let masks =
            (0..levels).flat_map(|level| [(2 << level) - 1].into_iter().chain((0..level).rev().map(|bit| 1 << bit)));
        let masks = masks.map(|mask| Number::int(Scalar::I64, mask)).collect_vec();
        if masks.is_empty() {
            return Ok(arrays);
        }
        let rounds = masks.len() as i64;
        let masks = arith::dense(b, &Type::Tensor(vec![rounds], Scalar::I64), Dense::new(Scalar::I64, masks));
        let first = arith::index(b, 0);
        let rounds = if Size(dims[dim]).is_open() {
            // The masks for a shorter dimension are the first of those for the longest.
            let zeros = (size_as(b, dims[dim], Scalar::I32).max(1) - 1).unary(ScalarOp::Ctlz);
            let levels = zeros.constant(32) - zeros;
            ((levels * (levels + 1)) >> 1).resize(Scalar::Index).value()
        } else {
            arith::index(b, rounds)
        };
        let sorted = scf::for_loop(b, first..rounds, &values(&arrays), |round, current| {
            let b = round.builder();
            let mask = tensor::from_scalar(b, tensor::extract(b, masks, &[round.value()]));
            exchange(b, &retyped(&arrays, current.iter().copied()), dim, mask, precedes)
        })?;
        Ok(retyped(&arrays, sorted))
    }
}

/// One round. Both partners evaluate the same comparison, so the result is a permutation whatever the comparator does.
fn exchange<'m>(
    b: Builder<'m>,
    arrays: &[Array<'m>],
    dim: usize,
    mask: Value<'m>,
    precedes: Precedes<'_, 'm>,
) -> Result<Vec<Value<'m>>> {
    let (dims, keys) = (arrays[0].dims(), arrays.len() - 1);
    let inputs = values(arrays).into_iter().chain([mask]).map(Access::identity).collect_vec();
    let results = arrays.iter().map(|array| tensor::empty(b, &dims, array.element.scalar)).collect_vec();
    let generic = Generic::new(b, &inputs, &results, &[]);
    let (b, own) = (generic.body, &generic.inputs[..=keys]);

    let here = generic.index(dim).resize(Scalar::I64);
    let there = here ^ generic.inputs[keys + 1];
    let there = there.unless(there.ge(size_as(b, dims[dim], Scalar::I64)), here);
    let index = (0..dims.len()).map(|d| if d == dim { there.resize(Scalar::Index) } else { generic.index(d) }.value());
    let index = index.collect_vec();
    let other = arrays.iter().map(|array| Expr::new(b, tensor::extract(b, array.value, &index))).collect_vec();

    let choose =
        |condition: Expr<'m>| izip!(&other, own).map(|(&other, &own)| condition.select(other, own)).collect_vec();
    let [first, second] =
        [there.lt(here), there.gt(here)].map(|takes| retyped(arrays, choose(takes).iter().map(|e| e.value())));
    let out_of_order = precedes(b, &second[..keys], &first[..keys])?;
    let in_order = precedes(b, &first[..keys], &second[..keys])?;
    let swaps = out_of_order.unless(out_of_order.eq(in_order), second[keys].expr(b).lt(first[keys].expr(b)));
    Ok(generic.finish(&choose(swaps)))
}
