//! The shape rules of the ops on tensors: what each needs of its operands, and the shapes of its results.

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{self, show};
use ropt_dialects::tensor::DYNAMIC;
use ropt_ir::{AffineMap, Attr, Factor, Op, Result, Size, Type, Value};

use super::infer::{Walk, too_large};
use super::{declared, is_plain_tensor};

/// The attributes in which an op lists numbers, with [`DYNAMIC`] for each that is an operand, and the first such operand.
pub(super) fn mixed_lists(op: Op) -> Option<(&'static [&'static str], usize)> {
    const SLICE: &[&str] = &["static_offsets", "static_sizes", "static_strides"];
    match op.name() {
        "tensor.extract_slice" => Some((SLICE, 1)),
        "tensor.insert_slice" => Some((SLICE, 2)),
        "tensor.pad" => Some((&["static_low", "static_high"], 1)),
        "tensor.expand_shape" => Some((&["static_output_shape"], 1)),
        _ => None,
    }
}

pub(super) fn is_elementwise(op: Op) -> bool {
    matches!(op.dialect(), "arith" | "math") && !op.operands().is_empty() || op.name() == "tensor.bitcast"
}

fn integers(op: Op, name: &str) -> Vec<i64> {
    op.attr(name).as_ref().and_then(Attr::as_ints).unwrap_or_default()
}

