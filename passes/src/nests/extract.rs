//! Loop distribution, for the statements that are tensor ops.
//!
//! A statement is a tensor op if it may run to its end alone, its loops form a box, and it reads nothing that it has
//! written other than a running sum. If all statements of a nest are, level 1 gets them all, and fuses them again as it
//! sees fit. Otherwise their arrays must be copied between buffers and tensors, which only a contraction repays.

use std::collections::BTreeMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::linalg::{self, Generic};
use ropt_dialects::{memref, tensor};
use ropt_ir::{AffineExpr, Builder, Configurable, Op, Options, Pass, Result, Value};
use ropt_isl::GaveUp;

use super::condition::Condition;
use super::dependences::{Dependence, Kind, components};
use super::find::for_each_nest;
use super::model::{Access, FIRST_PARAMETER, Placed, Statement, Term, map_statements};
use super::read::{Reading, reshaped};
use super::sets::{Space, greatest, least};
use super::write::Writer;

pub(super) struct ExtractTensorOps {
    reuse: u32,
}

impl Default for ExtractTensorOps {
    fn default() -> Self {
        Self { reuse: 64 }
    }
}

impl Configurable for ExtractTensorOps {
    const NAME: &'static str = "ropt-extract-tensor-ops";
    const SUMMARY: &'static str = "Distributes loops over their statements, and makes linalg ops of those that are tensor ops: all of a nest, or else its contractions.";

    fn options(&mut self, options: &mut Options) {
        options.add(
            "reuse",
            &mut self.reuse,
            "If only part of a nest is tensor ops: how often one must use each element of its arrays.",
        );
    }
}

impl Pass for ExtractTensorOps {
    fn run(&self, root: Op) -> Result<()> {
        for_each_nest(root, &|_| true, &mut |op, reading| {
            let Ok(reading) = reading else { return };
            let parts = self.distribute(&reading).unwrap_or_default();
            let count = parts.iter().filter(|part| matches!(part, Part::Op(_))).count();
            if count > 0 {
                let total = reading.nest.statements().len();
                op.remark(format!("{count} of the {total} statements of this loop nest become linalg ops"));
                reading.replace(|b, writer| write_parts(b, writer, &parts));
            }
        });
        Ok(())
    }
}

enum Part {
    Op(TensorOp),
    /// The numbers of some statements, which stay in their loops.
    Loops(Vec<usize>),
}

/// A statement over new counters from 0: one for each dimension of its target, and then those that it reduces.
struct TensorOp {
    statement: Statement,
    offsets: Vec<i64>,
    sizes: Vec<i64>,
    reduction: Vec<i64>,
}

impl ExtractTensorOps {
    fn distribute(&self, reading: &Reading) -> Result<Vec<Part>, GaveUp> {
        let all = reading.nest.statements();
        let (dependences, mut parts) = (reading.dependences(&all)?, Vec::new());
        for members in components(all.len(), &dependences) {
            let op = match members[..] {
                [only] => TensorOp::of(
                    reading,
                    &all[only],
                    dependences.iter().filter(|it| it.source == only && it.target == only),
                )?,
                _ => None,
            };
            parts.push((members, op));
        }
        let is_whole = parts.iter().all(|(_, op)| op.is_some()) && owns_its_arrays(reading);
        let pays = |op: &TensorOp| {
            let arrays = op.statement.accesses().map(|access| access.array).unique();
            let elements: f64 = arrays.map(|array| reading.nest.arrays[array].length() as f64).sum();
            op.sizes.iter().chain(&op.reduction).map(|&size| size as f64).product::<f64>()
                >= f64::from(self.reuse) * elements
        };
        let mut merged = Vec::new();
        for (members, op) in parts {
            match (op.filter(|op| is_whole || pays(op)), merged.last_mut()) {
                (Some(op), _) => merged.push(Part::Op(op)),
                (None, Some(Part::Loops(earlier))) => earlier.extend(members),
                (None, _) => merged.push(Part::Loops(members)),
            }
        }
        Ok(merged)
    }
}

/// Whether `ropt-raise-buffers` will be able to replace each of the nest's buffers by tensors.
fn owns_its_arrays(reading: &Reading) -> bool {
    let is_own = |user: Op| {
        let is_whole = user.dialect() == "bufferization" || matches!(user.name(), "memref.copy" | "memref.dealloc");
        let in_nest = |op: Op| op.ancestors().any(|outer| reading.ops.contains(&outer));
        in_nest(user) || is_whole || reshaped(user).is_some_and(|_| user.result().users().into_iter().all(in_nest))
    };
    let mut buffers = reading.nest.arrays.iter().filter_map(|array| array.buffer);
    reading.assumption.is_none()
        && reading.results.is_empty()
        && buffers
            .all(|buffer| Some(buffer.block()) == reading.ops[0].block() && buffer.users().into_iter().all(is_own))
}

