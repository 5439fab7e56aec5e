//! Regroups sums of products into dot products of narrow factors.
//!
//! A tree of adds, subtractions, multiplies and left shifts is flattened into a [`Sum`]. Products whose factors fit 8
//! or 16 bits are then grouped into `fixed.dot2` to `fixed.dot4`. For vectors of `u8` in a sum of `i16`,
//! `3 * a + 5 * b` becomes one `fixed.dot2`.
//!
//! Wrapping addition and multiplication may be regrouped freely, so all of this holds modulo the width of the result.

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::fixed::{Dot, Integer};
use ropt_ir::{Builder, Number, Scalar, Type, Value};

use super::lift::{Lifter, applied, slide_start};

type Bounds = (i128, i128);

/// A value as a constant, plus multiples of other values, plus products of two.
#[derive(Default)]
pub(super) struct Sum<'m> {
    pub constant: i64,
    pub terms: IndexMap<Value<'m>, i64>,
    pub products: Vec<[Value<'m>; 2]>,
}

impl<'m> Sum<'m> {
    pub fn of(value: Value<'m>) -> Self {
        let mut sum = Self::default();
        sum.add(value, 1, true);
        sum.wrapped(value.element())
    }

    fn wrapped(mut self, ty: Scalar) -> Self {
        self.constant = Number::int(ty, self.constant).signed();
        self.terms.values_mut().for_each(|weight| *weight = Number::int(ty, *weight).signed());
        self.terms.retain(|_, weight| *weight != 0);
        self
    }

    /// Adds `weight * value`. A sum with other users is not flattened, so that it is still computed once.
    fn add(&mut self, value: Value<'m>, weight: i64, is_root: bool) {
        use ScalarOp::*;
        let constant = |value: Value| arith::constant_number(value).map(Number::signed);
        if let Some(number) = constant(value) {
            self.constant = self.constant.wrapping_add(number.wrapping_mul(weight));
            return;
        }
        let is_own = is_root || value.users().len() == 1;
        match applied(value).map(|(op, x)| (op, x.iter().map(|&x| (x, constant(x))).collect_vec())) {
            Some((op @ (AddI | SubI), x)) if is_own => {
                self.add(x[0].0, weight, false);
                self.add(x[1].0, if op == AddI { weight } else { weight.wrapping_neg() }, false);
            }
            Some((ShLI, x)) => self.scale(x[0].0, weight << x[1].1.expect("only constant shifts are rebuilt"), is_own),
            Some((MulI, x)) => match x[..] {
                [(x, _), (_, Some(factor))] | [(_, Some(factor)), (x, _)] => {
                    self.scale(x, weight.wrapping_mul(factor), is_own)
                }
                _ if is_own && weight == 1 => self.products.push([x[0].0, x[1].0]),
                _ => self.term(value, weight),
            },
            _ => self.term(value, weight),
        }
    }

    /// As [`Sum::add`], but a multiple of a sum stays one term, and is not multiplied out.
    fn scale(&mut self, value: Value<'m>, weight: i64, is_own: bool) {
        if is_own && weight.unsigned_abs() == 1 { self.add(value, weight, false) } else { self.term(value, weight) }
    }

    fn term(&mut self, value: Value<'m>, weight: i64) {
        let total = self.terms.entry(value).or_default();
        *total = total.wrapping_add(weight);
    }
}

/// A factor that is narrower than the sum.
#[derive(Clone)]
enum Factor<'m> {
    Constant(i64),
    /// The sum of these values.
    Values(Vec<Value<'m>>),
}

#[derive(Clone)]
struct Product<'m> {
    factors: [Factor<'m>; 2],
    ends: [Bounds; 2],
}

impl<'m> Product<'m> {
    fn weight(&self) -> Option<i64> {
        if let Factor::Constant(weight) = self.factors[1] { Some(weight) } else { None }
    }

    /// The two vectors that the first factor slides over, and the lane at which it starts.
    fn window(&self) -> Option<(Vec<Value<'m>>, i64)> {
        let Factor::Values(values) = &self.factors[0] else { return None };
        let mut value = *values.iter().exactly_one().ok()?;
        while let Some((ScalarOp::ExtSI | ScalarOp::ExtUI, operands)) = applied(value) {
            value = operands[0];
        }
        let shuffle = value.produced_by("vector.shuffle")?;
        Some((shuffle.operands(), slide_start(shuffle)?))
    }
}

