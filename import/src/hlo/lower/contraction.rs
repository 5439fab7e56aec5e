//! `dot` and `convolution`, which are both contractions and differ only in their indices.

use itertools::{Itertools, izip};
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::tensor;
use ropt_ir::{AffineExpr, Result};

use super::{Array, Site, check_size, ensure, scalar};
use crate::hlo::ast::{Element, Kind};
use crate::hlo::attributes::Padding;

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

impl<'m> Site<'_, 'm> {
    fn sum_of_products(
        &self,
        factors: [(Array<'m>, Vec<AffineExpr>); 2],
        dims: &[i64],
        reduction: &[i64],
    ) -> Result<Array<'m>> {
        check_size(dims)?;
        // Any precision is accepted. But XLA once also used this attribute to say that operands are packed, which is
        // refused.
        if let Some(mut text) = self.instruction.attribute("operand_precision") {
            text.expect("{")?;
            text.list("}", |text| match text.clone().name("a precision")?.to_lowercase().as_str() {
                "default" | "high" | "highest" => text.name("a precision"),
                _ => Err(text.expected("default, high or highest")),
            })?;
        }
        let result = self.result()?.element;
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
    pub(super) fn dot(&self) -> Result<Array<'m>> {
        let [lhs, rhs] = self.arrays()?;
        let classify = |side: &str, array: Array| -> Result<[Vec<usize>; 3]> {
            let batch = self.instruction.dims(&format!("{side}_batch_dims"), array.rank())?;
            let contracted = self.instruction.dims(&format!("{side}_contracting_dims"), array.rank())?;
            ensure(batch.iter().chain(&contracted).all_unique(), "a dimension cannot be both batch and contracting")?;
            let free = (0..array.rank()).filter(|dim| !batch.contains(dim) && !contracted.contains(dim)).collect();
            Ok([batch, free, contracted])
        };
        let (left, right) = (classify("lhs", lhs)?, classify("rhs", rhs)?);
        let sizes = |array: Array, dims: &[usize]| dims.iter().map(|&dim| array.dims()[dim]).collect_vec();
        for (kind, name) in [(0, "batch"), (2, "contracting")] {
            let (left, right) = (sizes(lhs, &left[kind]), sizes(rhs, &right[kind]));
            ensure(left == right, format!("the {name} dimensions have sizes {left:?} and {right:?}"))?;
        }
        let dims = [sizes(lhs, &left[0]), sizes(lhs, &left[1]), sizes(rhs, &right[1])].concat();
        let index = |classes: &[Vec<usize>; 3], first_free: usize| {
            let loops =
                izip!(classes, [0, first_free, dims.len()]).flat_map(|(class, first)| class.iter().zip(first..));
            loops.sorted().map(|(_, of_loop)| AffineExpr::dim(of_loop)).collect_vec()
        };
        let factors = [(lhs, index(&left, left[0].len())), (rhs, index(&right, left[0].len() + left[1].len()))];
        self.sum_of_products(factors, &dims, &sizes(lhs, &left[2]))
    }

    pub(super) fn convolution(&self) -> Result<Array<'m>> {
        let ([input, kernel], instruction) = (self.arrays()?, self.instruction);
        let rank = input.rank();
        ensure(kernel.rank() == rank, "the input and the kernel must have one rank")?;
        let [from, weights, to] = instruction.dim_labels(rank)?;
        let window = instruction.window(rank - 2)?;
        let sizes = weights.spatial.iter().map(|&dim| kernel.dims()[dim]).collect_vec();
        ensure(
            window.iter().map(|w| w.size).eq(sizes.clone()),
            format!("the window's size must be the kernel's, {sizes:?}"),
        )?;

        let count = |name| if instruction.attribute(name).is_some() { instruction.integer(name) } else { Ok(1) };
        let (feature_groups, batch_groups) = (count("feature_group_count")?, count("batch_group_count")?);
        ensure(
            feature_groups.min(batch_groups) == 1,
            "group counts must be positive, and at most one of them above 1",
        )?;
        let groups = feature_groups * batch_groups;
        let ([batch, features], [outputs, inputs]) =
            (from.named.map(|d| input.dims()[d]), weights.named.map(|d| kernel.dims()[d]));
        let divisible =
            inputs.checked_mul(feature_groups) == Some(features) && batch % batch_groups == 0 && outputs % groups == 0;
        ensure(
            divisible,
            format!("{} and {} do not make {groups} group(s) of features", input.shape(), kernel.shape()),
        )?;

        let mut padding = vec![Padding::default(); rank];
        izip!(&from.spatial, &window).for_each(|(&dim, window)| padding[dim] = window.padding);
        let input = self.padded(input, self.filled(&[], input.element, 0), &padding)?;
        let mut dims = vec![0; rank];
        (dims[to.named[0]], dims[to.named[1]]) = (batch / batch_groups, outputs);
        izip!(&to.spatial, &from.spatial, &window)
            .for_each(|(&to, &from, w)| dims[to] = w.positions(input.dims()[from]));

        // With several outputs in each of several groups, the feature loop becomes two, which keeps indices linear.
        let (feature_dim, per_group) = (to.named[1], outputs / groups);
        let split = groups > 1 && per_group > 1;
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
        at_input[from.named[0]] = offset(batch_groups, batch / batch_groups) + output_loop(to.named[0]);
        at_input[from.named[1]] = offset(feature_groups, inputs) + channel.clone();
        (at_kernel[weights.named[0]], at_kernel[weights.named[1]]) = (feature, channel);
        for (axis, window) in window.iter().enumerate() {
            let tap = AffineExpr::dim(loops.len() + axis);
            at_input[from.spatial[axis]] =
                output_loop(to.spatial[axis]) * window.stride + tap.clone() * window.dilation;
            at_kernel[weights.spatial[axis]] =
                if window.reversed { AffineExpr::from(window.size - 1) - tap } else { tap };
        }
        let result =
            self.sum_of_products([(input, at_input), (kernel, at_kernel)], &loops, &[sizes, vec![inputs]].concat())?;
        Ok(result.with(tensor::reshape(self.b, result.value, &dims)))
    }
}
