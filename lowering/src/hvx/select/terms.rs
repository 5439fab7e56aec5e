//! The e-graph in which instructions are chosen. Each class is a scalar, or a vector in one or more registers.

use std::time::Duration;

use egg::{Analysis, CostFunction, DidMerge, Id, Language, Runner, SymbolLang};
use ropt_dialects::hvx::{Instruction, Kind};
use ropt_ir::Context;

use super::rules::RULES;

pub(super) type EGraph = egg::EGraph<SymbolLang, Shapes>;

/// Enough for the longest chain of rules that ends in an instruction.
const MAX_ITERATIONS: usize = 16;

pub(super) struct Shapes {
    /// The number of lanes of every vector in the graph.
    pub lanes: i64,
    pub register_bits: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Facts {
    /// The number of registers, which is 0 for a scalar.
    pub registers: i64,
    /// A scalar's least and greatest value.
    pub bounds: (i128, i128),
}

/// The width after an op's last dot.
pub(super) fn width(node: &SymbolLang) -> Option<i64> {
    node.op.as_str().rsplit_once('.')?.1.parse().ok()
}

/// The op's name up to its first dot.
pub(super) fn stem(node: &SymbolLang) -> &'static str {
    node.op.as_str().split('.').next().unwrap_or_default()
}

/// How often an instruction is applied: once for each register or pair of its first operand.
fn repeats(egraph: &EGraph, node: &SymbolLang, instruction: &Instruction) -> i64 {
    egraph[node.children[0]].data.registers / if instruction.operands().next() == Some(Kind::Pair) { 2 } else { 1 }
}

impl Analysis<SymbolLang> for Shapes {
    type Data = Facts;

    fn make(egraph: &mut EGraph, node: &SymbolLang, _: Id) -> Facts {
        let first = node.children.first().map_or(0, |&child| egraph[child].data.registers);
        let registers = match (stem(node), Instruction::named(stem(node))) {
            (_, Some(instruction)) if instruction.result() == Kind::Pair => 2 * repeats(egraph, node, instruction),
            (_, Some(instruction)) => repeats(egraph, node, instruction),
            ("first" | "second" | "lower" | "upper", _) => first / 2,
            ("fours", _) => first / 4,
            ("windows2", _) => 2,
            ("windows4", _) => 4,
            _ => width(node).map_or(first, |bits| bits * egraph.analysis.lanes / egraph.analysis.register_bits),
        };
        let bounds = node.op.as_str().parse().map_or((i128::MIN, i128::MAX), |number| (number, number));
        Facts { registers, bounds }
    }

    fn merge(&mut self, ours: &mut Facts, theirs: Facts) -> DidMerge {
        assert_eq!(ours.registers, theirs.registers, "a rule changed the size of a vector");
        DidMerge(false, false)
    }
}

pub(super) fn saturate(egraph: EGraph, context: &Context) -> EGraph {
    let analysis = Shapes { ..egraph.analysis };
    // The rules only go towards instructions, so the graph stays within a multiple of its size and needs no limit.
    let runner = Runner::<_, _>::new(analysis)
        .with_scheduler(egg::SimpleScheduler)
        .with_iter_limit(MAX_ITERATIONS)
        .with_node_limit(usize::MAX)
        .with_time_limit(Duration::MAX)
        .with_egraph(egraph);
    let runner = ropt_passes::without_clock(|| runner.run(RULES.iter()));
    for (name, &count) in runner.iterations.iter().flat_map(|iteration| &iteration.applied) {
        context.count(name.as_str().split(' ').next().unwrap_or_default(), count as u64);
    }
    runner.egraph
}

/// The cost of a term: the functional units that its instructions occupy. That of a portable op is infinite, since it
/// cannot be emitted.
pub(super) struct Units<'a>(pub &'a EGraph);

impl CostFunction<SymbolLang> for Units<'_> {
    type Cost = f64;

    fn cost<C: FnMut(Id) -> f64>(&mut self, node: &SymbolLang, mut costs: C) -> f64 {
        let facts = |child: usize| self.0[node.children[child]].data;
        let own = match (stem(node), Instruction::named(stem(node))) {
            // This is cheap, since the register allocator often puts the two in one pair to begin with.
            ("vcombine", _) => facts(0).registers,
            (_, Some(instruction)) => repeats(self.0, node, instruction) * i64::from(instruction.units()),
            ("deal" | "shuff", _) => facts(0).registers * i64::from(facts(0).registers.ilog2()),
            ("align", _) => facts(0).registers * facts(2).bounds.0.min(1) as i64,
            ("align_dealt", _) => facts(0).registers.min(facts(2).bounds.0 as i64),
            ("windows2", _) => 1,
            ("windows4", _) => 3,
            ("first" | "second" | "lower" | "upper" | "in_order" | "bytes" | "halves" | "splat", _) => 0,
            _ if node.is_leaf() => 0,
            _ => return f64::INFINITY,
        };
        // A term always costs more than its operand, however large that is, so that none is chosen as a part of itself.
        node.fold(own as f64 + 0.01, |sum, child| sum + costs(child)) * (1.0 + 1e-12)
    }
}
