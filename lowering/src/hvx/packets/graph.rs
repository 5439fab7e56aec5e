//! The instructions of a loop's body, what each must wait for, and the registers that each reads and writes.
//!
//! Some instructions work in place: one with `_acc` overwrites its first operand, and `vcombine` is free only if its operands
//! are computed into the halves of its pair. Where that is impossible, LLVM would add a copy and with it a packet. So the
//! graph has a node for each such copy.

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};
use ropt_dialects::hvx::{Kind, Mode, Unit};
use ropt_ir::{Op, Scalar, Type, Value};

use super::machine::{Class, instruction};
use super::pointers::Pointers;

/// The kinds of registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum File {
    Vector,
    Predicate,
    Scalar,
}

pub(super) struct Register {
    pub file: File,
    /// `None` if it is set before the body.
    pub writer: Option<usize>,
    pub readers: Vec<usize>,
    /// Whether a later iteration needs it.
    pub outlives_body: bool,
}

/// What a node stands for.
#[derive(Clone, Copy)]
pub(super) enum Work<'m> {
    Op(Op<'m>),
    /// An op that LLVM must neither move nor merge with others.
    Pinned(Op<'m>),
    /// A copy of the first operand of this op, for it to overwrite.
    CopyFor(Op<'m>),
}

pub(super) struct Node<'m> {
    pub work: Work<'m>,
    pub class: Class,
    /// Earlier nodes, and how many packets after each it may be.
    pub after: Vec<(usize, u32)>,
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
}

/// Its nodes are in the order of the source.
pub(super) struct Graph<'m> {
    pub for_loop: Op<'m>,
    pub nodes: Vec<Node<'m>>,
    pub registers: Vec<Register>,
    /// The `vcombine` ops that need no instruction.
    pub joins: HashSet<Op<'m>>,
    held_in: HashMap<Value<'m>, Vec<usize>>,
    mode: Mode,
}

