//! `dot` and `convolution`, which are both contractions and differ only in their indices.

use itertools::{Itertools, izip};
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::shapes::{self, show};
use ropt_ir::{AffineExpr, Result, Size};

use super::{Array, ArrayBuilder, Element, Kind, Labels, Padding, Window, check_size, ensure, scalar};

/// The dimensions of one side of a `dot`. The others are free.
pub struct DotDims {
    pub batch: Vec<usize>,
    pub contracting: Vec<usize>,
}

pub struct Convolution {
    /// For the input, the kernel and the output.
    pub labels: [Labels; 3],
    pub window: Vec<Window>,
    pub feature_groups: i64,
    pub batch_groups: i64,
}

/// The type to multiply and add in. It holds the operands, so that only the sum is rounded to the result's type.
fn working_type(operands: [Element; 2], result: Element) -> Element {
    let all = [operands[0], operands[1], result];
    match all.into_iter().filter(|element| element.kind == Kind::Float).max_by_key(|element| element.scalar.bits()) {
        Some(widest) if widest.scalar.is_half() && !all.iter().all_equal() => Element::F32,
        Some(widest) => widest,
        // Integers wrap, so narrowing them first changes nothing. That does not hold for a `pred` result.
        None if result.kind != Kind::Pred => result,
        None => {
            operands.into_iter().max_by_key(|element| (element.is_integer(), element.scalar.bits())).unwrap_or(result)
        }
    }
}

