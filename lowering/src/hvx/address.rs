//! Addresses as affine expressions, so that they can be compared, moved and proved aligned.

use std::cell::RefCell;
use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::{affine, arith, size};
use ropt_ir::{AffineExpr, Atom, Attr, Block, Builder, Interval, Op, Scalar, Type, Value};

use ropt_dialects::hvx::Load;

/// The index variables of one function. Dimension `d` of an expression here stands for variable `d`.
#[derive(Default)]
pub(super) struct Addresses<'m> {
    variables: RefCell<IndexSet<Value<'m>>>,
}

/// A place in a flat buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Address<'m> {
    pub buffer: Value<'m>,
    pub index: AffineExpr,
}

impl<'m> Addresses<'m> {
    /// An index as an affine expression, looking through any `affine.apply`.
    pub fn of(&self, index: Value<'m>) -> AffineExpr {
        let applied = || self.results(index.produced_by("affine.apply")?, "map", 0)?.pop();
        let constant = arith::constant_number(index).map(|number| number.signed().into());
        constant.or_else(applied).unwrap_or_else(|| self.variable(index))
    }

    fn variable(&self, index: Value<'m>) -> AffineExpr {
        AffineExpr::dim(self.variables.borrow_mut().insert_full(index).0)
    }

    /// The results of one of an op's maps, whose operands start at `first`.
    pub fn results(&self, op: Op<'m>, map: &str, first: usize) -> Option<Vec<AffineExpr>> {
        let Attr::Map(map) = op.attr(map)? else { return None };
        let operands = op.operands()[first..][..map.dims].iter().map(|&operand| self.of(operand)).collect_vec();
        Some(map.results.iter().map(|result| result.compose(&operands)).collect())
    }

    /// Where `op` loads or stores, if it is an affine load, an `hvx.load` or a vector's access, on a flat buffer.
    pub fn access(&self, op: Op<'m>) -> Option<Address<'m>> {
        let position = match op.name() {
            Load::NAME => return Some(Address { buffer: op.operand(0), index: self.of(op.operand(1)) }),
            name if name == "affine.load" || is_vector_load(op) => 0,
            _ if is_vector_store(op) => 1,
            _ => return None,
        };
        let buffer = Some(op.operand(position)).filter(|buffer| matches!(buffer.ty(), Type::MemRef(..)))?;
        let index = match op.dialect() {
            "affine" => self.results(op, "map", position + 1)?,
            _ => op.operands()[position + 1..].iter().map(|&at| self.of(at)).collect(),
        };
        Some(Address { buffer, index: index.into_iter().exactly_one().ok()? })
    }

    /// Whether `index` is always a multiple of `factor`.
    pub fn is_multiple(&self, index: &AffineExpr, factor: i64) -> bool {
        // A tile of open size starts anywhere, but in its scratch buffer that start cancels.
        let index = self.in_steps(index);
        let is_multiple = |(atom, coefficient): &(Atom, i64)| {
            let missing = factor >> coefficient.trailing_zeros().min(factor.trailing_zeros());
            missing == 1 || matches!(atom, Atom::Dim(dim) if self.counts_in(*dim, missing))
        };
        index.offset() % factor == 0 && index.terms().iter().all(is_multiple)
    }

    /// In a kernel with open sizes, writes each loop's counter as its start plus a multiple of its step. The variable
    /// then stands for the number of steps.
    fn in_steps(&self, index: &AffineExpr) -> AffineExpr {
        index.substitute(&|variable| match self.open_loop(variable) {
            Some((start, step)) => self.in_steps(&start) + AffineExpr::dim(variable) * step,
            None => AffineExpr::dim(variable),
        })
    }

    /// The start and the step, if a variable is the counter of a loop in a kernel with open sizes.
    fn open_loop(&self, variable: usize) -> Option<(AffineExpr, i64)> {
        let for_loop = self.loop_of(variable).filter(|&op| size::is_in_open_kernel(op))?;
        Some((self.results(for_loop, "lowerBoundMap", 0)?.into_iter().exactly_one().ok()?, step(for_loop)))
    }

    fn loop_of(&self, variable: usize) -> Option<Op<'m>> {
        let index = self.variables.borrow()[variable];
        Some(index.block().parent()).filter(|op| op.name() == "affine.for" && index == op.body().arguments()[0])
    }