impl<'m> Graph<'m> {
    pub fn new(for_loop: Op<'m>, pointers: &Pointers<'m>, mode: Mode) -> Self {
        let (nodes, registers, joins, held_in) = Default::default();
        let mut graph = Self { for_loop, nodes, registers, joins, held_in, mode };
        let (mut ops, mut is_joined) = (for_loop.body().ops(), HashSet::new());
        let end = ops.pop().expect("a loop has a terminator");
        let last_uses = last_uses(for_loop, mode);
        let mut accesses: Vec<(usize, Op)> = Vec::new();
        for (position, op) in ops.into_iter().enumerate() {
            let class =
                pointers.classes.get(&op).copied().or(Class::of(op, mode)).expect("the loop has only known ops");
            let mut operands = op.operands().into_iter().map(|operand| graph.registers_of(operand)).collect_vec();
            let can_join = |value: Value<'m>| {
                let [register] = graph.held_in[&value][..] else { return false };
                let writer = graph.registers[register].writer.map(|writer| &graph.nodes[writer]);
                writer.is_some_and(|it| it.writes.len() == 1)
                    && !is_joined.contains(&register)
                    && !value.users().contains(&end)
            };
            if is_named(op, "vcombine") && op.operands().into_iter().all(can_join) && operands[0] != operands[1] {
                is_joined.extend(operands.concat());
                graph.joins.insert(op);
                graph.held_in.insert(op.result(), vec![operands[1][0], operands[0][0]]);
                continue;
            } else if class == Class::Free {
                let half = ["lo", "hi"].into_iter().position(|name| is_named(op, name));
                graph.held_in.insert(
                    op.result(),
                    half.and_then(|half| operands[0].get(half)).map_or(operands.concat(), |&half| vec![half]),
                );
                continue;
            }
            let mut after = Vec::new();
            if instruction(op).is_some_and(|it| it.overwrites_first_operand()) {
                let is_needed = |(value, held): (&Value, &Vec<usize>)| {
                    held.iter().any(|it| operands[0].contains(it))
                        && last_uses.get(value).is_some_and(|&last| last > position)
                };
                let sources = graph.aliases(op.operand(0));
                let is_invariant = operands[0].iter().any(|&register| graph.registers[register].outlives_body);
                if is_invariant || sources.iter().map(|value| (value, &graph.held_in[value])).any(is_needed) {
                    let copy = Class::Vector(Unit::Any, operands[0].len() as u32);
                    operands[0] =
                        graph.add(Work::CopyFor(op), copy, &operands[..1], Some(op.operand(0).ty()), Vec::new());
                }
                after.extend(graph.readers(&operands[0]));
            }
            if matches!(class, Class::Load { .. } | Class::Store { .. } | Class::ScalarLoad) {
                let conflicts = |earlier: &Op| match [*earlier, op].map(|op| pointers.accesses.get(&op)) {
                    [Some(first), Some(second)] => first.conflicts(second),
                    _ => true,
                };
                after.extend(accesses.iter().filter(|(_, earlier)| conflicts(earlier)).map(|&(node, _)| (node, 1)));
                accesses.push((graph.nodes.len(), op));
            }
            let work = if pointers.adds.contains(&op) { Work::Pinned(op) } else { Work::Op(op) };
            let writes = graph.add(work, class, &operands, op.results().first().map(|result| result.ty()), after);
            graph.held_in.extend(op.results().into_iter().map(|result| (result, writes.clone())));
        }
        graph.keep_carried_in_place(end);
        graph
    }

    /// Whether a node of the packet reads what this one writes.
    pub fn is_read_in(&self, packet: &[usize], node: usize) -> bool {
        self.readers(&self.nodes[node].writes).iter().any(|(reader, _)| packet.contains(reader))
    }

    /// The values that a value is made from by casts and joins, and itself.
    fn aliases(&self, value: Value<'m>) -> Vec<Value<'m>> {
        let is_alias = |op: &Op<'m>| {
            op.block() == Some(self.for_loop.body())
                && (self.joins.contains(op) || Class::of(*op, self.mode) == Some(Class::Free))
        };
        let sources = value.producer().filter(is_alias).into_iter().flat_map(Op::operands);
        // The other half of a pair has a life of its own.
        let is_half = value.producer().is_some_and(|op| is_named(op, "lo") || is_named(op, "hi"));
        [value].into_iter().chain(sources.filter(|_| !is_half).flat_map(|source| self.aliases(source))).collect()
    }

    fn readers(&self, registers: &[usize]) -> Vec<(usize, u32)> {
        registers.iter().flat_map(|&register| &self.registers[register].readers).map(|&reader| (reader, 0)).collect()
    }

    /// The next value of what the loop carries can take the register of the present one, once that has been read.
    fn keep_carried_in_place(&mut self, end: Op<'m>) {
        for (present, next) in izip!(self.for_loop.body().arguments().split_off(1), end.operands()) {
            for (present, next) in izip!(self.registers_of(present), self.registers_of(next)) {
                self.registers[next].outlives_body = true;
                if let Some(writer) = self.registers[next].writer {
                    let earlier =
                        self.readers(&[present]).into_iter().filter(|&(reader, _)| reader < writer).collect_vec();
                    self.nodes[writer].after.extend(earlier);
                }
            }
        }
    }

    fn registers_of(&mut self, value: Value<'m>) -> Vec<usize> {
        if !self.held_in.contains_key(&value) {
            let is_invariant = value.block() != self.for_loop.body();
            let registers = match value.producer().map(|op| (op.name(), op)) {
                // A vector instruction takes its scalar from a register, but others have room for a constant.
                Some(("arith.constant", _))
                    if value.ty().shape().is_empty()
                        && !value.users().into_iter().any(|user| takes_in_a_register(user, value)) =>
                {
                    Vec::new()
                }
                Some(("vector.bitcast" | "arith.bitcast", cast)) => self.registers_of(cast.operand(0)),
                _ if value.is_buffer() => Vec::new(),
                _ => self.new_registers(&value.ty(), None, is_invariant),
            };
            self.held_in.insert(value, registers);
        }
        self.held_in[&value].clone()
    }

    fn new_registers(&mut self, ty: &Type, writer: Option<usize>, outlives_body: bool) -> Vec<usize> {
        let (file, count) = match ty {
            Type::Vector(_, Scalar::I1) => (File::Predicate, 1),
            Type::Vector(_, element) => {
                (File::Vector, (ty.element_count() * element.bytes() / self.mode.bytes()).max(1))
            }
            _ => (File::Scalar, 1),
        };
        let first = self.registers.len();
        self.registers.extend((0..count).map(|_| Register { file, writer, readers: Vec::new(), outlives_body }));
        (first..self.registers.len()).collect()
    }

    /// Adds a node, and returns the registers of its result.
    fn add(
        &mut self,
        work: Work<'m>,
        class: Class,
        operands: &[Vec<usize>],
        result: Option<Type>,
        mut after: Vec<(usize, u32)>,
    ) -> Vec<usize> {
        let (node, reads) = (self.nodes.len(), operands.concat().into_iter().unique().collect_vec());
        let is_in_place =
            matches!(work, Work::Op(op) if instruction(op).is_some_and(|it| it.overwrites_first_operand()));
        for &register in &reads {
            self.registers[register].readers.push(node);
            let Some(writer) = self.registers[register].writer else { continue };
            // What an instruction adds to is read late, and a copy exists only after its packet.
            let is_late = is_in_place && !operands[1..].concat().contains(&register);
            let latency = if is_late { 1 } else { self.nodes[writer].class.latency(class) };
            let is_copy = matches!(self.nodes[writer].work, Work::CopyFor(_));
            after.push((writer, latency.max(u32::from(is_copy))));
        }
        let writes = result.map_or(Vec::new(), |ty| self.new_registers(&ty, Some(node), false));
        self.nodes.push(Node { work, class, after, reads, writes: writes.clone() });
        writes
    }
}

/// For each value that a loop's body reads, the position of the last op that does.
fn last_uses(for_loop: Op<'_>, mode: Mode) -> HashMap<Value<'_>, usize> {
    let mut last_uses = HashMap::new();
    for (position, &op) in for_loop.body().ops().iter().enumerate().rev() {
        // A use of a cast, a half or a pair is a use of what it is made from.
        let is_alias = Class::of(op, mode) == Some(Class::Free) || is_named(op, "vcombine");
        let position = if is_alias { last_uses.get(&op.result()).copied().unwrap_or(position) } else { position };
        for operand in op.operands() {
            let last = last_uses.entry(operand).or_insert(position);
            *last = position.max(*last);
        }
    }
    last_uses
}

fn is_named(op: Op, name: &str) -> bool {
    instruction(op).is_some_and(|instruction| instruction.name() == name)
}

fn takes_in_a_register(op: Op, value: Value) -> bool {
    let kinds = instruction(op).into_iter().flat_map(|instruction| instruction.operands());
    izip!(kinds, op.operands()).any(|(kind, operand)| kind != Kind::Immediate && operand == value)
}
