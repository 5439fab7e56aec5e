//! A loop nest as plain data: loops and guards with affine bounds, around statements that each store one value.
//!
//! In an affine expression, dimension `d` is the counter of the enclosing loop at depth `d`, and dimension
//! [`FIRST_PARAMETER`] + `p` is the nest's parameter `p`.

use std::rc::Rc;

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Location, Number, Scalar, Value};

use super::condition::Condition;
use super::marks::Marks;

/// The deepest nest of loops, tile loops included.
pub(super) const MAX_DEPTH: usize = 16;
/// The dimensions between the counters and the parameters are for a second statement's counters, in a dependence.
pub(super) const FIRST_PARAMETER: usize = 2 * MAX_DEPTH;

#[derive(Clone)]
pub(super) struct Nest<'m> {
    /// The integers from outside the nest that bounds and indices depend on.
    pub parameters: Vec<Value<'m>>,
    /// The values from outside the nest that statements compute with.
    pub invariants: Vec<Value<'m>>,
    pub arrays: Vec<Array<'m>>,
    pub body: Vec<Node>,
}

/// A dense buffer that overlaps no other.
#[derive(Clone)]
pub(super) struct Array<'m> {
    /// `None` for a temporary that is yet to be allocated.
    pub buffer: Option<Value<'m>>,
    pub shape: Vec<i64>,
    pub element: Scalar,
    /// Whether nothing outside the nest reads or writes it.
    pub is_temporary: bool,
    /// How remarks name it.
    pub name: String,
}

#[derive(Clone)]
pub(super) enum Node {
    Loop(Loop),
    If(Condition, Vec<Node>),
    Statement(Rc<Statement>),
}

/// Counts up by one, from the greatest of `lower` to below the least of `upper`.
#[derive(Clone)]
pub(super) struct Loop {
    pub lower: Vec<AffineExpr>,
    pub upper: Vec<AffineExpr>,
    pub marks: Marks,
    pub body: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Access {
    /// A position in [`Nest::arrays`].
    pub array: usize,
    pub index: Vec<AffineExpr>,
}

/// Does all its loads, computes, and stores the last term.
#[derive(Clone)]
pub(super) struct Statement {
    pub target: Access,
    /// Each comes after its operands, and no two are equal.
    pub terms: Vec<Term>,
    /// Whether floats must be added in the order of the source.
    pub is_strict: bool,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Number(Number),
    /// A position in [`Nest::invariants`].
    Invariant(usize),
    /// A value of type `index`.
    Index(AffineExpr),
    Load(Access),
    /// The operands are positions in [`Statement::terms`].
    Op(ScalarOp, Scalar, Vec<usize>),
}

/// A statement with all that surrounds it.
#[derive(Clone)]
pub(super) struct Placed {
    pub statement: Rc<Statement>,
    /// The bounds of its loops and the conditions of its guards.
    pub conditions: Vec<Condition>,
    /// The textual position of each of its loops, and then its own.
    pub positions: Vec<usize>,
}

impl Placed {
    /// The number of loops around it.
    pub fn depth(&self) -> usize {
        self.positions.len() - 1
    }

    /// The number of loops around both statements.
    pub fn common_depth(&self, other: &Self) -> usize {
        let equal = self.positions.iter().zip(&other.positions).take_while(|(own, other)| own == other);
        equal.count().min(self.depth()).min(other.depth())
    }
}

impl Array<'_> {
    pub fn temporary(shape: Vec<i64>, element: Scalar) -> Self {
        Self { buffer: None, shape, element, is_temporary: true, name: "a value that a loop carries".into() }
    }

    pub fn length(&self) -> i64 {
        self.shape.iter().product()
    }
}

impl Nest<'_> {
    /// All statements, in textual order.
    pub fn statements(&self) -> Vec<Placed> {
        let mut placed = Vec::new();
        place(&self.body, &[], &[], &mut placed);
        placed
    }

    /// The row-major position of the element that an access touches.
    pub fn address(&self, access: &Access) -> AffineExpr {
        AffineExpr::linearize(&access.index, &self.arrays[access.array].shape)
    }

    pub fn type_of(&self, term: &Term) -> Scalar {
        match term {
            Term::Number(number) => number.ty(),
            Term::Invariant(position) => self.invariants[*position].element(),
            Term::Index(_) => Scalar::Index,
            Term::Load(access) => self.arrays[access.array].element,
            Term::Op(_, ty, _) => *ty,
        }
    }
}

/// A loop's position is the number of statements before it, so positions grow in textual order.
pub(super) fn place(nodes: &[Node], conditions: &[Condition], positions: &[usize], placed: &mut Vec<Placed>) {
    for node in nodes {
        let inner = [positions, &[placed.len()]].concat();
        match node {
            Node::Loop(of) => {
                let bounds = Condition::between(positions.len(), &of.lower, &of.upper);
                place(&of.body, &[conditions, &[bounds]].concat(), &inner, placed);
            }
            Node::If(condition, body) => {
                place(body, &[conditions, std::slice::from_ref(condition)].concat(), positions, placed);
            }
            Node::Statement(statement) => {
                placed.push(Placed { statement: statement.clone(), conditions: conditions.to_vec(), positions: inner });
            }
        }
    }
}

