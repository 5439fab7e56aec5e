//! From the model's affine expressions to isl's sets, and from isl's generated expressions back.
//!
//! Dimension `d` has the name `d{d}` in isl, whether it is a counter or a parameter.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Atom};
use ropt_isl::{Context, Expr, GaveUp, Operator, Set};

use super::condition::Condition;
use super::model::{FIRST_PARAMETER, MAX_DEPTH};

/// What isl may spend on one nest in one pass: a second or two. PolyBench's hardest kernel needs under a third.
const MAX_OPERATIONS: u32 = 12_000_000;

/// The dimensions of a set: the counters of a statement, and in a dependence those of a second one.
#[derive(Clone, Copy)]
pub(super) struct Space(pub usize, pub usize);

impl Space {
    pub fn of(depth: usize) -> Self {
        Self(depth, 0)
    }

    pub fn tuple(self) -> String {
        format!("[{}]", (0..self.0).chain(MAX_DEPTH..MAX_DEPTH + self.1).map(|dim| format!("d{dim}")).join(", "))
    }
}

/// An expression of a statement's counters, for the second statement of a pair.
pub(super) fn of_second(expr: &AffineExpr) -> AffineExpr {
    expr.substitute(&|dim| AffineExpr::dim(if dim < MAX_DEPTH { dim + MAX_DEPTH } else { dim }))
}

pub(super) fn notation(expr: &AffineExpr) -> String {
    let term = |(atom, coefficient): &(Atom, i64)| match atom {
        Atom::Dim(dim) => format!("{coefficient}*d{dim}"),
        Atom::FloorDiv(inner, divisor) => format!("{coefficient}*floor(({})/{divisor})", notation(inner)),
        Atom::Mod(inner, divisor) => format!("{coefficient}*(({}) mod {divisor})", notation(inner)),
    };
    expr.terms().iter().map(term).chain([expr.offset().to_string()]).join(" + ")
}

/// The declaration of the parameters that the expressions use.
pub(super) fn parameters<'e>(exprs: impl Iterator<Item = &'e AffineExpr>) -> String {
    let used = exprs.flat_map(AffineExpr::used_dims).filter(|&dim| dim >= FIRST_PARAMETER).sorted().dedup();
    format!("[{}] ->", used.map(|dim| format!("d{dim}")).join(", "))
}

#[derive(Clone)]
pub(super) struct Sets(Context);

impl Sets {
    pub fn new() -> Self {
        Self(Context::new(MAX_OPERATIONS))
    }

    pub fn renew_budget(&self) {
        self.0.renew();
    }

    /// The points at which all conditions hold.
    pub fn points(&self, space: Space, conditions: &[Condition]) -> Set {
        let case = |exprs: &Vec<AffineExpr>| {
            format!(
                "({})",
                exprs.iter().map(|expr| notation(expr) + " >= 0").pad_using(1, |_| "true".into()).join(" and ")
            )
        };
        let any =
            |of: &Condition| format!("({})", of.cases.iter().map(case).pad_using(1, |_| "false".into()).join(" or "));
        let all = conditions.iter().map(any).pad_using(1, |_| "true".into()).join(" and ");
        let parameters = parameters(conditions.iter().flat_map(Condition::exprs));
        self.0.set(&format!("{parameters} {{ {} : {all} }}", space.tuple()))
    }

    /// The points of `set` at which the condition holds.
    pub fn restrict(&self, set: &Set, space: Space, condition: Condition) -> Set {
        set.intersect(&self.points(space, &[condition]))
    }
}

/// The least value of an expression in a set that is not empty. `None` if there is none.
pub(super) fn least(set: &Set, space: Space, expr: &AffineExpr) -> Result<Option<i64>, GaveUp> {
    if let Some(constant) = expr.as_constant() {
        return Ok(Some(constant));
    }
    set.min(&format!("{} {{ {} -> [({})] }}", parameters([expr].into_iter()), space.tuple(), notation(expr)))
}

pub(super) fn greatest(set: &Set, space: Space, expr: &AffineExpr) -> Result<Option<i64>, GaveUp> {
    Ok(least(set, space, &(expr.clone() * -1))?.map(|least| -least))
}

/// The values of the loop counters in generated code, by their names.
pub(super) type Counters<'a> = &'a [(String, AffineExpr)];

/// `None` if the generated expression has a minimum, a maximum or a choice in it.
pub(super) fn read_expr(expr: &Expr, counters: Counters) -> Option<AffineExpr> {
    let (operator, operands) = match expr {
        Expr::Integer(constant) => return Some((*constant).into()),
        Expr::Name(name) => {
            let counter = counters.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
            return counter.or_else(|| Some(AffineExpr::dim(name.strip_prefix('d')?.parse().ok()?)));
        }
        Expr::Apply(operator, operands) => (operator, operands),
    };
    let mut operands = operands.iter().map(|operand| read_expr(operand, counters));
    let left = operands.next()??;
    if *operator == Operator::Negate {
        return Some(left * -1);
    }
    let right = operands.next()??;
    Some(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left
            .as_constant()
            .map_or_else(|| Some(left.clone() * right.as_constant()?), |by| Some(right.clone() * by))?,
        Operator::FloorDivide => left.floor_div(right.as_constant()?),
        Operator::Modulo => left.modulo(right.as_constant()?),
        _ => return None,
    })
}

/// The expressions of which `expr` is the minimum or the maximum, as `extremum` says.
pub(super) fn read_bounds(expr: &Expr, extremum: Operator, counters: Counters) -> Option<Vec<AffineExpr>> {
    match expr {
        Expr::Apply(operator, operands) if *operator == extremum => operands
            .iter()
            .map(|operand| read_bounds(operand, extremum, counters))
            .collect::<Option<Vec<_>>>()
            .map(|all| all.concat()),
        _ => Some(vec![read_expr(expr, counters)?]),
    }
}

pub(super) fn read_condition(expr: &Expr, counters: Counters) -> Option<Condition> {
    let Expr::Apply(operator, operands) = expr else {
        return Some(Condition::constant(read_expr(expr, counters)?.as_constant()? != 0));
    };
    let (left, right) = operands.iter().collect_tuple()?;
    let ordered = |low: &Expr, high: &Expr, gap: i64| {
        let (low, high) = (read_bounds(low, Operator::Max, counters)?, read_bounds(high, Operator::Min, counters)?);
        Some(Condition::all(high.into_iter().cartesian_product(low).map(|(high, low)| high - low - gap)))
    };
    match operator {
        Operator::And => read_condition(left, counters)?.and(&read_condition(right, counters)?),
        Operator::Or => Some(Condition::any([read_condition(left, counters)?, read_condition(right, counters)?])),
        Operator::Equal => Some(Condition::zero([read_expr(left, counters)? - read_expr(right, counters)?])),
        Operator::AtMost => ordered(left, right, 0),
        Operator::Less => ordered(left, right, 1),
        Operator::AtLeast => ordered(right, left, 0),
        Operator::Greater => ordered(right, left, 1),
        _ => None,
    }
}