impl<'m> ArrayBuilder<'_, 'm> {
    fn sum_of_products(
        &self,
        factors: [(Array<'m>, Vec<AffineExpr>); 2],
        dims: &[i64],
        reduction: &[i64],
        result: Element,
    ) -> Result<Array<'m>> {
        check_size(dims)?;
        if reduction.contains(&0) {
            return Ok(self.filled(dims, result, 0));
        }
        let element = working_type(factors.each_ref().map(|(array, _)| array.element), result);
        let zeros = self.filled(dims, element, 0);
        let inputs = factors.clone().map(|(array, index)| Access::new(array.value, index));
        let generic = Generic::new(self.b, &inputs, &[zeros.value], reduction);
        let [lhs, rhs] = [0, 1].map(|side| scalar::convert(generic.inputs[side], factors[side].0.element, element));
        let product = scalar::arithmetic("multiply", lhs, rhs, element)?;
        let sums = generic.finish(&[scalar::arithmetic("add", generic.accumulators[0], product, element)?])[0];
        Ok(self.converted(zeros.with(sums), result))
    }

    /// The loops are the batch dimensions, the free ones of each side, and then the contracted ones.
    pub fn dot(&self, [lhs, rhs]: [Array<'m>; 2], sides: [DotDims; 2], result: Element) -> Result<Array<'m>> {
        let classify = |DotDims { batch, contracting }: DotDims, array: Array| -> Result<[Vec<usize>; 3]> {
            ensure(batch.iter().chain(&contracting).all_unique(), "a dimension cannot be both batch and contracting")?;
            let free = (0..array.rank()).filter(|dim| !batch.contains(dim) && !contracting.contains(dim)).collect();
            Ok([batch, free, contracting])
        };
        let [left, right] = sides;
        let (left, right) = (classify(left, lhs)?, classify(right, rhs)?);
        let sizes = |array: Array, dims: &[usize]| dims.iter().map(|&dim| array.dims()[dim]).collect_vec();
        for (kind, name) in [(0, "batch"), (2, "contracting")] {
            let (left, right) = (sizes(lhs, &left[kind]), sizes(rhs, &right[kind]));
            self.equate(&left, &right, || {
                format!("the {name} dimensions have sizes {} and {}", show(&left), show(&right))
            })?;
        }
        let dims = [sizes(lhs, &left[0]), sizes(lhs, &left[1]), sizes(rhs, &right[1])].concat();
        let index = |classes: &[Vec<usize>; 3], first_free: usize| {
            let loops =
                izip!(classes, [0, first_free, dims.len()]).flat_map(|(class, first)| class.iter().zip(first..));
            loops.sorted().map(|(_, of_loop)| AffineExpr::dim(of_loop)).collect_vec()
        };
        let factors = [(lhs, index(&left, left[0].len())), (rhs, index(&right, left[0].len() + left[1].len()))];
        self.sum_of_products(factors, &dims, &sizes(lhs, &left[2]), result)
    }

    pub fn convolution(&self, [input, kernel]: [Array<'m>; 2], how: Convolution, result: Element) -> Result<Array<'m>> {
        let (Convolution { labels: [from, weights, to], window, feature_groups, batch_groups }, rank) =
            (how, input.rank());
        ensure(kernel.rank() == rank, "the input and the kernel must have one rank")?;
        let sizes = weights.spatial.iter().map(|&dim| kernel.dims()[dim]).collect_vec();
        let is_kernel = window.iter().map(|w| w.size).eq(sizes.clone());
        ensure(is_kernel, format!("the window's size must be the kernel's, {}", show(&sizes)))?;
        ensure(
            feature_groups.min(batch_groups) == 1,
            "group counts must be positive, and at most one of them above 1",
        )?;
        let groups = feature_groups * batch_groups;
        let ([batch, features], [outputs, inputs]) =
            (from.named.map(|d| input.dims()[d]), weights.named.map(|d| kernel.dims()[d]));
        let (per_batch_group, per_group) = (Size(batch).floor_div(batch_groups).0, Size(outputs).floor_div(groups).0);
        let why = || format!("{} and {} do not make {groups} group(s) of features", input.shape(), kernel.shape());
        let products = [(inputs, feature_groups), (per_batch_group, batch_groups), (per_group, groups)];
        let products = products.map(|(size, count)| Size(size).checked_mul(count).map_or(-1, |product| product.0));
        self.equate(&products, &[features, batch, outputs], why)?;

        let mut padding = vec![Padding::default(); rank];
        izip!(&from.spatial, &window).for_each(|(&dim, window)| padding[dim] = window.padding);
        let input = self.pad(input, self.filled(&[], input.element, 0), &padding)?;
        let mut dims = vec![0; rank];
        (dims[to.named[0]], dims[to.named[1]]) = (per_batch_group, outputs);
        for (&to, &from, window) in izip!(&to.spatial, &from.spatial, &window) {
            dims[to] = window.positions(input.dims()[from])?;
        }

        // With several outputs in each of several groups, the feature loop becomes two, which keeps indices linear.
        let feature_dim = to.named[1];
        let split = groups > 1 && !Size(per_group).is_at_most(1);
        let output_loop = |dim: usize| AffineExpr::dim(dim + usize::from(split && dim > feature_dim));
        let mut loops = dims.clone();
        let group = if groups > 1 { output_loop(feature_dim) } else { 0.into() };
        let mut feature = output_loop(feature_dim);
        if split {
            loops.splice(feature_dim..=feature_dim, [groups, per_group]);
            feature = feature * per_group + AffineExpr::dim(feature_dim + 1);
        }

        let (mut at_input, mut at_kernel) = (vec![AffineExpr::default(); rank], vec![AffineExpr::default(); rank]);
        let channel = AffineExpr::dim(loops.len() + window.len());
        let offset = |groups: i64, size: i64| group.clone() * if groups > 1 { size } else { 0 };
        at_input[from.named[0]] = offset(batch_groups, per_batch_group) + output_loop(to.named[0]);
        at_input[from.named[1]] = offset(feature_groups, inputs) + channel.clone();
        (at_kernel[weights.named[0]], at_kernel[weights.named[1]]) = (feature, channel);
        for (axis, window) in window.iter().enumerate() {
            let tap = AffineExpr::dim(loops.len() + axis);
            at_input[from.spatial[axis]] =
                output_loop(to.spatial[axis]) * window.stride + tap.clone() * window.dilation;
            at_kernel[weights.spatial[axis]] =
                if window.reversed { AffineExpr::from(Size(window.size) - 1) - tap } else { tap };
        }
        let reduction = [sizes, vec![inputs]].concat();
        let result = self.sum_of_products([(input, at_input), (kernel, at_kernel)], &loops, &reduction, result)?;
        Ok(if split { result.with(shapes::reshape(self.b, result.value, &dims)) } else { result })
    }
}