/// Replaces or drops each statement, which `change` gets with its number in textual order. Empty loops are dropped.
pub(super) fn map_statements(
    nodes: &[Node],
    change: &mut impl FnMut(usize, &Rc<Statement>) -> Option<Rc<Statement>>,
) -> Vec<Node> {
    fn visit(nodes: &[Node], change: &mut dyn FnMut(&Rc<Statement>) -> Option<Rc<Statement>>) -> Vec<Node> {
        let changed = |node: &Node| {
            let mut inner = |body: &[Node]| Some(visit(body, change)).filter(|body| !body.is_empty());
            Some(match node {
                Node::Loop(of) => Node::Loop(of.with_body(inner(&of.body)?)),
                Node::If(condition, body) => Node::If(condition.clone(), inner(body)?),
                Node::Statement(statement) => Node::Statement(change(statement)?),
            })
        };
        nodes.iter().filter_map(changed).collect()
    }
    let mut numbers = 0..;
    visit(nodes, &mut |statement| change(numbers.next()?, statement))
}

impl Loop {
    pub fn with_body(&self, body: Vec<Node>) -> Self {
        Self { lower: self.lower.clone(), upper: self.upper.clone(), marks: self.marks, body }
    }

    /// The loop at this depth. If all its body is under a guard, the tests become bounds or move outside where they can.
    pub fn without_guard(mut self, depth: usize) -> Node {
        let [Node::If(Condition { cases }, body)] = &self.body[..] else { return Node::Loop(self) };
        let [tests] = &cases[..] else { return Node::Loop(self) };
        let (mut outside, mut inside) = (Vec::new(), Vec::new());
        for test in tests {
            match test.stride(depth) {
                None => inside.push(test.clone()),
                Some(0) => outside.push(test.clone()),
                Some(..0) => self.upper.extend(upper_bound(test, depth)),
                Some(stride) => self.lower.push(replace_dim(test, depth, &0.into()).floor_div(stride) * -1),
            }
        }
        let guarded = |tests: Vec<AffineExpr>, body: Vec<Node>| match tests.is_empty() {
            true => body,
            false => vec![Node::If(Condition::all(tests), body)],
        };
        self.body = guarded(inside, body.clone());
        guarded(outside, vec![Node::Loop(self)]).remove(0)
    }

    /// The body, if it has neither loops nor guards.
    pub fn straight_body(&self) -> Option<Vec<&Statement>> {
        self.body
            .iter()
            .map(|node| if let Node::Statement(statement) = node { Some(&**statement) } else { None })
            .collect()
    }
}

impl Node {
    /// The statements in it, at any depth.
    pub fn statements(&self) -> Vec<&Statement> {
        match self {
            Self::Loop(Loop { body, .. }) | Self::If(_, body) => body.iter().flat_map(Self::statements).collect(),
            Self::Statement(statement) => vec![statement],
        }
    }
}

impl Access {
    pub fn map(&self, change: &impl Fn(&AffineExpr) -> AffineExpr) -> Self {
        Self { array: self.array, index: self.index.iter().map(change).collect() }
    }

    pub fn substitute(&self, replace: &impl Fn(usize) -> AffineExpr) -> Self {
        self.map(&|expr| expr.substitute(replace))
    }

    pub fn uses(&self, dim: usize) -> bool {
        self.index.iter().any(|expr| expr.uses(dim))
    }
}

/// `expr` with one dimension replaced.
pub(super) fn replace_dim(expr: &AffineExpr, dim: usize, value: &AffineExpr) -> AffineExpr {
    expr.substitute(&|other| if other == dim { value.clone() } else { AffineExpr::dim(other) })
}

/// What a counter must stay below for `test` not to be negative. `None` unless the test falls as the counter grows.
pub(super) fn upper_bound(test: &AffineExpr, dim: usize) -> Option<AffineExpr> {
    let stride = test.stride(dim).filter(|&stride| stride < 0)?;
    Some(replace_dim(test, dim, &0.into()).floor_div(-stride) + 1)
}

impl Statement {
    /// `target = source`
    pub fn copy(target: Access, source: Access, location: Location) -> Self {
        Self { target, terms: vec![Term::Load(source)], is_strict: false, location }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> + Clone {
        self.terms.iter().filter_map(|term| if let Term::Load(access) = term { Some(access) } else { None })
    }

    /// The loads of other elements than the one that is stored.
    pub fn operands(&self) -> impl Iterator<Item = &Access> + Clone {
        self.loads().filter(|access| **access != self.target)
    }

    /// The target, and then the operands.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> + Clone {
        std::iter::once(&self.target).chain(self.operands())
    }

