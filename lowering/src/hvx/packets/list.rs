//! List scheduling with a limit on live registers.
//!
//! Each node gets a *deadline*: the packet by which the scarcest resource would reach it in some order of all nodes, or
//! earlier if its users need that. Each packet then takes the ready nodes that fit, the most urgent first. A node far ahead
//! of the others is left for later, since its result would hold a register for long. No one setting of these rules suits all
//! loops, so several are tried.

use itertools::{Itertools, iproduct};

use super::graph::{File, Graph};
use super::machine::{self, Class};
use super::order::store_by_store;

/// Each register too many costs about one packet in this many, for spills.
const SPILL_SHARE: usize = 8;
/// As many as a stencil's tile may have.
const STORES_TO_CHOOSE_FROM: usize = 16;

#[derive(Clone, Copy)]
struct Rules<'a> {
    deadlines: &'a [f64],
    /// How far past the earliest open deadline a node may be taken.
    horizon: f64,
    /// The vector registers that may be live.
    vectors: i64,
}

/// The nodes of each packet.
pub(super) fn schedule(graph: &Graph) -> Vec<Vec<usize>> {
    let mut users = vec![Vec::new(); graph.nodes.len()];
    for (node, &(earlier, latency)) in
        graph.nodes.iter().enumerate().flat_map(|(at, node)| node.after.iter().map(move |it| (at, it)))
    {
        users[earlier].push((node, latency));
    }
    // A pair needs two neighbours, which are not always free together.
    let has_pairs = graph.nodes.iter().any(|node| node.writes.len() > 1);
    let most = if has_pairs { 29 } else { 31 };
    let orders =
        [(0..graph.nodes.len()).collect_vec(), store_by_store(graph, 1), store_by_store(graph, STORES_TO_CHOOSE_FROM)];
    let all_deadlines =
        iproduct!(&orders, [0.5, 1.0, 1.5, 2.5]).map(|(order, urgency)| deadlines(graph, order, urgency)).collect_vec();
    let rules = iproduct!(&all_deadlines, [3.0, 5.0, 8.0, 16.0], [most - 4, most - 2, most]);
    let attempts =
        rules.map(|(deadlines, horizon, vectors)| attempt(graph, &users, Rules { deadlines, horizon, vectors }));
    let best = attempts.min_by_key(|(packets, live)| {
        (packets.len() + packets.len() * (live - most).max(0) as usize / SPILL_SHARE, *live)
    });
    best.expect("there are rules").0.into_iter().filter(|packet| !packet.is_empty()).collect()
}

/// `urgency` is how far a packet of latency moves a deadline.
fn deadlines(graph: &Graph, order: &[usize], urgency: f64) -> Vec<f64> {
    let (mut deadlines, mut demand) = (vec![0.0; order.len()], Class::Free.demand());
    for &node in order {
        demand = machine::sum(demand, graph.nodes[node].class.demand());
        deadlines[node] = machine::least_packets(demand);
    }
    for (node, own) in graph.nodes.iter().enumerate().rev() {
        for &(earlier, latency) in &own.after {
            deadlines[earlier] = deadlines[earlier].min(deadlines[node] - urgency * f64::from(latency));
        }
    }
    deadlines
}

/// The nodes of each cycle, which has none if the core stalls. Also the most vector registers that are live at once.
fn attempt(graph: &Graph, users: &[Vec<(usize, u32)>], rules: Rules) -> (Vec<Vec<usize>>, i64) {
    let (deadlines, limits) = (rules.deadlines, [rules.vectors, 4, 24]);
    // In this order, too, each node is after all that it waits for.
    let mut open = (0..graph.nodes.len()).sorted_by(|&a, &b| deadlines[a].total_cmp(&deadlines[b])).collect_vec();
    let mut waits_for = graph.nodes.iter().map(|node| node.after.len()).collect_vec();
    let mut readers_left = graph.registers.iter().map(|register| register.readers.len()).collect_vec();
    let (mut ready_at, mut cycles, mut live) = (vec![0; graph.nodes.len()], Vec::new(), [0i64; 3]);
    graph.registers.iter().filter(|register| register.writer.is_none()).for_each(|it| live[it.file as usize] += 1);
    let mut most_live = live[File::Vector as usize];
    while let Some(&first) = open.first() {
        let (cycle, mut packet, mut demand) = (cycles.len() as u32, Vec::new(), Class::Free.demand());
        let mut place = 0;
        while let Some(&at) = open.get(place).filter(|&&at| deadlines[at] <= deadlines[first] + rules.horizon) {
            let node = &graph.nodes[at];
            place += 1;
            if waits_for[at] > 0
                || ready_at[at] > cycle
                || !machine::fits_in_a_packet(machine::sum(demand, node.class.demand()))
            {
                continue;
            }
            let mut next = live;
            let freed = node.reads.iter().filter(|&&it| readers_left[it] == 1 && !graph.registers[it].outlives_body);
            freed.for_each(|&register| next[graph.registers[register].file as usize] -= 1);
            let is_used = |register: &&usize| readers_left[**register] > 0 || graph.registers[**register].outlives_body;
            node.writes.iter().filter(is_used).for_each(|&register| next[graph.registers[register].file as usize] += 1);
            if at != first && (0..3).any(|file| next[file] > limits[file].max(live[file])) {
                continue;
            }
            (live, demand) = (next, machine::sum(demand, node.class.demand()));
            node.reads.iter().for_each(|&register| readers_left[register] -= 1);
            for &(user, latency) in &users[at] {
                (waits_for[user], ready_at[user]) = (waits_for[user] - 1, ready_at[user].max(cycle + latency));
            }
            place -= 1;
            packet.push(open.remove(place));
        }
        most_live = most_live.max(live[File::Vector as usize]);
        cycles.push(packet);
    }
    (cycles, most_live)
}