    /// Whether a variable is the counter of a loop whose start and step are both multiples of `factor`.
    fn counts_in(&self, variable: usize, factor: i64) -> bool {
        let Some(for_loop) = self.loop_of(variable) else { return false };
        self.open_loop(variable).is_none()
            && step(for_loop) % factor == 0
            && self
                .results(for_loop, "lowerBoundMap", 0)
                .is_some_and(|starts| starts.iter().all(|start| self.is_multiple(start, factor)))
    }

    /// The values that an index takes, if it depends only on loops with affine bounds.
    pub fn range(&self, index: &AffineExpr) -> Option<Interval> {
        let mut ranges = vec![Interval { min: 0, max: 0 }; self.variables.borrow().len()];
        for variable in index.used_dims() {
            let for_loop = self.loop_of(variable)?;
            let start = self.results(for_loop, "lowerBoundMap", 0)?.into_iter().exactly_one().ok()?;
            let end = self.results(for_loop, "upperBoundMap", for_loop.affine_attr("lowerBoundMap")?.dims)?.pop()?;
            ranges[variable] = Interval { min: self.range(&start)?.min, max: self.range(&end)?.max - 1 };
        }
        (!index.is_open()).then(|| index.bounds(&ranges))
    }

    /// Whether a variable is a loop's counter, or is known before that loop starts.
    pub fn is_defined_outside(&self, variable: usize, for_loop: Op<'m>) -> bool {
        let value = self.variables.borrow()[variable];
        let owner = value.block().parent();
        value == for_loop.body().arguments()[0] || (owner != for_loop && !owner.ancestors().contains(&for_loop))
    }

    pub fn value(&self, b: Builder<'m>, index: &AffineExpr) -> Value<'m> {
        affine::apply(b, index, &self.all())
    }

    pub fn load(&self, b: Builder<'m>, at: &Address<'m>, ty: Type) -> Value<'m> {
        match self.is_computed(&at.index) {
            true => b.op("vector.load").operands(&[at.buffer, self.value(b, &at.index)]).value(ty),
            false => affine::load(b, at.buffer, &at.index, ty, &self.all()),
        }
    }

    pub fn store(&self, b: Builder<'m>, value: Value<'m>, at: &Address<'m>) {
        match self.is_computed(&at.index) {
            true => _ = b.op("vector.store").operands(&[value, at.buffer, self.value(b, &at.index)]).build(),
            false => affine::store(b, value, at.buffer, &at.index, &self.all()),
        }
    }

    /// Whether an index has a variable that affine accesses do not accept.
    fn is_computed(&self, index: &AffineExpr) -> bool {
        index.used_dims().into_iter().any(|variable| !is_affine_dimension(self.variables.borrow()[variable]))
    }

    pub fn all(&self) -> Vec<Value<'m>> {
        self.variables.borrow().iter().copied().collect()
    }
}

impl Address<'_> {
    pub fn plus(&self, elements: i64) -> Self {
        Self { buffer: self.buffer, index: self.index.clone() + elements }
    }

    pub fn element(&self) -> Scalar {
        self.buffer.ty().element().expect("a buffer has elements")
    }
}

fn is_affine_dimension(index: Value) -> bool {
    match (index.block().parent().name(), index.producer()) {
        ("func.func", _) | ("affine.for", None) => true,
        (_, Some(op)) if matches!(op.name(), "affine.apply" | "arith.constant") => {
            op.operands().into_iter().all(is_affine_dimension)
        }
        _ => false,
    }
}

pub(super) fn is_vector_load(op: Op) -> bool {
    op.name() == "affine.vector_load" || (op.name() == "vector.load" && is_of_a_remainder(op))
}

