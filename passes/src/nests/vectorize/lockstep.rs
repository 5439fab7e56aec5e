//! Runs consecutive iterations of the marked loops side by side.
//!
//! An inner loop is shared by all of them. If its bounds differ between them, as in a triangle, only the range that they
//! have in common is shared, and each runs what it has before and after that by itself. The iterations that are left at
//! the end of a marked loop run in smaller groups, so no vector passes the loop's end.

use std::ops::Range;

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_dialects::scf;
use ropt_ir::{AffineExpr, Builder};

use super::innermost::Body;
use super::threads;
use crate::nests::marks::{Carries, Marks};
use crate::nests::model::{Loop, Node, Statement, Term, replace_dim};
use crate::nests::write::Writer;

/// The most copies of a statement. Marks that ask for more are cut down.
const MAX_COPIES: i64 = 64;

/// Iterations of a loop that run side by side. Its counter holds the first of them.
#[derive(Clone, Copy)]
pub(super) struct Lock {
    pub dim: usize,
    pub marks: Marks,
}

/// The iterations of a loop, with their number if that is constant.
#[derive(Clone)]
struct Span<'m> {
    range: Range<Expr<'m>>,
    count: Option<i64>,
}

pub(super) fn nodes<'m>(writer: &mut Writer<'_, 'm>, b: Builder<'m>, all: &[Node], depth: usize, locks: &[Lock]) {
    for node in all {
        let b = node.statements().first().map_or(b, |first| b.located(&first.location));
        match node {
            Node::Statement(statement) => Body::new(writer.nest, &[statement], locks, None).run_once(writer, b),
            Node::If(condition, body) => {
                let (differing, same) = partition(locks, condition.exprs());
                one_by_one(writer, b, &differing, &mut |writer, b| {
                    scf::when(condition.build(b, &writer.variables), |b| nodes(writer, b, body, depth, &same));
                });
            }
            Node::Loop(of) if of.marks.threads && locks.is_empty() => threads::share(writer, b, of, depth),
            Node::Loop(of) => shared_loop(writer, b, of, depth, locks),
        }
    }
}

/// The locks on whose counters any of the expressions depends, and the others.
fn partition<'e>(locks: &[Lock], exprs: impl Iterator<Item = &'e AffineExpr>) -> (Vec<Lock>, Vec<Lock>) {
    let used = exprs.flat_map(AffineExpr::used_dims).collect_vec();
    locks.iter().partition(|lock| used.contains(&lock.dim))
}

/// Builds `body` in loops over the iterations of some locks.
fn one_by_one<'a, 'm>(
    writer: &mut Writer<'a, 'm>,
    b: Builder<'m>,
    locks: &[Lock],
    body: &mut dyn FnMut(&mut Writer<'a, 'm>, Builder<'m>),
) {
    let Some((Lock { dim, marks }, rest)) = locks.split_first() else { return body(writer, b) };
    let first = Expr::new(b, writer.variables[*dim]);
    scf::repeat(first..first + marks.width(), &[], |counter, _| {
        writer.variables[*dim] = counter.value();
        one_by_one(writer, counter.builder(), rest, body);
        Vec::new()
    });
    writer.variables[*dim] = first.value();
}

fn shared_loop<'m>(writer: &mut Writer<'_, 'm>, b: Builder<'m>, of: &Loop, depth: usize, locks: &[Lock]) {
    let (differing, same) = partition(locks, of.lower.iter().chain(&of.upper));
    let in_all = |bounds: &[AffineExpr]| {
        differing.iter().fold(bounds.to_vec(), |bounds, Lock { dim, marks }| {
            let each = |bound: &AffineExpr| {
                // A linear bound has its extremes at the two ends.
                let step = if bound.stride(*dim).is_some() { marks.width() - 1 } else { 1 };
                let offsets = (0..marks.width()).step_by(step as usize);
                offsets.map(|offset| replace_dim(bound, *dim, &(AffineExpr::dim(*dim) + offset))).collect_vec()
            };
            bounds.iter().flat_map(each).unique().collect()
        })
    };
    let (lower, upper) = (in_all(&of.lower), in_all(&of.upper));
    let start = writer.greatest(b, &lower);
    let count = match (&lower[..], &upper[..]) {
        ([start], [end]) => (end.clone() - start.clone()).as_constant().map(|count| count.max(0)),
        _ => None,
    };
    let end = count.map_or_else(|| writer.least(b, &upper).max(start), |count| start + count);
    // The ragged ends are short, so they are not unrolled.
    let alone = Loop { marks: Marks { copies: 1, ..of.marks }, ..of.clone() };
    if lower != of.lower {
        one_by_one(writer, b, &differing, &mut |writer, b| {
            let own = writer.greatest(b, &of.lower);
            let range = own..writer.least(b, &of.upper).min(start).max(own);
            in_groups(writer, &alone, depth, Span { range, count: None }, &same);
        });
    }
    in_groups(writer, of, depth, Span { range: start..end, count }, locks);
    if upper != of.upper {
        one_by_one(writer, b, &differing, &mut |writer, b| {
            let range = Expr::new(b, end.value())..writer.least(b, &of.upper).max(end);
            in_groups(writer, &alone, depth, Span { range, count: None }, &same);
        });
    }
}

