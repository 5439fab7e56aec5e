//! Array expansion: a copy of a scalar or a scratch array for each iteration that writes it before it reads it.
//!
//! In `for i { s = 0; for k { s += a[i][k] } y[i] = s }`, all iterations share `s`, which forces them to run in order.
//! With `s[i]` in its place, they are independent.

use std::rc::Rc;

use itertools::Itertools;
use ropt_ir::{AffineExpr, Configurable, Op, Options, Pass, Result};
use ropt_isl::GaveUp;

use super::condition::Condition;
use super::dependences::{Dependence, carried_by, precedes, same_element, same_iteration};
use super::find::for_each_nest;
use super::marks::Marks;
use super::model::{Access, Array, Loop, Node, Placed, Statement, map_statements};
use super::read::Reading;
use super::sets::{Space, greatest, least, of_second};

/// An expanded array may always have this many elements.
const FREE_ELEMENTS: i64 = 1 << 16;

pub(super) struct ExpandArrays {
    growth: u32,
}

impl Default for ExpandArrays {
    fn default() -> Self {
        Self { growth: 2 }
    }
}

impl Configurable for ExpandArrays {
    const NAME: &'static str = "ropt-expand-arrays";
    const SUMMARY: &'static str = "Gives the iterations of a loop their own copies of a scalar or a scratch array that each writes before it reads it.";

    fn options(&mut self, options: &mut Options) {
        options.add("growth", &mut self.growth, "How many times the nest's largest array an expanded one may be.");
    }
}

impl Pass for ExpandArrays {
    fn run(&self, root: Op) -> Result<()> {
        for_each_nest(root, &|_| true, &mut |_, reading| {
            let Ok(mut reading) = reading else { return };
            let largest = reading.nest.arrays.iter().map(Array::length).max().unwrap_or(0);
            let most = largest.saturating_mul(self.growth.into()).max(FREE_ELEMENTS);
            let expansions = find_expansions(&reading, most).unwrap_or_default();
            if !expansions.is_empty() {
                // From the last, since a copy back moves the loops after it.
                expansions.iter().rev().for_each(|expansion| expansion.apply(&mut reading));
                reading.write();
            }
        });
        Ok(())
    }
}

/// One array in one of the nest's outermost loops.
struct Expansion {
    array: usize,
    /// A position in the nest's body.
    node: usize,
    /// The loops that get a dimension, each with its first and its last iteration.
    loops: Vec<(usize, i64, i64)>,
    /// Whether the array must get the contents of the last copy.
    is_live: bool,
}

fn find_expansions(reading: &Reading, most: i64) -> Result<Vec<Expansion>, GaveUp> {
    let (nest, mut found, mut first) = (&reading.nest, Vec::new(), 0);
    let all = nest.statements();
    for (node, count) in nest.body.iter().map(|node| node.statements().len()).enumerate() {
        let own = &all[first..first + count];
        first += count;
        let mut private = Vec::new();
        for array in own.iter().map(|placed| placed.statement.target.array).unique() {
            let loops = private_loops(reading, own, array)?;
            private.extend((!loops.is_empty()).then_some((array, loops)));
        }
        let dependences = if private.is_empty() { Vec::new() } else { reading.dependences(own)? };
        for (array, loops) in &private {
            let users = own.iter().filter(|placed| touches(placed, *array)).collect_vec();
            let is_live = !nest.arrays[*array].is_temporary
                || all.iter().filter(|placed| touches(placed, *array)).count() > users.len();
            let (mut expansion, mut length) =
                (Expansion { array: *array, node, loops: Vec::new(), is_live }, nest.arrays[*array].length());
            for &dim in loops.iter().rev() {
                // A scalar is cheap, and blocks any reordering. An array must make its loop parallel to be worth it.
                let is_worth = nest.arrays[*array].shape.is_empty()
                    || is_parallel_apart_from(reading, &dependences, own, users[0], dim, &private)?;
                let Some((start, last)) = range(reading, &users, dim)?.filter(|_| is_worth) else { continue };
                length = length.saturating_mul(last - start + 1);
                if length <= most && last > start {
                    expansion.loops.insert(0, (dim, start, last));
                }
            }
            if !expansion.loops.is_empty() && (!is_live || expansion.last_copy_is_whole(reading, &users)?) {
                // The copies lie in memory as the elements do that they are computed from or for.
                let others =
                    users.iter().flat_map(|placed| placed.statement.accesses()).filter(|access| access.array != *array);
                if let Some(like) =
                    others.clone().find(|access| expansion.loops.iter().all(|(dim, ..)| access.uses(*dim)))
                {
                    let stride = |dim: usize| nest.address(like).stride(dim).map(i64::abs);
                    expansion.loops.sort_by_key(|(dim, ..)| std::cmp::Reverse(stride(*dim)));
                }
                found.push(expansion);
            }
        }
    }
    Ok(found)
}

fn touches(placed: &Placed, array: usize) -> bool {
    placed.statement.accesses().any(|access| access.array == array)
}

/// The loops whose iterations all use the same elements of an array, and pass nothing on in them.
fn private_loops(reading: &Reading, all: &[Placed], array: usize) -> Result<Vec<usize>, GaveUp> {
    let users = all.iter().filter(|placed| touches(placed, array)).collect_vec();
    let accesses = users.iter().flat_map(|placed| placed.statement.accesses()).filter(|access| access.array == array);
    let common = users.iter().map(|placed| placed.common_depth(users[0])).min().unwrap_or(0);
    let loops = (0..common).filter(|&dim| !accesses.clone().any(|access| access.uses(dim))).collect_vec();
    for count in (1..=loops.len()).rev() {
        if reads_own_writes(reading, &users, array, loops[count - 1] + 1)? {
            return Ok(loops[..count].to_vec());
        }
    }
    Ok(Vec::new())
}