    /// The statement with each access and each index changed. Terms that become equal are merged.
    pub fn map(&self, access: &impl Fn(&Access) -> Access, index: &impl Fn(&AffineExpr) -> AffineExpr) -> Self {
        let (mut terms, mut renumbered) = (indexmap::IndexSet::new(), Vec::new());
        for term in &self.terms {
            let changed = match term {
                Term::Load(old) => Term::Load(access(old)),
                Term::Index(old) => Term::Index(index(old)),
                Term::Op(op, ty, operands) => Term::Op(*op, *ty, operands.iter().map(|&at| renumbered[at]).collect()),
                _ => term.clone(),
            };
            renumbered.push(terms.insert_full(changed).0);
        }
        Self { target: access(&self.target), terms: terms.into_iter().collect(), ..self.clone() }
    }

    pub fn substitute(&self, replace: &impl Fn(usize) -> AffineExpr) -> Self {
        self.map(&|access| access.substitute(replace), &|expr| expr.substitute(replace))
    }

    /// The statement with only the terms that its last is made of.
    pub fn without_unused_terms(mut self) -> Self {
        for position in (0..self.terms.len() - 1).rev() {
            if self.users(position).is_empty() {
                self.terms.remove(position);
                for term in &mut self.terms {
                    if let Term::Op(_, _, operands) = term {
                        operands.iter_mut().filter(|operand| **operand > position).for_each(|operand| *operand -= 1);
                    }
                }
            }
        }
        self
    }

    /// Whether a term is a multiply that may fuse with each add that uses it. In the source each add had its own, or else
    /// the multiply would be strict. So each gets its own again, and all copies of a value are rounded alike.
    pub fn may_fuse(&self, position: usize) -> bool {
        let is_add = |user: usize| matches!(self.terms[user], Term::Op(ScalarOp::AddF | ScalarOp::SubF, ..));
        matches!(self.terms[position], Term::Op(ScalarOp::MulF, ..)) && self.users(position).into_iter().any(is_add)
    }

    /// Builds the value that the statement stores. `leaf` builds each term that is no op, and `apply` each op.
    pub fn evaluate<V: Copy>(
        &self,
        mut leaf: impl FnMut(&Term) -> V,
        mut apply: impl FnMut(ScalarOp, Scalar, Vec<V>) -> V,
    ) -> V {
        let mut values: Vec<Option<V>> = Vec::new();
        for (position, term) in self.terms.iter().enumerate() {
            values.push(match term {
                Term::Op(..) if self.may_fuse(position) => None,
                Term::Op(op, ty, operands) => {
                    let operands =
                        operands.iter().map(|&operand| self.value_for_user(operand, &values, &mut apply)).collect();
                    Some(apply(*op, *ty, operands))
                }
                _ => Some(leaf(term)),
            });
        }
        values.pop().flatten().expect("the last term has no user to fuse with")
    }

    fn value_for_user<V: Copy>(
        &self,
        position: usize,
        values: &[Option<V>],
        apply: &mut impl FnMut(ScalarOp, Scalar, Vec<V>) -> V,
    ) -> V {
        values[position].unwrap_or_else(|| {
            let Term::Op(op, ty, operands) = &self.terms[position] else {
                unreachable!("only multiplies wait for their users")
            };
            let operands = operands.iter().map(|&operand| self.value_for_user(operand, values, apply)).collect();
            apply(*op, *ty, operands)
        })
    }

    /// The terms that have the one at `position` as an operand, once for each use.
    pub fn users(&self, position: usize) -> Vec<usize> {
        let uses = |(user, term): (usize, &Term)| match term {
            Term::Op(_, _, operands) => vec![user; operands.iter().filter(|&&operand| operand == position).count()],
            _ => Vec::new(),
        };
        self.terms.iter().enumerate().flat_map(uses).collect()
    }

    /// The associative and commutative op with which the statement updates its target, as `x -= a * b` does with an
    /// add. Such updates may run in any order.
    pub fn update(&self) -> Option<ScalarOp> {
        let mut at = self.terms.iter().position(|term| matches!(term, Term::Load(own) if *own == self.target))?;
        let mut kinds = Vec::new();
        while at + 1 < self.terms.len() {
            let user = self.users(at).into_iter().exactly_one().ok()?;
            let Term::Op(op, ty, operands) = &self.terms[user] else { return None };
            let kind = match (op, operands.iter().position(|&operand| operand == at)?) {
                (ScalarOp::SubF, 0) | (ScalarOp::Fma, 2) => ScalarOp::AddF,
                (ScalarOp::SubI, 0) => ScalarOp::AddI,
                _ => *op,
            };
            // A sum of 16-bit floats rounds too coarsely to be reordered.
            kind.identity(*ty).filter(|_| !(ty.is_half() || (self.is_strict && kind == ScalarOp::AddF)))?;
            kinds.push(kind);
            at = user;
        }
        kinds.into_iter().all_equal_value().ok()
    }
}