/// The marks that can be carried out inside the given locks.
fn feasible(writer: &Writer, of: &Loop, depth: usize, locks: &[Lock]) -> Marks {
    let statements = of.body.iter().flat_map(Node::statements).collect_vec();
    let is_linear = |statement: &&Statement| {
        let is_linear = |term: &Term| if let Term::Index(expr) = term { expr.stride(depth).is_some() } else { true };
        statement.terms.iter().all(is_linear)
            && statement.accesses().all(|it| writer.nest.address(it).stride(depth).is_some())
    };
    let moves = |statement: &&Statement| writer.nest.address(&statement.target).uses(depth);
    let (may_unroll, may_vectorize) = match of.marks.carries {
        Carries::Nothing => (true, statements.iter().all(moves)),
        Carries::Reductions => (true, of.straight_body().is_some()),
        // These are skewed rows, which may run side by side only through the one loop that they were skewed for.
        Carries::Anything => {
            let is_skewed =
                locks.is_empty() && matches!(&of.body[..], [Node::Loop(inner)] if inner.straight_body().is_some());
            (is_skewed, is_skewed && statements.iter().all(moves))
        }
    };
    let has_lanes = may_vectorize && statements.iter().all(is_linear) && locks.iter().all(|lock| lock.marks.lanes == 1);
    let room = MAX_COPIES / locks.iter().map(|lock| lock.marks.copies).product::<i64>();
    let (lanes, copies) =
        (if has_lanes { of.marks.lanes } else { 1 }, if may_unroll { of.marks.copies.min(room) } else { 1 });
    Marks { lanes, copies, ..of.marks }
}

/// Runs a loop in whole register tiles, then in single vectors, and then in single iterations.
fn in_groups<'m>(writer: &mut Writer<'_, 'm>, of: &Loop, depth: usize, whole: Span<'m>, locks: &[Lock]) {
    let (marks, mut rest) = (feasible(writer, of, depth, locks), whole.clone());
    for marks in [marks, Marks { copies: 1, ..marks }, Marks { copies: 1, lanes: 1, ..marks }].into_iter().dedup() {
        let (lock, width) = (Lock { dim: depth, marks }, marks.width());
        let body = of.straight_body().map(|statements| Body::new(writer.nest, &statements, locks, Some(lock)));
        if rest.count.is_some_and(|count| count < width) || body.as_ref().is_some_and(|body| !body.is_possible()) {
            continue;
        }
        let Range { start, end } = rest.range;
        let (middle, left) = match rest.count {
            _ if width == 1 => (end, Some(0)),
            Some(count) => (start + count / width * width, Some(count % width)),
            None => (start + (end - start).binary(ScalarOp::DivUI, width) * width, None),
        };
        rest = Span { range: middle..end, count: left };
        let Some(body) = body else {
            let op = scf::start_for(start..middle, width, &[]);
            let (b, locks) =
                (Builder::at_end(op.body()), [locks, Some(lock).filter(|_| width > 1).as_slice()].concat());
            writer.variables[depth] = op.body().arguments()[0];
            nodes(writer, b, &of.body, depth + 1, &locks);
            b.op("scf.yield").build();
            continue;
        };
        body.run_loop(writer, start..middle);
        // If it does no harm to repeat some iterations, one last vector that ends with the loop replaces the scalar ones.
        if width > 1 && marks.copies == 1 && left != Some(0) && body.is_idempotent() {
            let fits = (end - whole.range.start).ge(width);
            scf::when(fits & middle.lt(end), |b| {
                writer.variables[depth] = (Expr::new(b, end.value()) - width).value();
                body.run_once(writer, b);
            });
            rest = Span {
                range: fits.select(end, middle)..end,
                count: whole.count.filter(|&count| count >= width).map(|_| 0),
            };
        }
    }
}
