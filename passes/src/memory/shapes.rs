//! The open sizes of buffers.
//!
//! A buffer's type shows only `?` for an open size, and upstream's bufferisation takes the sizes of a new buffer from
//! `memref.dim` and `affine.apply`. One pass in program order traces those back to `ropt.size`. A loop is assumed to
//! keep the shapes that it starts with; if its body then gives another, the body is read again without the assumption.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::ropt::OpenSize;
use ropt_dialects::tensor::DYNAMIC;
use ropt_dialects::{memref, size};
use ropt_ir::{Block, Builder, Op, Scalar, Size, SizeSymbol, Type, Value};

/// The shapes of a function's buffers, where they follow from the program's symbols.
#[derive(Default)]
pub(super) struct Shapes<'m> {
    shapes: HashMap<Value<'m>, Vec<i64>>,
    numbers: HashMap<Value<'m>, Size>,
}

impl<'m> Shapes<'m> {
    pub fn of(function: Op<'m>) -> Self {
        let mut shapes = Self::default();
        if !function.find(OpenSize::NAME).is_empty() {
            function.blocks().into_iter().for_each(|block| shapes.read_block(block));
        }
        shapes
    }

    pub fn shape(&self, buffer: Value<'m>) -> Option<Vec<i64>> {
        self.shapes.get(&buffer).cloned().or_else(|| buffer.dims()?.into_iter().collect())
    }

