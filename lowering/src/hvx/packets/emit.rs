//! Writing a schedule in a form that LLVM keeps.

use std::collections::HashSet;

use itertools::{Itertools, izip};
use ropt_dialects::{llvm, vector};
use ropt_ir::{Attr, Builder, Op, Scalar, Value};

use super::graph::{Graph, Work};
use super::machine::Class;

/// An empty `asm` statement, which ends a packet. It passes on some values, and hides from LLVM what they are.
/// It also reads the vectors in `kept`, whose registers thus stay taken until then.
pub(super) fn opaque<'m>(b: Builder<'m>, values: &[Value<'m>], kept: &[Value<'m>]) -> Vec<Value<'m>> {
    let results = values.iter().map(|value| if value.ty().shape().is_empty() { "=r" } else { "=v" }.to_owned());
    let constraints = results
        .chain((0..values.len()).map(|result| result.to_string()))
        .chain(kept.iter().map(|_| "v".into()))
        .join(",");
    let ty = match values {
        [] => None,
        [only] => Some(only.ty()),
        _ => Some(llvm::structure(&values.iter().map(|value| value.ty()).collect_vec())),
    };
    let statement = b
        .op("llvm.inline_asm")
        .operands(values)
        .operands(kept)
        .attr("asm_string", "")
        .attr("constraints", constraints.as_str());
    let statement = statement.attr("has_side_effects", Attr::Unit).results(ty).build();
    let field = |(at, value): (i64, &Value)| {
        b.op("llvm.extractvalue").operands(&[statement.result()]).attr("position", &[at][..]).value(value.ty())
    };
    if values.len() > 1 { izip!(0.., values).map(field).collect() } else { statement.results() }
}

/// Reorders the loop's body. `packets` has the nodes of each.
pub(super) fn in_packets<'m>(graph: &Graph<'m>, packets: &[Vec<usize>]) {
    let ops = graph.for_loop.body().ops();
    let end = *ops.last().expect("a loop has a terminator");
    let mut writer = Writer { b: Builder::before(end), graph, unplaced: ops.iter().copied().collect() };
    for (number, packet) in packets.iter().enumerate() {
        let (mut hidden, mut works) = (Vec::new(), Vec::new());
        // LLVM lets a load share a packet with a store only if the load comes first.
        for &node in
            packet.iter().sorted_by_key(|&&node| (matches!(graph.nodes[node].class, Class::Store { .. }), node))
        {
            let work = graph.nodes[node].work;
            match work {
                Work::Op(op) => writer.place(op),
                Work::Pinned(op) => {
                    writer.place(op);
                    hidden.push(op.result());
                    works.push(work);
                }
                Work::CopyFor(op) => {
                    op.operand(0).producer().into_iter().for_each(|source| writer.place(source));
                    hidden.push(op.operand(0));
                    works.push(work);
                }
            }
        }
        // The last packet also ends the loop, so nothing may follow it.
        if number + 1 == packets.len() {
            break;
        }
        // A packet cannot write a register twice. So an op must not put its result where the packet has loaded its operand.
        let loaded = packet.iter().filter_map(|&node| match (graph.nodes[node].work, graph.nodes[node].class) {
            (Work::Op(op), Class::Load { .. }) if graph.is_read_in(packet, node) => Some(op.result()),
            _ => None,
        });
        let passed =
            opaque(writer.b, &hidden, &loaded.map(|it| vector::bitcast(writer.b, it, Scalar::I32)).collect_vec());
        for (work, old, new) in izip!(works, hidden, passed) {
            let users = if let Work::CopyFor(op) = work { vec![op] } else { old.users() };
            for user in users.into_iter().filter(|user| writer.unplaced.contains(user)) {
                let mut operands = user.operands();
                operands
                    .iter_mut()
                    .take(if matches!(work, Work::CopyFor(_)) { 1 } else { usize::MAX })
                    .filter(|it| **it == old)
                    .for_each(|it| *it = new);
                user.set_operands(&operands);
            }
        }
    }
    // What is left needs no instruction, and serves only the next iteration or nothing.
    ops.into_iter().dropping_back(1).for_each(|op| writer.place(op));
}

struct Writer<'a, 'm> {
    b: Builder<'m>,
    graph: &'a Graph<'m>,
    unplaced: HashSet<Op<'m>>,
}

impl<'m> Writer<'_, 'm> {
    /// Moves an op to the end, after those of its operands' ops that need no instruction.
    fn place(&mut self, op: Op<'m>) {
        if !self.unplaced.remove(&op) {
            return;
        }
        op.operands().into_iter().filter_map(Value::producer).for_each(|source| self.place(source));
        match self.graph.joins.contains(&op) {
            true => op.replace(&[vector::concat(self.b, [op.operand(1), op.operand(0)])]),
            false => self.b.adopt(op),
        }
    }
}