/// The load of floats that `op` casts to their bits.
pub(super) fn loaded_as_bits(op: Op) -> Option<Op> {
    (op.name() == "arith.bitcast").then(|| op.operand(0).producer())?.filter(|&load| is_vector_load(load))
}

pub(super) fn is_vector_store(op: Op) -> bool {
    op.name() == "affine.vector_store" || (op.name() == "vector.store" && is_of_a_remainder(op))
}

/// The remainder of an open size is clamped, so its accesses are no affine ops. They have no alignment yet.
fn is_of_a_remainder(access: Op) -> bool {
    access.attr("alignment").is_none() && size::is_in_open_kernel(access)
}

pub(super) fn step(for_loop: Op) -> i64 {
    for_loop.attr("step").and_then(|step| step.as_int()).unwrap_or(1)
}

/// Whether `op`, or anything in it, may change `buffer`. Only an argument marked `llvm.noalias` is known to have no
/// alias.
pub(super) fn may_write(op: Op, buffer: Value) -> bool {
    let only_reads = |op: &Op| {
        // In a kernel, only `l2fetch` takes an address.
        let is_hint = op.name() == "memref.extract_aligned_pointer_as_index" && is_unique(op.operand(0));
        matches!(op.name(), Load::NAME | "affine.load" | "memref.load" | "vector.load")
            || is_vector_load(*op)
            || is_hint
    };
    let is_buffer = |value: &Value| value.element_type() != value.ty() && !matches!(value.ty(), Type::Vector(..));
    let mut written = op.walk().into_iter().filter(|op| !only_reads(op)).flat_map(Op::operands).filter(is_buffer);
    written.any(|other| may_alias(buffer, other))
}

pub(super) fn may_alias(buffer: Value, other: Value) -> bool {
    other == buffer || !is_unique(buffer) || !is_unique(other)
}

/// Replaces a loop by one that also carries more values, from `initial`. For now, it passes them on unchanged.
pub(super) fn carry_more<'m>(old: Op<'m>, initial: &[Value<'m>]) -> Op<'m> {
    let types = |values: &[Value]| values.iter().map(|value| value.ty()).collect_vec();
    let new = old.attrs().into_iter().fold(Builder::before(old).op("affine.for"), |new, (name, attr)| match attr {
        Attr::I32Array(sizes) => {
            new.attr(&name, Attr::I32Array(vec![sizes[0], sizes[1], sizes[2] + initial.len() as i32]))
        }
        attr => new.attr(&name, attr),
    });
    let new = new.operands(&old.operands()).operands(initial).results(types(&old.results())).results(types(initial));
    let (new, arguments) = (new.regions(1).build(), old.body().arguments());
    let body = new.add_block(0, &[types(&arguments), types(initial)].concat());
    let (terminator, b) = (old.body().terminator().expect("a loop has one"), Builder::at_end(body));
    old.body().ops().into_iter().dropping_back(1).for_each(|op| b.adopt(op));
    affine::yield_values(b, &[&terminator.operands()[..], &body.arguments()[arguments.len()..]].concat());
    arguments.into_iter().zip(body.arguments()).for_each(|(value, argument)| value.replace_uses(argument));
    old.replace(&new.results()[..old.results().len()]);
    new
}

fn is_unique(buffer: Value) -> bool {
    let position = buffer.block().arguments().iter().position(|&argument| argument == buffer);
    let attrs = buffer.block().parent().attr("arg_attrs");
    position.and_then(|position| attrs.as_ref()?.as_array()?.get(position)?.get("llvm.noalias")).is_some()
}

/// For each vector load in a block, the *version* of its buffer: two loads share it if no write comes between them.
pub(super) fn versions<'m>(block: Block<'m>) -> HashMap<Op<'m>, usize> {
    let (mut versions, mut current) = (HashMap::new(), HashMap::<Value, usize>::new());
    for op in block.ops() {
        if is_vector_load(op) {
            versions.insert(op, *current.entry(op.operand(0)).or_default());
        } else if op.dialect() != "arith" {
            current.iter_mut().filter(|(buffer, _)| may_write(op, **buffer)).for_each(|(_, version)| *version += 1);
        }
    }
    versions
}