/// Whether each read of an array follows a write of its element, in the same iteration of the outermost loops.
fn reads_own_writes(reading: &Reading, users: &[&Placed], array: usize, loops: usize) -> Result<bool, GaveUp> {
    for &reader in users {
        for read in reader.statement.loads().filter(|read| read.array == array) {
            let mut exposed = reading.instances(reader);
            for &writer in users.iter().filter(|writer| writer.statement.target.array == array) {
                let conditions =
                    [same_element(&writer.statement.target, read), precedes(writer, reader), same_iteration(loops)];
                let pairs = reading.sets.points(Space(writer.depth(), reader.depth()), &conditions);
                let pairs = pairs.intersect(&reading.instances(writer).pad(0, reader.depth()));
                exposed = exposed.subtract(&pairs.project_out(0..writer.depth()));
            }
            if !exposed.is_empty()? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Whether only private arrays keep the iterations of a loop around `user` from being independent.
fn is_parallel_apart_from(
    reading: &Reading,
    dependences: &[Dependence],
    all: &[Placed],
    user: &Placed,
    dim: usize,
    private: &[(usize, Vec<usize>)],
) -> Result<bool, GaveUp> {
    for dependence in dependences {
        let is_in_loop = [dependence.source, dependence.target].iter().all(|&end| all[end].common_depth(user) > dim);
        let is_private = private.iter().any(|(array, loops)| *array == dependence.array && loops.contains(&dim));
        if is_in_loop
            && !is_private
            && dependence.is_ordered()
            && dependence.when(&reading.sets, carried_by(dim))?.is_some()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The first and the last value that a counter has in any of the statements.
fn range(reading: &Reading, users: &[&Placed], dim: usize) -> Result<Option<(i64, i64)>, GaveUp> {
    let outer = users.iter().map(|placed| reading.instances(placed).project_out(dim + 1..placed.depth()));
    let all = outer.reduce(|all, next| all.union(&next)).expect("the array is used");
    let (space, counter) = (Space::of(dim + 1), AffineExpr::dim(dim));
    Ok(least(&all, space, &counter)?.zip(greatest(&all, space, &counter)?))
}

impl Expansion {
    /// Whether the last write of every element goes to the last copy.
    fn last_copy_is_whole(&self, reading: &Reading, users: &[&Placed]) -> Result<bool, GaveUp> {
        // An outer loop without a dimension could end with an iteration that leaves out the last copy.
        if self.loops.iter().enumerate().any(|(position, (dim, ..))| position != *dim) {
            return Ok(false);
        }
        let shape = &reading.nest.arrays[self.array].shape;
        let inside = shape.iter().enumerate().map(|(dim, &size)| Condition::between(dim, &[0.into()], &[size.into()]));
        let mut missed =
            reading.sets.points(Space::of(shape.len()), &inside.collect_vec()).intersect_parameters(&reading.context);
        for writer in users.iter().filter(|writer| writer.statement.target.array == self.array) {
            let is_last = Condition::zero(self.loops.iter().map(|&(dim, _, last)| AffineExpr::dim(dim) - last));
            let index = writer.statement.target.index.iter().zip(AffineExpr::dims(shape.len()));
            let element = Condition::zero(index.map(|(at, dim)| of_second(&dim) - at.clone()));
            let written = reading.sets.points(Space(writer.depth(), shape.len()), &[is_last, element]);
            let written = written.intersect(&reading.instances(writer).pad(0, shape.len()));
            missed = missed.subtract(&written.project_out(0..writer.depth()));
        }
        missed.is_empty()
    }

    fn apply(&self, reading: &mut Reading) {
        let nest = &mut reading.nest;
        let (old, new) = (nest.arrays[self.array].clone(), nest.arrays.len());
        let sizes = self.loops.iter().map(|(_, start, last)| last - start + 1);
        nest.arrays.push(Array::temporary(sizes.chain(old.shape.clone()).collect(), old.element));
        let copy = self.loops.iter().map(|&(dim, start, _)| AffineExpr::dim(dim) - start).collect_vec();
        let expand = |access: &Access| match access.array == self.array {
            true => Access { array: new, index: [&copy[..], &access.index].concat() },
            false => access.clone(),
        };
        let node = &nest.body[self.node..=self.node];
        let location = node[0].statements()[0].location.clone();
        let mut nodes =
            map_statements(node, &mut |_, statement| Some(Rc::new(statement.map(&expand, &AffineExpr::clone))));
        if self.is_live {
            let (element, last) =
                (AffineExpr::dims(old.shape.len()), self.loops.iter().map(|(_, start, last)| (last - start).into()));
            let source = Access { array: new, index: last.chain(element.clone()).collect() };
            let copy = Node::Statement(Rc::new(Statement::copy(
                Access { array: self.array, index: element },
                source,
                location,
            )));
            let around = |inner, &size: &i64| {
                Node::Loop(Loop {
                    lower: vec![0.into()],
                    upper: vec![size.into()],
                    marks: Marks::NONE,
                    body: vec![inner],
                })
            };
            nodes.push(old.shape.iter().rev().fold(copy, around));
        }
        nest.body.splice(self.node..=self.node, nodes);
    }
}