fn is_broadcast(value: Value) -> bool {
    let extended = || applied(value).filter(|(op, _)| matches!(op, ScalarOp::ExtSI | ScalarOp::ExtUI));
    value.produced_by("vector.broadcast").is_some() || extended().is_some_and(|(_, x)| is_broadcast(x[0]))
}

impl<'m> Lifter<'m> {
    /// The narrowest pair of types that holds the factors of all the products. Both have one width, less than `ty`'s.
    fn factor_types(&self, products: &[Product<'m>], ty: Scalar) -> Option<[Integer; 2]> {
        let widths = [Scalar::I8, Scalar::I16]
            .into_iter()
            .filter(|width| (self.narrowest_lane..ty).contains(width) && ty.bits() <= 32);
        widths.into_iter().find_map(|width| {
            let holding = |side: usize, is_signed: bool| {
                let mut types = [is_signed, !is_signed].map(|signed| Integer { ty: width, signed }).into_iter();
                types.find(|integer| products.iter().all(|product| integer.holds(product.ends[side])))
            };
            Some([holding(0, width != Scalar::I8)?, holding(1, true)?])
        })
    }

    /// The low bits of a sum, a difference or a product.
    pub(super) fn sum(&mut self, b: Builder<'m>, value: Value<'m>, ty: Scalar) -> Expr<'m> {
        self.build_sum(b, Sum::of(value).wrapped(ty), value.ty().with_element(ty))
    }