    /// The `memref.alloc` that `buffer` covers entirely, under whatever shape.
    pub fn allocation(&self, buffer: Value<'m>) -> Option<Op<'m>> {
        if !self.shapes.get(&buffer).is_some_and(|shape| Size::any_open(shape)) {
            return memref::allocation(buffer);
        }
        let count = |buffer: Value<'m>| self.shape(buffer).map(|shape| Size::product(&shape));
        let op = buffer.producer().filter(|_| is_dense(buffer))?;
        match op.name() {
            "memref.alloc" => Some(op),
            "memref.reinterpret_cast" | "memref.expand_shape" | "memref.collapse_shape" => {
                // A flat buffer's type may have a static bound in place of its size.
                let source = op.operand(0).produced_by("memref.reinterpret_cast").filter(|it| is_dense(it.result()));
                self.allocation(source.unwrap_or(op).operand(0)).filter(|alloc| count(alloc.result()) == count(buffer))
            }
            _ => None,
        }
    }

    /// Records the shape of a buffer that was made after the function was read.
    pub fn set(&mut self, buffer: Value<'m>, shape: Option<Vec<i64>>) {
        match shape {
            Some(shape) => self.shapes.insert(buffer, shape),
            None => self.shapes.remove(&buffer),
        };
    }

    fn number(&self, value: Value<'m>) -> Option<Size> {
        self.numbers.get(&value).copied().or_else(|| size::of_value(value))
    }

    fn read_block(&mut self, block: Block<'m>) {
        for op in block.ops() {
            match (op.name(), &op.results()[..]) {
                ("scf.for" | "scf.while", _) => self.read_loop(op),
                ("scf.if" | "scf.index_switch" | "scf.execute_region", results) => {
                    op.blocks().into_iter().for_each(|block| self.read_block(block));
                    for (position, &result) in results.iter().enumerate() {
                        let yielded = op.blocks().into_iter().map(|block| self.shape(*block.passed().get(position)?));
                        self.set(result, yielded.collect_vec().into_iter().all_equal_value().ok().flatten());
                    }
                }
                (_, &[result]) if op.regions().is_empty() && result.ty() == Scalar::Index.into() => {
                    match self.result_number(op) {
                        Some(number) => self.numbers.insert(result, number),
                        None => self.numbers.remove(&result),
                    };
                }
                (_, &[result]) if op.regions().is_empty() && result.is_buffer() => {
                    self.set(result, self.result_shape(op));
                }
                _ => op.blocks().into_iter().for_each(|block| self.read_block(block)),
            }
        }
    }

    fn read_loop(&mut self, op: Op<'m>) {
        let is_for = op.name() == "scf.for";
        let initial = op.operands().split_off(if is_for { 3 } else { 0 });
        let carried = op.body().arguments().split_off(is_for.into());
        let mut assumed = self.shapes_of(&initial);
        loop {
            self.set_all(&carried, &assumed);
            self.read_block(op.body());
            let (passed, yielded) = match op.blocks()[..] {
                [before, after] => {
                    let passed = self.shapes_of(&before.passed()[1..]);
                    self.set_all(&after.arguments(), &passed);
                    self.read_block(after);
                    (passed, after.passed())
                }
                _ => (assumed.clone(), op.body().passed()),
            };
            let kept =
                izip!(&assumed, self.shapes_of(&yielded)).map(|(old, new)| new.filter(|new| old.as_ref() == Some(new)));
            let kept = kept.collect_vec();
            if kept == assumed {
                return self.set_all(&op.results(), &passed);
            }
            assumed = kept;
        }
    }

    fn shapes_of(&self, values: &[Value<'m>]) -> Vec<Option<Vec<i64>>> {
        values.iter().map(|&value| self.shape(value)).collect()
    }

    fn set_all(&mut self, values: &[Value<'m>], shapes: &[Option<Vec<i64>>]) {
        izip!(values, shapes).for_each(|(&value, shape)| self.set(value, shape.clone()));
    }

    fn result_number(&self, op: Op<'m>) -> Option<Size> {
        let operand = |position: usize| self.number(op.operand(position));
        match op.name() {
            "memref.dim" => self.shape(op.operand(0))?.get(operand(1)?.constant()? as usize).copied().map(Size),
            "arith.addi" => operand(0)?.checked_add(operand(1)?),
            "arith.subi" => operand(0)?.checked_add(-operand(1)?),
            "arith.muli" => operand(0)?.checked_mul(operand(1)?),
            "affine.apply" => {
                // Upstream's maps have symbols, so they are text. Sums and products are written as a size's are.
                let map = op.attr("map")?.to_string();
                let (variables, result) = map.split_once(" -> ")?;
                let names = variables
                    .split(|c: char| !c.is_ascii_alphanumeric())
                    .filter(|word| word.ends_with(char::is_numeric));
                let values: HashMap<&str, Size> = names
                    .enumerate()
                    .map(|(position, name)| Some((name, operand(position)?)))
                    .collect::<Option<_>>()?;
                let result: Size = result.trim_end_matches('>').replace("* -", "* (-1) * ").parse().ok()?;
                result.substitute(&|variable: &SizeSymbol| values[variable.name.as_str()])
            }
            _ => None,
        }
    }

    fn result_shape(&self, op: Op<'m>) -> Option<Vec<i64>> {
        let (dims, operands) = (op.result().dims()?, op.operands());
        let filled = |fixed: &[Option<i64>], skipped: usize| {
            let mut given = operands.iter().skip(skipped);
            fixed.iter().map(|size| size.or_else(|| Some(self.number(*given.next()?)?.0))).collect::<Option<Vec<_>>>()
        };
        let list = |name: &str| {
            Some(op.attr(name)?.as_ints()?.into_iter().map(|size| (size != DYNAMIC).then_some(size)).collect_vec())
        };
        let after_offsets = || Some(1 + list("static_offsets")?.iter().filter(|offset| offset.is_none()).count());
        match op.name() {
            _ if !dims.contains(&None) => None,
            "memref.alloc" => filled(&dims, 0),
            "memref.view" => filled(&dims, 2),
            "memref.cast" => self.shape(operands[0]),
            "arith.select" => self.shape(operands[1]).filter(|shape| self.shape(operands[2]).as_ref() == Some(shape)),
            "memref.reinterpret_cast" => filled(&list("static_sizes")?, after_offsets()?),
            "memref.expand_shape" => filled(&list("static_output_shape")?, 1),
            "memref.subview" => {
                // Only dimensions of size 1 are dropped, so the dynamic ones keep their order.
                let sizes = filled(&list("static_sizes")?, after_offsets()?)?;
                let mut open = izip!(list("static_sizes")?, sizes).filter(|(fixed, _)| fixed.is_none());
                dims.iter().map(|size| size.or_else(|| Some(open.next()?.1))).collect()
            }
            "memref.collapse_shape" => {
                let (source, groups) = (self.shape(operands[0])?, op.attr("reassociation")?);
                let product = |dims: Vec<i64>| {
                    dims.into_iter().try_fold(Size(1), |product, dim| product.checked_mul(source[dim as usize]))
                };
                groups.as_array()?.iter().map(|group| Some(product(group.as_ints()?)?.0)).collect()
            }
            _ => None,
        }
    }
}

/// Replaces each `index` that is known to be an open size by one `ropt.size`, at the start of the function.
pub(super) fn resolve_sizes(function: Op) {
    let shapes = Shapes::of(function);
    let known = function.walk().into_iter().filter_map(|op| {
        let result = op.results().into_iter().exactly_one().ok()?;
        let size = shapes.number(result).filter(|size| size.is_open() || op.name() == "memref.dim")?;
        Some((op, size))
    });
    let known = known.collect_vec();
    let (b, mut values) = (Builder::at_start(function.body()), HashMap::new());
    for &(op, size) in &known {
        op.result().replace_uses(*values.entry(size).or_insert_with(|| size::value(b, size.0)));
    }
    for (op, _) in known.into_iter().rev() {
        let constants = op.operands().into_iter().filter_map(|operand| operand.produced_by("arith.constant"));
        let own = constants.filter(|constant| constant.result().users() == [op]).collect_vec();
        [op].into_iter().chain(own).for_each(Op::erase);
    }
}

/// The shape of an allocation in the default layout, if it is static or follows from the program's symbols.
pub(super) fn allocated_shape(alloc: Op) -> Option<Vec<i64>> {
    let (buffer, mut sizes) = (alloc.result(), alloc.operands().into_iter());
    let size = |size: Option<i64>| size.or_else(|| Some(size::of_value(sizes.next()?)?.0));
    let shape: Vec<i64> = is_dense(buffer).then(|| buffer.dims())??.into_iter().map(size).collect::<Option<_>>()?;
    (matches!(buffer.ty(), Type::MemRef(..)) || Size::any_open(&shape)).then_some(shape)
}

/// Whether a buffer of numbers has the default layout and memory space.
pub(super) fn is_dense(buffer: Value) -> bool {
    match buffer.ty() {
        Type::Text(text) => !text.contains(',') && matches!(buffer.element_type(), Type::Scalar(_)),
        ty => matches!(ty, Type::MemRef(..)),
    }
}
