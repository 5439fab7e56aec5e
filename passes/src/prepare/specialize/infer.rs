//! The walk over a function that works out shapes and integers. It changes nothing in the IR.

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{self, Constraints};
use ropt_ir::{Block, Error, Op, Result, Size, Type, Value};

use super::{declared, is_plain_tensor};

/// Each walk but the last learns something, and a program needs two or three.
const MAX_WALKS: usize = 64;

/// What a walk has found.
#[derive(Default)]
pub(super) struct Inferred<'m> {
    /// The shapes of tensors, where they are known.
    pub shapes: HashMap<Value<'m>, Vec<i64>>,
    /// The value of an integer, or the elements of a short list of integers.
    pub numbers: HashMap<Value<'m>, Vec<Option<Size>>>,
    /// The numbers that are right only if no `i32` has wrapped. They are good as sizes, but not as data.
    pub may_wrap: HashSet<Value<'m>>,
    /// The ops that can take tensors of the inferred types, with the type that each operand must then have.
    pub operand_types: HashMap<Op<'m>, Vec<Type>>,
    /// The sizes of the loops of linalg ops.
    pub loops: HashMap<Op<'m>, Vec<i64>>,
    /// The ops whose results are their outputs unchanged, since a loop is empty; and the asserts that the entry checks.
    pub redundant: HashSet<Op<'m>>,
}

impl<'m> Inferred<'m> {
    pub fn number(&self, value: Value<'m>) -> Option<Size> {
        self.numbers.get(&value).filter(|_| !value.is_buffer())?[0]
    }

    pub fn exact_number(&self, value: Value<'m>) -> Option<Size> {
        self.number(value).filter(|_| !self.may_wrap.contains(&value))
    }
}

/// When the ops of a block run.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    /// 1 for the sizes at which the enclosing branches are taken, and otherwise 0.
    pub is_taken: Size,
    /// The same for the enclosing branches and loops.
    pub is_reached: Size,
    /// Whether nothing else decides that.
    pub is_certain: bool,
}

pub(super) struct Walk<'c, 'm> {
    pub constraints: &'c mut Constraints,
    pub found: Inferred<'m>,
    pub scope: Scope,
    /// The loop-carried tensors whose shapes are known to change.
    pub varying: &'c HashSet<Value<'m>>,
    /// Those that this walk has seen change.
    pub newly_varying: Vec<Value<'m>>,
}

pub(super) fn infer<'m>(function: Op<'m>, constraints: &mut Constraints) -> Result<Inferred<'m>> {
    let mut varying = HashSet::new();
    for _ in 0..MAX_WALKS {
        let (changes, arguments) = (constraints.changes(), izip!(function.body().arguments(), constraints.shapes()));
        let shapes =
            arguments.filter(|(argument, _)| is_plain_tensor(*argument) && argument.dims().is_some()).collect();
        let scope = Scope { is_taken: Size(1), is_reached: Size(1), is_certain: true };
        let found = Inferred { shapes, ..Inferred::default() };
        let mut walk = Walk { constraints, found, scope, varying: &varying, newly_varying: Vec::new() };
        for block in function.blocks() {
            walk.block(block)?;
            walk.scope.is_certain = false;
        }
        let Walk { found, newly_varying, .. } = walk;
        constraints.settle()?;
        // Two shapes that differ may yet turn out to be equal, until nothing more is learnt.
        if constraints.changes() == changes {
            if newly_varying.is_empty() {
                return Ok(found);
            }
            varying.extend(newly_varying);
        }
    }
    Err(Error::new(format!("the sizes have not settled after {MAX_WALKS} passes over the program")))
}

pub(super) fn check_symbols(constraints: &Constraints, size: Size) -> Result<()> {
    let unknown = size.symbols().into_iter().find(|symbol| constraints.named(&symbol.name).is_none());
    unknown.map_or(Ok(()), |symbol| Err(Error::new(format!("no argument has the size '{symbol}'"))))
}

pub(super) fn too_large() -> Error {
    Error::new("a size here is above 2^40, or is too long a formula")
}

