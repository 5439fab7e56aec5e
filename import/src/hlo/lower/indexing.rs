//! Ops whose indices are operands: dynamic slices, `gather` and `scatter`.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::linalg::{Access, Generic};
use ropt_dialects::{scf, tensor};
use ropt_ir::{AffineExpr, Builder, Number, Result, Scalar, Value};

use super::{Array, Site, ensure, retyped, values};
use crate::hlo::ast::{Element, Kind};

/// An index of any integer type as an `i64`. One too large for that is out of bounds either way.
fn widened(index: Expr, element: Element) -> Expr {
    match element.kind {
        Kind::Signed => index.resize(Scalar::I64),
        _ => index.resize_unsigned(Scalar::I64).binary(ScalarOp::MinUI, i64::MAX),
    }
}

fn clamped(index: Expr, element: Element, last: i64) -> Expr {
    widened(index, element).max(0).min(last).resize(Scalar::Index)
}

fn plain<'m>(index: &[Expr<'m>]) -> Vec<Value<'m>> {
    index.iter().map(|at| at.value()).collect()
}

/// How `gather` and `scatter` relate an operand, its start indices, and the array of windows that is read or written.
struct Windows {
    /// For each dimension of the operand, the dimension of the windows array that adds to its index, if any.
    offsets: Vec<Option<usize>>,
    /// For each dimension of the operand that has a start index, where the indices array keeps it.
    starts: Vec<Option<Vec<AffineExpr>>>,
    /// The dimensions of the windows array that run within one window.
    within: Vec<usize>,
}

/// For each dimension, the last start at which a slice of these sizes fits.
fn last_starts(starts: &[Array], operand: Array, sizes: &[i64]) -> Result<Vec<i64>> {
    let fits =
        sizes.len() == operand.rank() && izip!(sizes, operand.dims()).all(|(size, whole)| (0..=whole).contains(size));
    ensure(fits, format!("a slice of {sizes:?} does not fit in {}", operand.shape()))?;
    let scalars = starts.iter().all(|start| start.rank() == 0 && start.element.is_integer());
    ensure(scalars && starts.len() == sizes.len(), "expected one integer scalar for each dimension")?;
    Ok(izip!(operand.dims(), sizes).map(|(whole, size)| whole - size).collect())
}

