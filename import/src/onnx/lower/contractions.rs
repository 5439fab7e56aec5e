//! Matrix multiplications, all in terms of Einstein's notation, and determinants.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Error, Result};

use super::Site;
use super::site::{axis_in, dims_of};
use super::table::Ops;
use super::table::Rule::One;
use crate::ops::{Array, Element, MAX_RANK, ensure};

pub const OPS: Ops = &[
    ("MatMul", "", One(matrix_product)),
    ("Gemm", "alpha beta transA transB", One(gemm)),
    ("Einsum", "equation", One(einsum)),
    ("GroupedMatMul", "transB", One(grouped)),
    ("Det", "", One(determinant)),
];

/// An array, with a label for each dimension.
type Labelled<'m> = (Array<'m>, Vec<char>);

/// Labels for the last `count` of the dimensions that broadcast together. They are no letters.
fn batch_labels(count: usize) -> impl Iterator<Item = char> {
    (0..count as u8).rev().map(char::from)
}

impl<'m> Site<'_, '_, 'm> {
    /// The sum of the products over all labels that `result` lacks. A static size of 1 is stretched.
    fn contract(&self, factors: [Labelled<'m>; 2], result: &[char], element: Element) -> Result<Array<'m>> {
        let why = || format!("{} and {} do not fit together", factors[0].0.shape(), factors[1].0.shape());
        ensure(factors.iter().all(|(array, labels)| array.rank() == labels.len()), why())?;
        let all = || factors.iter().flat_map(|(array, labels)| izip!(labels.iter().copied(), array.dims()));
        let size = |label: char| all().find(|&(own, size)| own == label && size != 1).map_or(1, |(_, size)| size);
        let loops = result.iter().copied().chain(all().map(|(label, _)| label)).unique().collect_vec();
        let read = |(array, labels): &Labelled<'m>| {
            let needed =
                izip!(labels, array.dims()).map(|(&label, own)| if own == 1 { 1 } else { size(label) }).collect_vec();
            let place = |(label, &own): (&char, &i64)| match loops.iter().position(|it| it == label) {
                Some(dim) if own == size(*label) => AffineExpr::dim(dim),
                _ => 0.into(),
            };
            Ok::<_, Error>((self.ops.conformed(*array, &needed, why)?, izip!(labels, &needed).map(place).collect()))
        };
        let sizes = loops.iter().map(|&label| size(label)).collect_vec();
        let (dims, reduction) = sizes.split_at(result.len());
        self.check_dims(dims)?;
        self.ops.sum_of_products([read(&factors[0])?, read(&factors[1])?], dims, reduction, element)
    }

    /// A contraction such as `ik,kj->ij`, whose result has the type of `a`.
    pub fn einsum(&self, equation: &str, a: Array<'m>, b: Array<'m>) -> Result<Array<'m>> {
        let labels = equation.split([',', '>']).map(|term| term.trim_end_matches('-').chars().collect_vec());
        let (left, right, result) = labels.collect_tuple().expect("the equation has three terms");
        self.contract([(a, left), (b, right)], &result, a.element)
    }

    /// NumPy's `matmul`.
    pub fn matmul(&self, [a, b]: [Array<'m>; 2], element: Element) -> Result<Array<'m>> {
        let why = || format!("{} cannot be multiplied by {}", a.shape(), b.shape());
        ensure(a.rank() > 0 && b.rank() > 0, why())?;
        self.ops.equate(&[a.dims()[a.rank() - 1]], &[b.dims()[b.rank().saturating_sub(2)]], why)?;
        let labels = |rank: usize, own: &str| batch_labels(rank.saturating_sub(2)).chain(own.chars()).collect_vec();
        let (rows, columns) = (if a.rank() > 1 { "i" } else { "" }, if b.rank() > 1 { "j" } else { "" });
        let factors = [(a, labels(a.rank(), &format!("{rows}k"))), (b, labels(b.rank(), &format!("k{columns}")))];
        self.contract(factors, &labels(a.rank().max(b.rank()), &format!("{rows}{columns}")), element)
    }

    /// The factors of a `Gemm`, transposed as its attributes say.
    pub fn oriented(&self, [a, b]: [Array<'m>; 2]) -> Result<[Array<'m>; 2]> {
        let turned = |array: Array<'m>, name: &str| match array.rank() {
            rank @ 2.. if self.flag(name, false)? => self.moved(array, rank - 1, rank - 2),
            _ => Ok(array),
        };
        Ok([turned(a, "transA")?, turned(b, "transB")?])
    }
}

fn matrix_product<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    s.dequantized_matmul().unwrap_or_else(|| s.matmul(s.oriented(s.first()?)?, s.input(0)?.element))
}

fn gemm<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let scaled = |array: Array<'m>, name: &str| match s.float(name, 1.0)? {
        1.0 => Ok(array),
        factor => s.math([array], |[x]| x * factor),
    };
    let product = scaled(matrix_product(s)?, "alpha")?;
    let bias = if s.float("beta", 1.0)? == 0.0 { None } else { s.optional(2)? };
    s.plus(product, bias.map(|bias| scaled(bias, "beta")).transpose()?)
}