impl TensorOp {
    fn of<'d>(
        reading: &Reading,
        placed: &Placed,
        mut own: impl Iterator<Item = &'d Dependence>,
    ) -> Result<Option<Self>, GaveUp> {
        // A tensor op reads the old value of its target, as an instance does that an anti-dependence puts first.
        if own.any(|dependence| matches!(dependence.kind, Kind::Flow | Kind::Output)) {
            return Ok(None);
        }
        let (instances, space, mut ranges) = (reading.instances(placed), Space::of(placed.depth()), Vec::new());
        for counter in AffineExpr::dims(placed.depth()) {
            let Some(range) = least(&instances, space, &counter)?.zip(greatest(&instances, space, &counter)?) else {
                return Ok(None);
            };
            ranges.push(range);
        }
        let bounds = ranges
            .iter()
            .enumerate()
            .map(|(dim, &(first, last))| Condition::between(dim, &[first.into()], &[(last + 1).into()]));
        let is_box = reading
            .sets
            .points(space, &bounds.collect_vec())
            .intersect_parameters(&reading.context)
            .is_subset(&instances)?;
        Ok(Self::in_box(&placed.statement, &ranges).filter(|_| is_box))
    }

    fn in_box(statement: &Statement, ranges: &[(i64, i64)]) -> Option<Self> {
        let indices =
            statement.terms.iter().filter_map(|term| if let Term::Index(expr) = term { Some(expr) } else { None });
        let mut exprs = statement.accesses().flat_map(|access| &access.index).chain(indices);
        exprs.all(|expr| expr.used_dims().iter().all(|&dim| dim < FIRST_PARAMETER)).then_some(())?;
        let (mut counters, mut offsets, mut sizes) = (vec![None; ranges.len()], Vec::new(), Vec::new());
        for (position, expr) in statement.target.index.iter().enumerate() {
            let Some(dim) = expr.used_dims().into_iter().at_most_one().ok()? else {
                offsets.push(expr.offset());
                sizes.push(1);
                continue;
            };
            let (sign, (first, last)) = (expr.stride(dim).filter(|stride| stride.abs() == 1)?, ranges[dim]);
            let start = if sign > 0 { first } else { last };
            counters[dim].replace(AffineExpr::dim(position) * sign + start).is_none().then_some(())?;
            offsets.push(sign * start + expr.offset());
            sizes.push(last - first + 1);
        }
        let mut reduction = Vec::new();
        for (counter, &(first, last)) in izip!(&mut counters, ranges).filter(|(counter, _)| counter.is_none()) {
            *counter =
                Some(if first == last { first.into() } else { AffineExpr::dim(sizes.len() + reduction.len()) + first });
            reduction.extend((first < last).then_some(last - first + 1));
        }
        let statement = statement.substitute(&|dim| counters[dim].clone().expect("each counter has a new one"));
        Some(Self { statement, offsets, sizes, reduction })
    }

    /// The new contents of the target. `contents` has those of each array.
    fn build<'m>(&self, b: Builder<'m>, writer: &Writer<'_, 'm>, contents: &BTreeMap<usize, Value<'m>>) -> Value<'m> {
        let Self { statement, offsets, sizes, reduction } = self;
        let (whole, strides) = (contents[&statement.target.array], vec![1; sizes.len()]);
        let is_input = |access: &&Access| reduction.is_empty() || **access != statement.target;
        let reads = statement.loads().filter(is_input).collect_vec();
        let inputs =
            reads.iter().map(|read| linalg::Access::new(contents[&read.array], read.index.clone())).collect_vec();
        let part = if let [Term::Number(number)] = statement.terms[..] {
            linalg::fill(b, arith::constant(b, number), sizes)
        } else {
            let generic = match reduction.is_empty() {
                true => Generic::map(b, &inputs, sizes, whole.element()),
                false => Generic::new(b, &inputs, &[tensor::slice(b, whole, offsets, sizes, &strides)], reduction),
            };
            let load = |access: &Access| {
                reads
                    .iter()
                    .position(|read| *read == access)
                    .map_or_else(|| generic.accumulators[0], |at| generic.inputs[at])
                    .value()
            };
            let value = writer.evaluate(generic.body, statement, &load, &|expr| generic.apply(expr).value());
            generic.finish(&[Expr::new(generic.body, value)])[0]
        };
        if part.ty() == whole.ty() {
            return part;
        }
        let insert = b.op("tensor.insert_slice").operand_groups(&[&[part], &[whole], &[], &[], &[]]);
        let insert = insert.attr("static_offsets", &offsets[..]).attr("static_sizes", &sizes[..]);
        insert.attr("static_strides", &strides[..]).value(whole.ty())
    }
}

fn write_parts<'m>(b: Builder<'m>, writer: &mut Writer<'_, 'm>, parts: &[Part]) {
    for run in parts.chunk_by(|first, second| matches!((first, second), (Part::Op(_), Part::Op(_)))) {
        let (mut contents, mut written) = (BTreeMap::new(), BTreeMap::new());
        for part in run {
            match part {
                Part::Loops(numbers) => {
                    let nodes = map_statements(&writer.nest.body, &mut |number, statement| {
                        numbers.contains(&number).then(|| statement.clone())
                    });
                    writer.nodes(b, &nodes, 0);
                }
                Part::Op(op) => {
                    let (b, target) = (b.located(&op.statement.location), op.statement.target.array);
                    for access in op.statement.accesses() {
                        contents.entry(access.array).or_insert_with(|| snapshot(b, writer.buffer(access.array)));
                    }
                    let new = op.build(b, writer, &contents);
                    contents.insert(target, new);
                    written.insert(target, new);
                }
            }
        }
        written.into_iter().for_each(|(array, tensor)| memref::store_tensor(b, tensor, writer.buffer(array)));
    }
}

/// What a buffer holds now. The tensor needs memory of its own, since the buffer may change later.
fn snapshot<'m>(b: Builder<'m>, buffer: Value<'m>) -> Value<'m> {
    if let Some(source) = buffer.produced_by("bufferization.to_buffer") {
        return source.operand(0);
    }
    let own = memref::alloc(b, buffer.ty().shape(), buffer.element());
    memref::copy(b, buffer, own);
    memref::to_tensor(b, own, true)
}
