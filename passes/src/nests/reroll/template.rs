//! The statements of a loop before it was unrolled, and which iteration of them another statement is.

use indexmap::IndexSet;
use itertools::{Itertools, iproduct, izip};
use num_integer::gcd;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::AffineExpr;

use crate::nests::model::{Placed, Statement, Term, replace_dim};

pub(super) struct Templates {
    pub statements: Vec<Statement>,
    /// The depth of their loop.
    dim: usize,
}

fn indices(statement: &Statement) -> impl Iterator<Item = &AffineExpr> + Clone {
    let values = statement.terms.iter().filter_map(|term| if let Term::Index(expr) = term { Some(expr) } else { None });
    statement.accesses().flat_map(|access| &access.index).chain(values)
}

impl Templates {
    /// `None` unless the body of the loop at depth `dim` is several copies of some statements.
    pub fn of_unrolled(body: &[Placed], dim: usize) -> Option<Self> {
        let mut strides = body.iter().flat_map(|placed| indices(&placed.statement)).map(|expr| expr.stride(dim));
        let common = strides.try_fold(body.len() as i64, |common, stride| Some(gcd(common, stride?)))?;
        (2..=common).rev().filter(|copies| common % copies == 0).find_map(|copies| Self::of_copies(body, dim, copies))
    }

    fn of_copies(body: &[Placed], dim: usize, copies: i64) -> Option<Self> {
        let stride = |expr: &AffineExpr| expr.stride(dim).unwrap_or(0) / copies;
        let at_start = |expr: &AffineExpr| replace_dim(expr, dim, &0.into());
        // The new counter is one of the indices if it can be, as it was in the source.
        let start =
            indices(&body[0].statement).find(|expr| stride(expr).abs() == 1).map(|expr| at_start(expr) * stride(expr));
        let iteration = AffineExpr::dim(dim) - start.clone().unwrap_or_default();
        let rolled = |expr: &AffineExpr| at_start(expr) + iteration.clone() * stride(expr);
        let (mut all, mut firsts) = (Self { statements: Vec::new(), dim }, Vec::new());
        for placed in body {
            let copy = |(template, at): (usize, AffineExpr)| {
                let copy = (at - AffineExpr::dim(dim) * copies - start.clone().unwrap_or_default()).as_constant()?;
                (copy.abs() < copies).then_some((template, copy))
            };
            match all.find(placed).and_then(copy) {
                Some((template, copy)) => firsts[template] = copy.min(firsts[template]),
                None => {
                    all.statements.push(placed.statement.map(&|access| access.map(&rolled), &rolled));
                    firsts.push(0);
                }
            }
        }
        // The copies of a loop that counts down may come in either order.
        for (statement, first) in izip!(&mut all.statements, firsts) {
            *statement = statement.substitute(&|own| AffineExpr::dim(own) + if own == dim { first } else { 0 });
        }
        (all.statements.len() as i64 * copies == body.len() as i64).then_some(all)
    }

    /// A template, and the iteration of it that a statement is. Each instance of the statement is another iteration.
    pub fn find(&self, placed: &Placed) -> Option<(usize, AffineExpr)> {
        self.statements.iter().enumerate().find_map(|(number, template)| {
            let accesses = iproduct!(template.accesses(), placed.statement.accesses())
                .filter(|(own, other)| own.array == other.array);
            let guesses =
                accesses.flat_map(|(own, other)| izip!(&own.index, &other.index)).filter_map(|(own, other)| {
                    let stride = own.stride(self.dim).filter(|&stride| stride != 0)?;
                    Some(
                        ((other.clone() - replace_dim(own, self.dim, &0.into())) * stride.signum())
                            .floor_div(stride.abs()),
                    )
                });
            let is_injective =
                |at: &AffineExpr| placed.depth() == self.dim || at.stride(self.dim).is_some_and(|stride| stride != 0);
            let instance = |at: &AffineExpr| {
                template.substitute(&|dim| if dim == self.dim { at.clone() } else { AffineExpr::dim(dim) })
            };
            Some((
                number,
                guesses.unique().filter(is_injective).find(|at| are_equal(&instance(at), &placed.statement))?,
            ))
        })
    }
}

/// Whether two statements are the same, apart from the order of operands that commute.
fn are_equal(first: &Statement, second: &Statement) -> bool {
    let mut known = IndexSet::new();
    let mut value_number = |statement: &Statement| {
        let mut numbers = Vec::new();
        for term in &statement.terms {
            let mut term = term.clone();
            if let Term::Op(op, ty, operands) = &mut term {
                operands.iter_mut().for_each(|operand| *operand = numbers[*operand]);
                if op.identity(*ty).is_some() || matches!(op, ScalarOp::StrictAddF | ScalarOp::StrictMulF) {
                    operands.sort_unstable();
                }
            }
            numbers.push(known.insert_full(term).0);
        }
        numbers.pop()
    };
    first.target == second.target && value_number(first) == value_number(second)
}

/// `s = (s + a) + b` as `s = s + a` and `s = s + b`. Any other statement stays whole.
pub(super) fn steps_of_update(statement: &Statement) -> Vec<Statement> {
    let own = Term::Load(statement.target.clone());
    if statement.update().is_none() || statement.operands().any(|read| read.array == statement.target.array) {
        return vec![statement.clone()];
    }
    let chain =
        std::iter::successors(statement.terms.iter().position(|term| *term == own), |&at| statement.users(at).pop());
    let step = |(before, after): (usize, usize)| {
        let mut terms = statement.terms[..=after].to_vec();
        terms[before] = own.clone();
        Statement { terms, ..statement.clone() }.without_unused_terms()
    };
    chain.tuple_windows().map(step).collect()
}