/// The labels of one term. `spare` gives the number of dimensions that an ellipsis stands for, from the number of letters.
fn labels(term: &str, spare: impl Fn(usize) -> usize) -> Result<Vec<char>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let letters = before.len() + after.len();
    let are_letters = before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic());
    ensure(are_letters && letters <= MAX_RANK, format!("{term:?} is no term of an equation"))?;
    let count = if letters < term.len() { spare(letters) } else { 0 };
    Ok(before.chars().chain(batch_labels(count)).chain(after.chars()).collect())
}

/// Contracts the operands from left to right.
fn einsum<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let (equation, arrays) = (s.text("equation", None)?.replace(' ', ""), s.all()?);
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    ensure(left.split(',').count() == arrays.len(), "the equation must have a term for each input")?;
    let labelled =
        |(term, array): (&str, Array<'m>)| Ok((array, labels(term, |letters| array.rank().saturating_sub(letters))?));
    let mut terms = izip!(left.split(','), arrays).map(labelled).collect::<Result<Vec<Labelled>>>()?;
    let counts = terms.iter().flat_map(|(_, labels)| labels.iter().copied()).counts();
    let batch = counts.keys().filter(|label| !label.is_alphabetic()).count();
    let once = counts.iter().filter(|&(label, &count)| label.is_alphabetic() && count == 1).map(|(&label, _)| label);
    let result =
        right.map_or_else(|| Ok(batch_labels(batch).chain(once.sorted()).collect()), |term| labels(term, |_| batch))?;
    let is_valid = result.iter().all_unique() && result.iter().all(|label| counts.contains_key(label));
    ensure(is_valid, "each label of the result must be that of an input, and appear once")?;
    let element = terms[0].0.element;
    if terms.len() == 1 {
        terms.push((s.filled(&[], element, 1.0)?, Vec::new()));
    }
    let last_use =
        izip!(0.., &terms).flat_map(|(at, (_, labels))| labels.iter().map(move |&it| (it, at))).into_group_map();
    let product = (1..terms.len()).try_fold(terms[0].clone(), |so_far, at| {
        let is_needed = |label: &&char| result.contains(label) || last_use[label].last() > Some(&at);
        let kept = so_far.1.iter().chain(&terms[at].1).filter(is_needed).copied().unique().collect_vec();
        let kept = if at + 1 == terms.len() { result.clone() } else { kept };
        Ok::<_, Error>((s.contract([so_far, terms[at].clone()], &kept, element)?, kept))
    });
    Ok(product?.0)
}

fn grouped<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let ([tokens, weights], groups) = (s.oriented(s.first()?)?, s.input(2)?);
    let groups = s.indices(groups, dims_of::<3>(weights)?[0])?;
    let products = s.einsum("mk,mskn->msn", tokens, s.take(weights, 0, groups)?)?;
    let biases =
        s.optional(3)?.map(|biases| s.take(s.shaped(biases, &[weights.dims()[0], weights.dims()[2]])?, 0, groups));
    s.plus(products, biases.transpose()?)
}

/// The product of the diagonal of the LU factors, with a change of sign for each swap of rows.
fn determinant<'m>(s: &Site<'_, '_, 'm>) -> Result<Array<'m>> {
    let input = s.widened(s.input(0)?)?;
    let row = axis_in(-2, input.rank())?;
    let dims = &input.dims()[..=row];
    let factors = s.ops.lu(s.shaped(input, &[dims, &dims[row..]].concat())?)?;
    let diagonal = s.ops.view(factors[0], [AffineExpr::dims(row + 1), vec![AffineExpr::dim(row)]].concat(), dims);
    let signed = s.compute(dims, input.element, &[diagonal, factors[1]], |generic, xs| {
        Ok(xs[0].unless(xs[1].ne(generic.index(row).resize(xs[1].element()) + 1), -xs[0]))
    })?;
    Ok(s.ops.converted(s.reduce("multiply", signed, &[row], false)?, s.input(0)?.element))
}