impl<'m> Site<'_, 'm> {
    /// Lowered to a lookup, which can be fused into its consumers.
    pub(super) fn dynamic_slice(&self) -> Result<Array<'m>> {
        let (operands, sizes) = (self.operands.concat(), self.instruction.integers("dynamic_slice_sizes")?);
        ensure(!operands.is_empty(), "expected an array and its start indices")?;
        let (operand, starts) = (operands[0], &operands[1..]);
        let lasts = last_starts(starts, operand, &sizes)?;
        let inputs = starts.iter().map(|start| Access::identity(start.value)).collect_vec();
        let generic = Generic::map(self.b, &inputs, &sizes, operand.element.scalar);
        let index = izip!(0.., starts, lasts)
            .map(|(dim, start, last)| clamped(generic.inputs[dim], start.element, last) + generic.index(dim));
        let element = tensor::extract(generic.body, operand.value, &plain(&index.collect_vec()));
        Ok(operand.with(generic.finish(&[Expr::new(generic.body, element)])[0]))
    }

    pub(super) fn dynamic_update_slice(&self) -> Result<Array<'m>> {
        let operands = self.operands.concat();
        ensure(
            operands.len() >= 2 && operands[0].element == operands[1].element,
            "expected an array and an update of its type",
        )?;
        let (operand, update) = (operands[0], operands[1]);
        let lasts = last_starts(&operands[2..], operand, &update.dims())?;
        let offset = |(start, last): (&Array<'m>, i64)| {
            clamped(Expr::new(self.b, tensor::extract(self.b, start.value, &[])), start.element, last).value()
        };
        let offsets = izip!(&operands[2..], lasts).map(offset).collect_vec();
        if update.dims().contains(&0) {
            return Ok(operand);
        }
        Ok(operand.with(tensor::insert_slice(self.b, update.value, operand.value, &offsets)))
    }

    /// Reads the dimension numbers, under the names that `gather` or `scatter` gives them.
    fn windows(&self, names: [&str; 5], operand: Array, indices: Array, windows: &[i64]) -> Result<Windows> {
        let (instruction, index_dims) = (self.instruction, indices.dims());
        let within = instruction.dims(names[0], windows.len())?;
        let [collapsed, started, batching] = [1, 2, 3].map(|name| instruction.dims(names[name], operand.rank()));
        let (collapsed, started, batching) = (collapsed?, started?, batching?);
        let index_batching = instruction.dims(names[4], indices.rank())?;
        let vector_dim = instruction.position("index_vector_dim", indices.rank() + 1)?;
        ensure(indices.element.is_integer(), "indices must be integers")?;
        let components = index_dims.get(vector_dim).copied().unwrap_or(1);
        ensure(components == started.len() as i64, format!("{} must have {components} entries", names[2]))?;

        let across = (0..windows.len()).filter(|dim| !within.contains(dim)).collect_vec();
        let listing = (0..indices.rank()).filter(|&dim| dim != vector_dim).collect_vec();
        let one_each = across.iter().map(|&dim| windows[dim]).eq(listing.iter().map(|&dim| index_dims[dim]));
        ensure(one_each, format!("there must be one window for each index in {}", indices.shape()))?;
        let spanned =
            (0..operand.rank()).filter(|dim| !collapsed.contains(dim) && !batching.contains(dim)).collect_vec();
        ensure(spanned.len() == within.len(), format!("{} must have {} entries", names[0], spanned.len()))?;
        let pairs_up = |(dim, &of_indices): (&usize, &usize)| {
            of_indices != vector_dim && operand.dims()[*dim] == index_dims[of_indices] && !started.contains(dim)
        };
        let paired = batching.len() == index_batching.len() && izip!(&batching, &index_batching).all(pairs_up);
        ensure(paired, "the batching dimensions of the operand and the indices must pair up")?;

        let (mut offsets, mut starts) = (vec![None; operand.rank()], vec![None; operand.rank()]);
        izip!(spanned, &within).for_each(|(dim, &of_windows)| offsets[dim] = Some(of_windows));
        for (&dim, &of_indices) in izip!(&batching, &index_batching) {
            offsets[dim] = Some(across[of_indices - usize::from(of_indices > vector_dim)]);
        }
        for (dim, component) in izip!(started, 0i64..) {
            let mut at = across.iter().map(|&dim| AffineExpr::dim(dim)).collect_vec();
            if vector_dim < indices.rank() {
                at.insert(vector_dim, component.into());
            }
            starts[dim] = Some(at);
        }
        let sizes = offsets.iter().map(|offset| offset.map_or(1, |dim| windows[dim]));
        ensure(izip!(sizes, operand.dims()).all(|(size, whole)| size <= whole), "a window must fit in the operand")?;
        Ok(Windows { offsets, starts, within })
    }

    pub(super) fn gather(&self) -> Result<Array<'m>> {
        let ([operand, indices], dims) = (self.arrays()?, &self.result()?.dims);
        let names = [
            "offset_dims",
            "collapsed_slice_dims",
            "start_index_map",
            "operand_batching_dims",
            "start_indices_batching_dims",
        ];
        let windows = self.windows(names, operand, indices, dims)?;
        let sizes =
            windows.offsets.iter().map(|dim| dim.filter(|dim| windows.within.contains(dim)).map_or(1, |dim| dims[dim]));
        let sizes = sizes.collect_vec();
        ensure(
            self.instruction.integers("slice_sizes")? == sizes,
            format!("for this result, slice_sizes must be {sizes:?}"),
        )?;

        let inputs = windows.starts.iter().flatten().map(|at| Access::new(indices.value, at.clone())).collect_vec();
        let generic = Generic::map(self.b, &inputs, dims, operand.element.scalar);
        let mut starts = generic.inputs.iter();
        let index =
            izip!(&windows.starts, &windows.offsets, operand.dims(), sizes).map(|(start, offset, whole, size)| {
                let start = start
                    .as_ref()
                    .and_then(|_| starts.next())
                    .map(|&start| clamped(start, indices.element, whole - size));
                let parts = start.into_iter().chain(offset.map(|dim| generic.index(dim)));
                parts.reduce(|start, offset| start + offset).unwrap_or_else(|| Expr::index(generic.body, 0)).value()
            });
        let element = tensor::extract(generic.body, operand.value, &index.collect_vec());
        Ok(operand.with(generic.finish(&[Expr::new(generic.body, element)])[0]))
    }

    /// A window that is partly out of bounds is dropped whole, as in XLA.
    pub(super) fn scatter(&self) -> Result<Vec<Array<'m>>> {
        let operands = self.operands.concat();
        ensure(
            operands.len() >= 3 && operands.len() % 2 == 1,
            "expected arrays, indices, and an update for each array",
        )?;
        let (targets, rest) = operands.split_at(operands.len() / 2);
        let (indices, updates) = (rest[0], &rest[1..]);
        let alike = |arrays: &[Array]| arrays.iter().map(|array| array.dims()).all_equal();
        ensure(alike(targets) && alike(updates), "the arrays must have the same dimensions, and so must the updates")?;
        let names = [
            "update_window_dims",
            "inserted_window_dims",
            "scatter_dims_to_operand_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
        ];
        let windows = self.windows(names, targets[0], indices, &updates[0].dims())?;

        self.update_each("to_apply", targets, updates, |b, loops| {
            let mut inside = Expr::number(b, Number::int(Scalar::I1, 1));
            let mut index = Vec::new();
            for (start, offset, whole) in izip!(&windows.starts, &windows.offsets, targets[0].dims()) {
                let mut at = offset.map_or_else(|| Expr::index(b, 0), |dim| loops[dim]);
                if let Some(start) = start {
                    let place = start.iter().map(|e| ropt_dialects::affine::apply(b, e, &plain(loops))).collect_vec();
                    let start = widened(Expr::new(b, tensor::extract(b, indices.value, &place)), indices.element);
                    inside = inside & start.ge(0) & start.le(whole - offset.map_or(1, |dim| updates[0].dims()[dim]));
                    at = at + start.resize(Scalar::Index);
                }
                index.push(at);
            }
            (inside, index)
        })
    }

    /// Combines each element of `updates`, in order, with the element of `targets` that `place` gives for its index,
    /// if `place` says that there is one.
    pub(super) fn update_each(
        &self,
        combiner: &str,
        targets: &[Array<'m>],
        updates: &[Array<'m>],
        place: impl Fn(Builder<'m>, &[Expr<'m>]) -> (Expr<'m>, Vec<Expr<'m>>),
    ) -> Result<Vec<Array<'m>>> {
        let types = targets.iter().map(|target| target.value.ty()).collect_vec();
        let elements = targets.iter().map(|target| target.element).collect_vec();
        let results = loop_nest(self.b, &updates[0].dims(), &[], &values(targets), &|b, loops, current| {
            let (inside, index) = place(b, loops);
            let index = plain(&index);
            scf::if_else(inside, &types, |b, inside| {
                if !inside {
                    return Ok(current.to_vec());
                }
                let old = current.iter().map(|&target| tensor::extract(b, target, &index));
                let new = updates.iter().map(|update| tensor::extract(b, update.value, &plain(loops)));
                let combined =
                    self.apply(combiner, b, &retyped(&[targets, updates].concat(), old.chain(new)), &elements)?;
                Ok(izip!(combined, current)
                    .map(|(value, &target)| tensor::insert(b, value.value(), target, &index))
                    .collect())
            })
        })?;
        Ok(retyped(targets, results))
    }
}

type LoopBody<'a, 'm> = &'a dyn Fn(Builder<'m>, &[Expr<'m>], &[Value<'m>]) -> Result<Vec<Value<'m>>>;

fn loop_nest<'m>(
    b: Builder<'m>,
    dims: &[i64],
    outer: &[Expr<'m>],
    carried: &[Value<'m>],
    body: LoopBody<'_, 'm>,
) -> Result<Vec<Value<'m>>> {
    let Some((&size, inner)) = dims.split_first() else {
        return body(b, &outer.iter().map(|at| Expr::new(b, at.value())).collect_vec(), carried);
    };
    scf::for_loop(b, arith::index(b, 0)..arith::index(b, size), carried, |at, carried| {
        loop_nest(at.builder(), inner, &[outer, &[at]].concat(), carried, body)
    })
}