impl<'m> Walk<'_, 'm> {
    pub fn block(&mut self, block: Block<'m>) -> Result<()> {
        for op in block.ops() {
            self.op(op).map_err(|error| error.or_at(&op.location()))?;
        }
        Ok(())
    }

    pub fn block_in(&mut self, scope: Scope, block: Block<'m>) -> Result<()> {
        let outer = std::mem::replace(&mut self.scope, scope);
        self.block(block).map(|()| self.scope = outer)
    }

    fn op(&mut self, op: Op<'m>) -> Result<()> {
        for value in crate::checks::defined_values(op) {
            value.ty().shape().iter().try_for_each(|&size| check_symbols(self.constraints, Size(size)))?;
        }
        match op.name() {
            "scf.if" => return self.branch(op),
            "scf.for" | "affine.for" => return self.for_loop(op),
            "scf.while" => return self.while_loop(op),
            "cf.assert" => return self.assert(op),
            _ => {}
        }
        self.integers(op)?;
        if op.operands().into_iter().chain(op.results()).any(|value| value.ty().is_tensor()) {
            self.tensors(op)?;
        }
        let scope = Scope { is_certain: false, ..self.scope };
        op.blocks().into_iter().try_for_each(|block| self.block_in(scope, block))
    }

    fn assert(&mut self, op: Op<'m>) -> Result<()> {
        let Some(holds) = self.found.exact_number(op.operand(0)) else { return Ok(()) };
        if self.scope.is_certain || holds == Size(1) {
            let message = op.attr("msg").and_then(|message| message.as_str().map(str::to_owned)).unwrap_or_default();
            self.require(shapes::is_true(holds), &[], &format!("an assertion on sizes fails: {message}"))?;
            self.found.redundant.insert(op);
        }
        Ok(())
    }

    /// The shape of a tensor, if it is known.
    pub fn shape(&self, value: Value<'m>) -> Option<Vec<i64>> {
        match (self.found.shapes.get(&value), value.ty()) {
            (Some(shape), _) => Some(self.constraints.resolve_all(shape)),
            (None, Type::Tensor(shape, _)) => Some(self.constraints.resolve_all(&shape)),
            _ => None,
        }
    }

    /// The type that a value will have.
    pub fn new_type(&self, value: Value<'m>) -> Type {
        self.shape(value).map_or_else(|| value.ty(), |shape| Type::Tensor(shape, value.element()))
    }

    /// Records the shape of a tensor, which must agree with what its type states.
    pub fn set_shape(&mut self, value: Value<'m>, shape: Vec<i64>) -> Result<()> {
        if !is_plain_tensor(value) {
            return Ok(());
        }
        let why = format!("a tensor of shape {} is declared as {}", shapes::show(&shape), value.ty());
        if let Some(dims) = declared(value) {
            (dims.len() == shape.len()).then_some(()).ok_or_else(|| Error::new(&why))?;
            izip!(dims, &shape).try_for_each(|(dim, &size)| self.equate(dim.unwrap_or(size), size, &why))?;
        }
        let positive = shape.iter().map(|&size| if size == 0 { 1 } else { size }).collect_vec();
        shapes::element_count(&positive).filter(|count| count.bounds().min <= 1 << 40).ok_or_else(too_large)?;
        self.found.shapes.insert(value, shape);
        Ok(())
    }

    /// A number as the size of a dimension.
    pub fn dimension(&mut self, size: Size) -> Result<i64> {
        let size = size.checked_add(0).ok_or_else(too_large)?;
        self.require(size, &[], &format!("a dimension of size {size} cannot be negative"))?;
        // Its buffer may be set aside even where the op does not run.
        Ok(self.constraints.resolve(if self.scope.is_reached == Size(1) { size } else { size.max(0) }).0)
    }

    /// Requires `size >= 0` where the op runs, unless one of `counts` is 0.
    pub fn require(&mut self, size: Size, counts: &[i64], why: &str) -> Result<()> {
        let counts = counts.iter().map(|&count| Size(count)).chain([self.scope.is_reached]);
        let least = counts.filter(|count| !Size(1).is_at_most(*count)).reduce(Size::min);
        let size = size.checked_add(0).ok_or_else(too_large)?;
        self.constraints.require(least.map_or(size, |least| size.max(-least)), why)
    }

    /// Requires `a == b`. That is taken to hold even in a loop that does not run, as it would of static shapes.
    pub fn equate(&mut self, a: i64, b: i64, why: &str) -> Result<()> {
        if a == b || self.scope.is_taken == Size(1) {
            return self.constraints.equate(Size(a), Size(b), why);
        }
        let difference = Size(a) - b;
        self.require(difference, &[], why)?;
        self.require(-difference, &[], why)
    }

    pub fn equate_shapes(&mut self, a: &[i64], b: &[i64], what: &str) -> Result<()> {
        if a == b {
            return Ok(());
        }
        let why = format!("{what} has the shape {}, but needs {}", shapes::show(a), shapes::show(b));
        izip!(a, b).try_for_each(|(&a, &b)| self.equate(a, b, &why))
    }
}
