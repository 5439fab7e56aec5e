//! Builds a linalg op for each statement.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Access, Generic};
use ropt_dialects::{func, tensor};
use ropt_ir::{AffineExpr, Builder, Interval, Number, Value, erase_dead_ops};

use super::dependence::live;
use super::index::{Region, is_inside, split};
use super::statements::{Program, Read, Term};
use crate::llvm::lower::interface;
use crate::llvm::memory::Buffer;

struct Emitter<'p, 'm> {
    b: Builder<'m>,
    program: &'p Program,
    /// For each array, its successive tensors, each with the number of the first statement that sees it.
    versions: Vec<Vec<(usize, Value<'m>)>>,
}

pub(super) fn function(module: Builder, name: &str, buffers: &[Buffer], program: &Program) {
    // The analysis may have found the shape of an array that was declared without one.
    let shaped =
        izip!(buffers, &program.arrays).map(|(buffer, array)| Buffer { dims: array.dims.clone(), ..buffer.clone() });
    let (function, contents) = interface(module, name, &shaped.collect_vec());
    let b = Builder::at_end(function.body());
    let first = |(at, array): (usize, &super::statements::Array)| {
        vec![(0, contents.get(at).copied().flatten().unwrap_or_else(|| tensor::empty(b, &array.dims, array.element)))]
    };
    let mut emitter = Emitter { b, program, versions: program.arrays.iter().enumerate().map(first).collect() };
    live(program, buffers).into_iter().positions(|is_live| is_live).for_each(|at| emitter.statement(at));
    let outputs = buffers.iter().positions(Buffer::is_output).map(|array| emitter.tensor(array, usize::MAX));
    func::return_values(b, &outputs.collect_vec());
    erase_dead_ops(function);
}

impl<'m> Emitter<'_, 'm> {
    fn tensor(&self, array: usize, time: usize) -> Value<'m> {
        self.versions[array].iter().rfind(|(since, _)| *since <= time).expect("there is a first version").1
    }

    fn statement(&mut self, at: usize) {
        let (b, statement) = (self.b, &self.program.statements[at]);
        let dims = &self.program.arrays[statement.array].dims;
        let region = Region::of(&statement.position, dims, &self.program.sizes).expect("the analysis has checked it");
        let Region { offsets, sizes, strides, .. } = &region;
        let whole = tensor::reshape(b, self.tensor(statement.array, at), &region.shape);
        let mut new = self.compute(at, &region, tensor::slice(b, whole, offsets, sizes, strides));
        if *sizes != region.shape {
            new = b
                .op("tensor.insert_slice")
                .operand_groups(&[&[new], &[whole], &[], &[], &[]])
                .attr("static_offsets", &offsets[..])
                .attr("static_sizes", &sizes[..])
                .attr("static_strides", &strides[..])
                .value(whole.ty());
        }
        self.versions[statement.array].push((at + 1, tensor::reshape(b, new, dims)));
    }

    /// The new contents of the region that a statement writes, given its `old` contents.
    fn compute(&self, at: usize, region: &Region, old: Value<'m>) -> Value<'m> {
        let (b, program, statement) = (self.b, self.program, &self.program.statements[at]);
        let others =
            statement.loops.iter().copied().filter(|&of| !statement.position.uses(of) && program.sizes[of] > 1);
        let accumulates = program.reads(statement.value).any(|read| program.is_accumulator(at, read));
        let reduced = others.filter(|_| accumulates).collect_vec();
        let reduction = reduced.iter().map(|&of| program.sizes[of]).collect_vec();
        let rename = |of: usize| {
            let (last, parallel) =
                (program.sizes[of] - 1, region.loops.iter().position(|on| on.is_some_and(|on| on.0 == of)));
            match parallel.or(reduced.iter().position(|&other| other == of).map(|dim| region.sizes.len() + dim)) {
                Some(dim) if region.loops.get(dim) == Some(&Some((of, true))) => {
                    AffineExpr::from(last) - AffineExpr::dim(dim)
                }
                Some(dim) => AffineExpr::dim(dim),
                // Each iteration of this loop overwrites the one before.
                None => last.into(),
            }
        };
        let ranges = Interval::of_shape(&[&region.sizes[..], &reduction].concat());
        let is_input = |read: &&Read| reduced.is_empty() || !program.is_accumulator(at, read);
        let reads: IndexSet<&Read> = program.reads(statement.value).filter(is_input).collect();
        let inputs = reads.iter().map(|read| self.access(read, &rename, &ranges)).collect_vec();

        let identity = AffineExpr::dims(region.sizes.len()).iter().map(|dim| dim.simplified(&ranges)).collect_vec();
        match (&program.terms[statement.value], &inputs[..]) {
            (Term::Number(number), _) => return linalg::fill(b, arith::constant(b, *number), &region.sizes),
            (Term::Read(_), [copied]) if copied.tensor.ty() == old.ty() && copied.index == identity => {
                return copied.tensor;
            }
            _ => {}
        }
        let generic = match reduced.is_empty() {
            true => Generic::map(b, &inputs, &region.sizes, program.arrays[statement.array].element),
            false => Generic::new(b, &inputs, &[old], &reduction),
        };
        let mut values: HashMap<usize, Expr<'m>> = HashMap::new();
        for id in program.parts(statement.value) {
            let value = match &program.terms[id] {
                Term::Number(number) => Expr::number(generic.body, *number),
                Term::Read(read) => {
                    reads.get_index_of(read).map_or(generic.accumulators[0], |input| generic.inputs[input])
                }
                Term::Index(expr, ty) => {
                    let expr = expr.substitute(&rename);
                    let term = |dim| generic.index(dim).resize(*ty) * expr.stride(dim).expect("it is linear");
                    expr.used_dims()
                        .into_iter()
                        .map(term)
                        .fold(Expr::number(generic.body, Number::int(*ty, expr.offset())), |a, b| a + b)
                }
                Term::Op(op, ty, operands) => {
                    let operands = operands.iter().map(|operand| values[operand].value()).collect_vec();
                    Expr::new(generic.body, op.build(generic.body, &operands, (*ty).into()))
                }
                Term::Unknown(_) => unreachable!("the analysis has checked it"),
            };
            values.insert(id, value);
        }
        generic.finish(&[values[&statement.value]])[0]
    }

    /// A read as a linalg operand. It has the array's own shape if the indices fit that, and is padded wherever they
    /// leave it.
    fn access(&self, read: &Read, rename: &impl Fn(usize) -> AffineExpr, ranges: &[Interval]) -> Access<'m> {
        let (mut tensor, array) = (self.tensor(read.array, read.time), &self.program.arrays[read.array]);
        let mut index = read.index.iter().map(|expr| expr.substitute(rename).simplified(ranges)).collect_vec();
        if index.len() != array.dims.len() {
            let shaped = split(&index[0], &array.dims, ranges);
            match is_inside(&shaped, &array.dims, ranges) {
                true => index = shaped,
                false => tensor = tensor::reshape(self.b, tensor, &[array.dims.iter().product()]),
            }
        }
        let low = index.iter().map(|expr| (-expr.bounds(ranges).min).max(0)).collect_vec();
        let high = izip!(&index, tensor.ty().shape())
            .map(|(expr, size)| (expr.bounds(ranges).max + 1 - size).max(0))
            .collect_vec();
        let padded = tensor::pad(self.b, tensor, &low, &high, |b| arith::constant(b, Number::int(array.element, 0)));
        Access::new(padded, izip!(index, low).map(|(expr, low)| expr + low).collect())
    }
}
