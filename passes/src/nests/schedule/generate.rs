//! From a schedule to loops, through isl's AST generator.

use std::rc::Rc;

use itertools::Itertools;
use ropt_ir::AffineExpr;
use ropt_isl::{Ast, Expr, Operator, Schedule, Set};

use super::group::Member;
use super::plan::Tree;
use crate::nests::Refusal;
use crate::nests::marks::{Carries, Marks};
use crate::nests::model::{FIRST_PARAMETER, Loop, Node, upper_bound};
use crate::nests::sets::{Counters, Space, notation, parameters, read_bounds, read_condition, read_expr};

/// The loops of a schedule, for the values of the parameters in `context`.
pub(super) fn nodes(tree: &Tree, context: &Set) -> Result<Vec<Node>, Refusal> {
    let mut members = Vec::new();
    let Some(schedule) = schedule(tree, 0, &mut members) else { return Ok(Vec::new()) };
    let nodes = convert(&schedule.generate(context)?, &members, &[]);
    nodes.ok_or_else(|| Refusal::new("the bounds of its new loops would not be affine"))
}

/// Each member becomes a statement, named by its position in `members`.
fn schedule<'t>(tree: &'t Tree, depth: usize, members: &mut Vec<&'t Member>) -> Option<Schedule> {
    match tree {
        Tree::Leaf(member) => {
            members.push(member);
            Some(Schedule::statement(&format!("S{}", members.len() - 1), &member.instances))
        }
        Tree::Sequence(parts) => {
            parts.iter().filter_map(|part| schedule(part, depth, members)).reduce(|all, next| all.then(&next))
        }
        Tree::Loop(body) => {
            let first = members.len();
            let inner = schedule(body, depth + 1, members)?;
            let function = |number: usize| &members[number].path[depth].0;
            let case = |number: usize| {
                format!("S{number}{} -> [({})]", Space::of(members[number].depth).tuple(), notation(function(number)))
            };
            let numbers = first..members.len();
            Some(inner.in_loop(&format!(
                "{} {{ {} }}",
                parameters(numbers.clone().map(function)),
                numbers.map(case).join("; ")
            )))
        }
    }
}

fn first_member<'t>(code: &[Ast], members: &[&'t Member]) -> Option<&'t Member> {
    match code.first()? {
        Ast::For { body, .. } | Ast::If { body, .. } => first_member(body, members),
        Ast::Instance { statement, .. } => members.get(statement.strip_prefix('S')?.parse::<usize>().ok()?).copied(),
    }
}

fn convert(code: &[Ast], members: &[&Member], counters: Counters) -> Option<Vec<Node>> {
    let mut nodes = Vec::new();
    for ast in code {
        match split_at_choice(ast) {
            None => nodes.push(convert_plain(ast, members, counters)?),
            Some((test, [yes, no])) => {
                let test = read_condition(&test, counters)?;
                nodes.push(Node::If(test.clone(), convert(&[yes], members, counters)?));
                nodes.push(Node::If(test.not()?, convert(&[no], members, counters)?));
            }
        }
    }
    Some(nodes)
}

/// If the code's own expressions have a choice that affine bounds cannot express: its test, and the code for each outcome.
fn split_at_choice(ast: &Ast) -> Option<(Expr, [Ast; 2])> {
    let mut test = None;
    let sides = [true, false].map(|side| {
        let mut ast = ast.clone();
        test = match &mut ast {
            Ast::For { start, condition, .. } => {
                choose(start, Some(Operator::Max), side).or_else(|| choose(condition, None, side))
            }
            Ast::If { condition, .. } => choose(condition, None, side),
            Ast::Instance { point, .. } => point.iter_mut().find_map(|at| choose(at, None, side)),
        };
        ast
    });
    Some((test?, sides))
}

/// Replaces the first choice in an expression by one of its sides, and returns its test. At the top of the expression,
/// the `allowed` operator, a minimum or a maximum, counts as no choice.
fn choose(expr: &mut Expr, allowed: Option<Operator>, side: bool) -> Option<Expr> {
    use Operator::*;
    let Expr::Apply(operator, operands) = expr else { return None };
    let allowed_in = |position: usize| match (*operator, position) {
        (AtMost | Less, 0) | (AtLeast | Greater, 1) => Some(Max),
        (AtMost | Less | AtLeast | Greater, _) => Some(Min),
        (own, _) => allowed.filter(|&allowed| allowed == own),
    };
    if let Some(test) = operands.iter_mut().enumerate().find_map(|(at, inner)| choose(inner, allowed_in(at), side)) {
        return Some(test);
    }
    let (test, chosen) = match *operator {
        Select => (operands[0].clone(), operands[if side { 1 } else { 2 }].clone()),
        Min | Max if allowed != Some(*operator) => {
            let first = operands.remove(0);
            let rest = if let [only] = &operands[..] { only.clone() } else { Expr::Apply(*operator, operands.clone()) };
            let test = Expr::Apply(if *operator == Min { AtMost } else { AtLeast }, vec![first.clone(), rest.clone()]);
            (test, if side { first } else { rest })
        }
        _ => return None,
    };
    *expr = chosen;
    Some(test)
}

fn convert_plain(ast: &Ast, members: &[&Member], counters: Counters) -> Option<Node> {
    match ast {
        Ast::If { condition, body } => {
            Some(Node::If(read_condition(condition, counters)?, convert(body, members, counters)?))
        }
        Ast::Instance { point, .. } => {
            let point: Vec<AffineExpr> = point.iter().map(|at| read_expr(at, counters)).collect::<Option<_>>()?;
            let value = |dim: usize| if dim < FIRST_PARAMETER { point[dim].clone() } else { AffineExpr::dim(dim) };
            Some(Node::Statement(Rc::new(
                first_member(std::slice::from_ref(ast), members)?.statement.substitute(&value),
            )))
        }
        Ast::For { counter, start, condition, step, body } => {
            let (dim, step) = (counters.len(), read_expr(step, counters)?.as_constant()?);
            let (mut lower, mut value) = (read_bounds(start, Operator::Max, counters)?, AffineExpr::dim(dim));
            if step != 1 {
                value = value * step + std::mem::replace(&mut lower, vec![0.into()]).into_iter().exactly_one().ok()?;
            }
            let counters = [counters, &[(counter.clone(), value)]].concat();
            let tests = read_condition(condition, &counters)?.cases.into_iter().exactly_one().ok()?;
            let upper = tests
                .iter()
                .map(|test| upper_bound(test, dim))
                .collect::<Option<Vec<_>>>()
                .filter(|upper| !upper.is_empty())?;
            let mut marks = first_member(body, members)?.path.get(counter.strip_prefix('c')?.parse::<usize>().ok()?)?.1;
            // Skewed rows may run side by side only if the loop inside counts as the schedule does.
            let is_plain = matches!(&body[..], [Ast::For { step: Expr::Integer(1), .. }]);
            if marks.carries == Carries::Anything && !is_plain {
                marks = Marks::NONE;
            }
            Some(Loop { lower, upper, marks, body: convert(body, members, &counters)? }.without_guard(dim))
        }
    }
}