impl<'m> Walk<'_, 'm> {
    pub(super) fn tensors(&mut self, op: Op<'m>) -> Result<()> {
        let (operands, results) = (op.operands(), op.results());
        let is_known = |value: &Value<'m>| !value.ty().is_tensor() || self.shape(*value).is_some();
        if !operands.iter().all(is_known) || !results.iter().all(|&it| !it.ty().is_tensor() || is_plain_tensor(it)) {
            return self.keep_output_shapes(op);
        }
        // The rules change this to the shapes that the operands need.
        let mut shapes = operands.iter().map(|&operand| self.shape(operand).unwrap_or_default()).collect_vec();
        let Some(result_shapes) = self.rule(op, &mut shapes)? else { return self.keep_output_shapes(op) };
        izip!(results, result_shapes).try_for_each(|(result, shape)| self.set_shape(result, shape))?;
        let ty = |(operand, shape): (Value, Vec<i64>)| match operand.ty() {
            ty if ty.is_tensor() => Type::Tensor(shape, operand.element()),
            other => other,
        };
        self.found.operand_types.insert(op, izip!(operands, shapes).map(ty).collect());
        Ok(())
    }

    /// An op in destination-passing style gives the shapes of its destinations, whatever else it reads.
    fn keep_output_shapes(&mut self, op: Op<'m>) -> Result<()> {
        let (operands, results) = (op.operands(), op.results());
        let destinations = match op.name() {
            "tensor.insert_slice" => &operands[1..],
            "scf.forall" => &operands[operands.len() - results.len()..],
            _ if op.indexing_maps().is_some() => &operands[operands.len() - results.len()..],
            _ => &[],
        };
        izip!(results, destinations).try_for_each(|(result, &destination)| {
            self.shape(destination).map_or(Ok(()), |it| self.set_shape(result, it))
        })
    }

    /// The shapes of the results. `None` if the op is not known, or has a size that is not.
    fn rule(&mut self, op: Op<'m>, shapes: &mut [Vec<i64>]) -> Result<Option<Vec<Vec<i64>>>> {
        let (operands, count) = (op.operands(), op.results().len());
        let shape = match op.name() {
            "tensor.dim" | "tensor.rank" | "tensor.extract" | "vector.transfer_read" => return Ok(Some(Vec::new())),
            "func.return" if op.parent().is_some_and(|function| function.find("func.return").len() == 1) => {
                return Ok(Some(Vec::new()));
            }
            "tensor.insert" | "vector.transfer_write" => Some(shapes[1].clone()),
            "tensor.empty" | "tensor.generate" => self.sized_by(op.result(), &operands)?,
            "tensor.splat" => self.sized_by(op.result(), &operands[1..])?,
            "bufferization.alloc_tensor" => match operands.iter().position(|operand| operand.ty().is_tensor()) {
                Some(copied) => Some(shapes[copied].clone()),
                None => self.sized_by(op.result(), &operands)?,
            },
            "tensor.cast" => {
                let dims = declared(op.result()).unwrap_or_default();
                let why = format!("a tensor of shape {} is cast to {}", show(&shapes[0]), op.result().ty());
                for (size, dim) in izip!(&mut shapes[0], dims) {
                    let dim = self.constraints.resolve(Size(dim.unwrap_or(*size))).0;
                    self.equate(std::mem::replace(size, dim), dim, &why)?;
                }
                Some(shapes[0].clone())
            }
            "tensor.collapse_shape" | "tensor.expand_shape" | "tensor.reshape" => self.reshape(op, &shapes[0])?,
            "tensor.extract_slice" | "tensor.insert_slice" => self.slice(op, shapes)?,
            "tensor.pad" => self.pad(op, &shapes[0])?,
            "tensor.concat" => Some(self.concat(op, shapes)?),
            "linalg.pack" | "linalg.unpack" => self.pack(op, shapes)?,
            name if is_elementwise(op)
                || matches!(name, "linalg.softmax" | "bufferization.materialize_in_destination") =>
            {
                let tensors = operands.iter().positions(|operand| operand.ty().is_tensor()).collect_vec();
                let Some(shape) = tensors.last().filter(|_| count > 0).map(|&last| shapes[last].clone()) else {
                    return Ok(None);
                };
                for position in tensors {
                    self.equate_shapes(&shapes[position], &shape, &format!("operand {position} of {name}"))?;
                    shapes[position] = shape.clone();
                }
                return Ok(Some(vec![shape; count]));
            }
            _ => {
                let are_tensors = operands.iter().all(|operand| operand.ty().is_tensor() || !operand.is_buffer());
                let Some(maps) = op.indexing_maps().filter(|_| are_tensors) else { return Ok(None) };
                return Ok(self.structured(op, &maps, shapes)?.then(|| shapes[shapes.len() - count..].to_vec()));
            }
        };
        Ok(shape.map(|shape| vec![shape]))
    }

    fn dimensions(&mut self, sizes: impl IntoIterator<Item = Option<Size>>) -> Result<Option<Vec<i64>>> {
        let Some(sizes) = sizes.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        sizes.into_iter().map(|size| self.dimension(size)).try_collect().map(Some)
    }

    /// The shape of a tensor that has one of `sizes` for each `?`.
    fn sized_by(&mut self, result: Value<'m>, sizes: &[Value<'m>]) -> Result<Option<Vec<i64>>> {
        let mut sizes = sizes.iter();
        let size = |dim: Option<i64>| dim.map(Size).or_else(|| self.list(*sizes.next()?, 1)[0]);
        let sizes = result.dims().unwrap_or_default().into_iter().map(size).collect_vec();
        self.dimensions(sizes)
    }

    /// The numbers in each of the op's [`mixed_lists`].
    fn mixed(&self, op: Op<'m>) -> Vec<Vec<Option<Size>>> {
        let (names, first) = mixed_lists(op).unwrap_or_default();
        let mut values = op.operands().into_iter().skip(first);
        let mut number = |number: i64| match number {
            DYNAMIC => self.list(values.next()?, 1)[0]?.checked_add(0),
            _ => Size::checked(number),
        };
        names.iter().map(|name| integers(op, name).into_iter().map(&mut number).collect()).collect()
    }

    fn reshape(&mut self, op: Op<'m>, from: &[i64]) -> Result<Option<Vec<i64>>> {
        let count = |shape: &[i64]| shapes::element_count(shape).map(|count| count.0).ok_or_else(too_large);
        let groups = op.attr("reassociation").as_ref().and_then(Attr::as_array).unwrap_or_default().to_vec();
        let counts = |long: &[i64]| -> Result<Vec<i64>> {
            let sizes =
                |group: &Attr| group.as_ints().into_iter().flatten().map(|dim| long[dim as usize]).collect_vec();
            groups.iter().map(|group| count(&sizes(group))).collect()
        };
        let sizes = match (op.name(), op.result().dims()) {
            ("tensor.collapse_shape", _) => return counts(from).map(Some),
            ("tensor.expand_shape", _) => self.mixed(op).remove(0),
            (_, Some(dims)) => {
                izip!(self.list(op.operand(1), dims.len()), &dims).map(|(size, dim)| dim.map(Size).or(size)).collect()
            }
            (_, None) => return Ok(None),
        };
        let Some(to) = self.dimensions(sizes)? else { return Ok(None) };
        let why = format!("a tensor of shape {} is reshaped to {}", show(from), show(&to));
        izip!(from, counts(&to)?).try_for_each(|(&size, count)| self.equate(size, count, &why))?;
        self.equate(count(from)?, count(&to)?, &why)?;
        Ok(Some(to))
    }

    fn slice(&mut self, op: Op<'m>, shapes: &mut [Vec<i64>]) -> Result<Option<Vec<i64>>> {
        let (lists, is_insert) = (self.mixed(op), op.name() == "tensor.insert_slice");
        let Some(sizes) = self.dimensions(lists[1].clone())? else { return Ok(None) };
        let whole = shapes[usize::from(is_insert)].clone();
        for (dim, &start, &count, &stride) in izip!(0.., &lists[0], &sizes, &lists[2]) {
            // `ropt-guard-indices` checks the others.
            let Some((start, stride)) = start.zip(stride) else { continue };
            let last = (Size(count) - 1).checked_mul(stride).and_then(|reach| reach.checked_add(start));
            let why =
                format!("a slice of {} from {start} must lie in dimension {dim} of {}", Size(count), show(&whole));
            let last = last.ok_or_else(too_large)?;
            let [low, high] =
                if Size(0).is_at_most(stride) { [start, last] } else { [start.min(last), start.max(last)] };
            self.require(low, &sizes, &why)?;
            self.require(Size(whole[dim]) - 1 - high, &sizes, &why)?;
        }
        // The part may lack dimensions of the slice that have a static size of 1.
        let part = if is_insert { op.operand(0) } else { op.result() };
        let mut kept = part.dims().unwrap_or_default().into_iter().peekable();
        let is_kept = |(fixed, _): &(i64, i64)| kept.next_if(|dim| *fixed != 1 || *dim == Some(1)).is_some();
        let part = izip!(integers(op, "static_sizes"), sizes).filter(is_kept).map(|(_, size)| size).collect_vec();
        if !is_insert {
            return Ok(Some(part));
        }
        self.equate_shapes(&shapes[0], &part, "the inserted slice")?;
        shapes[0] = part;
        Ok(Some(whole))
    }

    fn pad(&mut self, op: Op<'m>, source: &[i64]) -> Result<Option<Vec<i64>>> {
        let Some(widths) = self.mixed(op).concat().into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        for width in widths.iter().filter(|width| width.is_open()) {
            self.require(*width, &[], &format!("a padding of {width} cannot be negative"))?;
        }
        let (low, high) = widths.split_at(source.len());
        self.dimensions(izip!(source, low, high).map(|(&size, &low, &high)| Some(low + size + high)))
    }

    fn concat(&mut self, op: Op<'m>, parts: &mut [Vec<i64>]) -> Result<Vec<i64>> {
        let (dim, mut shape) =
            (op.attr("dim").and_then(|dim| dim.as_int()).unwrap_or_default() as usize, parts[0].clone());
        let mut total = Size(0);
        for (position, part) in parts.iter_mut().enumerate() {
            shape[dim] = part[dim];
            self.equate_shapes(part, &shape, &format!("part {position} of a concatenation"))?;
            part.clone_from(&shape);
            total = total.checked_add(part[dim]).ok_or_else(too_large)?;
        }
        shape[dim] = total.0;
        Ok(shape)
    }

    fn pack(&mut self, op: Op<'m>, shapes: &[Vec<i64>]) -> Result<Option<Vec<i64>>> {
        let (plain, packed) =
            if op.name() == "linalg.pack" { (&shapes[0], &shapes[1]) } else { (&shapes[1], &shapes[0]) };
        let (tiles, order) = (integers(op, "static_inner_tiles"), integers(op, "outer_dims_perm"));
        if tiles.iter().any(|tile| !(1..1 << 40).contains(tile)) {
            return Ok(None);
        }
        let mut outer = plain.clone();
        for (dim, &tile) in izip!(integers(op, "inner_dims_pos"), &tiles) {
            outer[dim as usize] = Size(plain[dim as usize]).ceil_div(tile).0;
        }
        let outer = if order.is_empty() { outer } else { order.iter().map(|&dim| outer[dim as usize]).collect() };
        self.equate_shapes(packed, &[outer, tiles].concat(), "the packed tensor")?;
        Ok(Some(shapes[1].clone()))
    }

    /// The dimensions that one loop indexes are equal, and any other index stays inside its dimension.
    fn structured(&mut self, op: Op<'m>, maps: &[AffineMap], shapes: &mut [Vec<i64>]) -> Result<bool> {
        let mut loops = vec![None; maps.first().map_or(0, |map| map.dims)];
        // The outputs come last, and give the loops their sizes.
        for (position, (map, shape)) in izip!(maps, shapes.iter_mut()).enumerate().rev() {
            for (dim, (index, size)) in izip!(&map.results, shape).enumerate() {
                let Some(of_loop) = index.as_dim() else { continue };
                let extent = *loops[of_loop].get_or_insert(*size);
                if extent != *size {
                    let (own, other) = (Size(*size), Size(extent));
                    let why =
                        format!("dimension {dim} of operand {position} of {} is {own}, but needs {other}", op.name());
                    self.equate(std::mem::replace(size, extent), extent, &why)?;
                }
            }
        }
        let Some(loops) = loops.into_iter().collect::<Option<Vec<_>>>() else { return Ok(false) };
        self.found.loops.insert(op, loops.clone());
        if loops.contains(&0) {
            self.found.redundant.insert(op);
            return Ok(true);
        }
        let running = loops.iter().map(|&size| when_positive(Size(size)).0).collect_vec();
        for (position, map, shape) in izip!(0.., maps, &*shapes) {
            for (dim, index, &size) in izip!(0.., &map.results, shape) {
                // `ropt-check-bounds` checks static ops.
                let is_static =
                    !Size(size).is_open() && index.used_dims().iter().all(|&dim| !Size(loops[dim]).is_open());
                if index.as_dim().is_some() || is_static || index.stays_below(size, &running) {
                    continue;
                }
                let [first, last] = index.extremes(&running).ok_or_else(too_large)?;
                let why =
                    format!("operand {position} of {} is indexed from {first} to {last} in dimension {dim}", op.name());
                self.require(first, &loops, &why)?;
                self.require(Size(size) - 1 - last, &loops, &why)?;
            }
        }
        Ok(true)
    }
}

/// A simpler size that is equal wherever this one is positive: `n - 2` for `max(n - 2, 0)`.
fn when_positive(size: Size) -> Size {
    match size.open_terms() {
        [(factors, 1)] if size.offset() == 0 => match factors[..] {
            [Factor::Max(inner, 0)] => Size(inner),
            _ => size,
        },
        _ => size,
    }
}