    fn build_sum(&mut self, b: Builder<'m>, sum: Sum<'m>, shape: Type) -> Expr<'m> {
        let ty = shape.element().expect("it is a vector");
        let (mut narrow, mut wide, mut wide_products) =
            (Vec::new(), IndexMap::<u64, Vec<(Value, bool)>>::new(), Vec::new());
        let factor = |value: Value<'m>| {
            (Factor::Values(vec![value]), self.fit(value).map_or((i128::MIN, i128::MAX), |fit| fit.1))
        };
        let product = |[a, b]: [(Factor<'m>, Bounds); 2]| {
            Some(Product { factors: [a.0, b.0], ends: [a.1, b.1] })
                .filter(|one| self.factor_types(std::slice::from_ref(one), ty).is_some())
        };
        for (value, weight) in sum.terms {
            match product([factor(value), (Factor::Constant(weight), (weight.into(), weight.into()))])
                .filter(|_| !is_broadcast(value))
            {
                Some(product) => narrow.push(product),
                None => wide.entry(weight.unsigned_abs()).or_default().push((value, weight < 0)),
            }
        }
        for mut factors in sum.products {
            factors.sort_by_key(|&factor| is_broadcast(factor));
            match product(factors.map(factor)) {
                Some(product) => narrow.push(product),
                None => wide_products.push(factors),
            }
        }

        let number = |number: i64| Expr::new(b, arith::splat(b, &shape, Number::int(ty, number)));
        let mut total = (sum.constant != 0).then(|| number(sum.constant));
        for (size, mut values) in wide.into_iter().sorted_by_key(|(size, _)| *size) {
            values.sort_by_key(|&(_, is_negative)| is_negative);
            let ((first, is_negative), size) = (values[0], size as i64);
            let start = self.operand(b, first, ty);
            let part = values[1..].iter().fold(start, |part, &(value, sign)| {
                if sign == is_negative { part + self.low(value, ty) } else { part - self.low(value, ty) }
            });
            let part = match size {
                1 => added(total, part, is_negative),
                _ if size.count_ones() == 1 && !is_negative => {
                    added(total, part << i64::from(size.trailing_zeros()), false)
                }
                _ => added(total, part * if is_negative { size.wrapping_neg() } else { size }, false),
            };
            total = Some(part);
        }
        for [x, y] in wide_products {
            total = Some(added(total, self.operand(b, x, ty) * self.low(y, ty), false));
        }
        self.grouped(narrow, ty).into_iter().fold(total.unwrap_or_else(|| number(0)), |sum, group| {
            let types = self.factor_types(&group, ty).expect("only products with common types are grouped");
            let shape = shape.with_element(types[0].ty);
            let products =
                group.iter().map(|product| product.factors.clone().map(|factor| self.factor(b, factor, &shape)));
            sum.with(Dot { sum: sum.value(), products: products.collect(), types }.build(b))
        })
    }

    fn factor(&mut self, b: Builder<'m>, factor: Factor<'m>, shape: &Type) -> Value<'m> {
        let ty = shape.element().expect("it is a vector");
        match factor {
            Factor::Constant(number) => arith::splat(b, shape, Number::int(ty, number)),
            Factor::Values(values) if values.len() == 1 => self.low(values[0], ty).value(),
            Factor::Values(values) => {
                let terms = values.into_iter().map(|value| (value, 1)).collect();
                self.build_sum(b, Sum { terms, ..Sum::default() }, shape.clone()).value()
            }
        }
    }

    /// Groups the products into dot products. Bytes from neighbouring lanes go together, as many as one lane of the sum
    /// has room for. The other products go in pairs.
    fn grouped(&self, products: Vec<Product<'m>>, ty: Scalar) -> Vec<Vec<Product<'m>>> {
        let are_bytes =
            |group: &[Product<'m>]| self.factor_types(group, ty).is_some_and(|types| types[0].ty == Scalar::I8);
        let sources = products.iter().filter_map(|product| Some(product.window()?.0)).unique().collect_vec();
        let place = |product: &Product<'m>| {
            product.window().map(|(source, start)| (sources.iter().position(|other| *other == source), start))
        };
        let mut runs: Vec<Vec<Product>> = Vec::new();
        for product in products.into_iter().sorted_by_key(place) {
            let continues = |run: &&mut Vec<Product<'m>>| {
                let follows =
                    place(&run[run.len() - 1]).is_some_and(|(source, at)| place(&product) == Some((source, at + 1)));
                // In a sum of twice the width, an instruction can add a third neighbour only with a weight of 1.
                let has_room = if ty == Scalar::I32 {
                    run.len() < 4
                } else {
                    run.len() < 2 + usize::from(product.weight() == Some(1))
                };
                follows && has_room && are_bytes(&[&run[..], std::slice::from_ref(&product)].concat())
            };
            match runs.last_mut().filter(continues) {
                Some(run) => run.push(product),
                None => runs.push(vec![product]),
            }
        }
        let (mut groups, rest): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|run| run.len() > 1 + usize::from(ty == Scalar::I32));

        let is_of_vectors = |product: &Product| matches!(&product.factors[1], Factor::Values(y) if !is_broadcast(y[0]));
        let (packed, mut rest): (Vec<_>, Vec<_>) = rest.concat().into_iter().partition(|product| {
            self.is_for_dsp && ty == Scalar::I32 && is_of_vectors(product) && are_bytes(std::slice::from_ref(product))
        });
        // Threes are the columns of a small window, which the next pixel can use again.
        let size = if packed.len() % 3 == 0 && packed.len() < 12 { 3 } else { 4 };
        for group in packed.chunks(size) {
            if group.len() > 2 && are_bytes(group) {
                groups.push(group.to_vec())
            } else {
                rest.extend_from_slice(group)
            }
        }

        // Factors with the same weight are added before they are multiplied, while their sum is still narrow.
        let order = |product: &Product| product.weight().map(|weight| (weight.abs(), weight < 0));
        #[expect(clippy::result_large_err, reason = "`coalesce` takes back both products as an `Err`")]
        let merged = rest.into_iter().sorted_by_key(order).coalesce(|a, b| {
            let ([Factor::Values(x), weight], [Factor::Values(y), _]) = (&a.factors, &b.factors) else {
                return Err((a, b));
            };
            let ends = [(a.ends[0].0 + b.ends[0].0, a.ends[0].1 + b.ends[0].1), a.ends[1]];
            let both = Product { factors: [Factor::Values([&x[..], y].concat()), weight.clone()], ends };
            let pays = a.weight().is_some()
                && a.weight() == b.weight()
                && self.factor_types(std::slice::from_ref(&both), ty).is_some();
            if pays { Ok(both) } else { Err((a, b)) }
        });
        groups.extend(merged.map(|product| vec![product]).coalesce(|a, b| {
            let both = [&a[..], &b].concat();
            if a.len() == 1 && self.factor_types(&both, ty).is_some() { Ok(both) } else { Err((a, b)) }
        }));
        groups
    }
}

/// `total` plus or minus `part`.
fn added<'m>(total: Option<Expr<'m>>, part: Expr<'m>, is_negative: bool) -> Expr<'m> {
    match total {
        Some(total) if is_negative => total - part,
        Some(total) => total + part,
        None if is_negative => -part,
        None => part,
    }
}
