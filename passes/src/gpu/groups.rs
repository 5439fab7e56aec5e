//! Which nodes share a kernel.
//!
//! A kernel stores only its *root*. Going from consumers to producers, a node joins the group of its readers if the
//! threads that need its values can also make them.

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_ir::{AffineExpr, Attr, Interval, Result};

use super::Device;
use super::product::Product;
use super::reads::{count, is_unrolled, length, own_position, positions, readers, reduces_rows};
use super::stencil::Tiling;
use crate::graph::{GROUP, Graph, NodeIndex, Operation};

const MAX_MEMBERS: usize = 16;
/// The cost of a body that is repeated for padded copies, and of one that each thread of a row repeats.
const MAX_PADDED_COST: u32 = 4;
const MAX_ROW_COST: u32 = 64;
/// A product's epilogue is unrolled for each sum that a thread holds.
const MAX_EPILOGUE_COST: u32 = 80;

/// The nodes of one kernel.
pub(super) struct Group {
    /// The root, and then each node after its readers.
    pub members: Vec<NodeIndex>,
    pub kind: Kind,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// Each element of the root is straight-line code.
    Map,
    /// Reductions of one length over the same rows, and what follows from each row alone. The last is computed first.
    Rows(Vec<NodeIndex>),
    /// A contraction and its epilogue.
    Product(NodeIndex, Product),
    /// A map with stages that are read at several offsets.
    Stencil,
}

/// The groups, in the order in which they run. A node with a recorded group joins only that.
pub(super) fn form(graph: &Graph, device: &Device) -> Result<Vec<Group>> {
    let (mut groups, mut owners) = (Vec::<Group>::new(), vec![IndexSet::<usize>::new(); graph.nodes().len()]);
    let recorded = |id: NodeIndex| graph.decision(id, GROUP).and_then(Attr::as_int);
    for id in graph.nodes().rev().filter(|&id| graph.needs_code(id)) {
        let mut homes: IndexSet<usize> =
            readers(graph, id).into_iter().flat_map(|reader| owners[reader.index()].clone()).collect();
        let may_join = !is_needed_whole(graph, id) && graph[id].as_fill().is_none();
        let is_wanted = |home: usize| recorded(id).is_none_or(|_| recorded(id) == recorded(groups[home].root()));
        let joined = match homes.iter().exactly_one() {
            Ok(&home) if may_join && is_wanted(home) => groups[home].with(graph, id, device).map(|kind| (home, kind)),
            _ => None,
        };
        if let Some((home, kind)) = joined {
            groups[home].kind = kind;
        } else if !(may_join && is_repeatable(graph, id) && recorded(id).is_none()) {
            if recorded(id).is_some() && groups.iter().any(|group| recorded(group.root()) == recorded(id)) {
                let message = format!("this op cannot be in its '{GROUP}': other threads than its own need its result");
                return Err(graph.location(id).error(message));
            }
            homes = IndexSet::from([groups.len()]);
            groups.push(Group { members: Vec::new(), kind: Kind::alone(graph, id) });
        }
        homes.iter().for_each(|&home| groups[home].members.push(id));
        owners[id.index()] = homes;
    }
    groups.reverse();
    Ok(groups)
}

fn is_needed_whole(graph: &Graph, id: NodeIndex) -> bool {
    let needs = |user: NodeIndex| graph.looks_up(user, id) || (graph.is_reshape(user) && is_needed_whole(graph, user));
    graph.is_output(id) || graph.consumers(id).any(needs)
}

/// Whether each reader may as well compute the node itself: padding, and a conversion or the like beneath it.
pub(super) fn is_repeatable(graph: &Graph, id: NodeIndex) -> bool {
    let is_pad = |id: NodeIndex| matches!(graph[id].operation, Operation::Pad { .. });
    let is_cheap =
        graph[id].elementwise_body().is_some_and(|body| body.cost() <= MAX_PADDED_COST && body.reads().count() <= 1);
    is_pad(id) || (is_cheap && readers(graph, id).into_iter().all(is_pad))
}

impl Kind {
    fn alone(graph: &Graph, id: NodeIndex) -> Self {
        match Product::of(graph, &graph[id]) {
            Some(product) => Self::Product(id, product),
            None if is_unrolled(graph, &graph[id]) => Self::Map,
            None => Self::Rows(vec![id]),
        }
    }
}

impl Group {
    pub fn root(&self) -> NodeIndex {
        self.members[0]
    }

    /// The number of rows, where a row is what one team of threads computes.
    pub fn rows(&self, graph: &Graph) -> Option<i64> {
        match &self.kind {
            Kind::Rows(reductions) => Some(count(&graph[reductions[0]])),
            Kind::Product(id, _) => Some(count(&graph[*id])),
            Kind::Map | Kind::Stencil => None,
        }
    }

    /// What the group becomes if `id` joins, all of whose readers are members.
    fn with(&self, graph: &Graph, id: NodeIndex, device: &Device) -> Option<Kind> {
        let (node, root) = (&graph[id], &graph[self.root()]);
        let body = node.body().filter(|_| self.members.len() < MAX_MEMBERS && !is_repeatable(graph, id))?;
        let rows = self.rows(graph).unwrap_or(count(node));
        let (alone, is_local) = (Kind::alone(graph, id), self.stays_in_rows(graph, id, rows));
        let is_read_once = |reader: NodeIndex| {
            let reads = positions(graph, &graph[reader]).into_iter().filter(|(tensor, _)| tensor.node == id);
            graph[reader].points() <= count(node) as f64 && reads.map(|(_, position)| position).all_equal()
        };
        let is_cheap = count(node) == rows && node.reduction().is_empty() && body.cost() <= MAX_ROW_COST;
        let is_regroupable = |id: NodeIndex| graph[id].body().is_some_and(|body| body.combiners().is_some());
        let is_row = is_local && count(node) == rows;
        match (&self.kind, alone) {
            (Kind::Product(..), Kind::Map) if !node.reduction().is_empty() => None,
            (_, Kind::Map) if is_local && (is_cheap || readers(graph, id).into_iter().all(is_read_once)) => {
                // In a stencil, only the tiling knows whether this is a further stage.
                let fits = !matches!(self.kind, Kind::Stencil) || self.tiles_with(graph, id, device);
                fits.then(|| self.kind.clone())
            }
            (Kind::Map | Kind::Stencil, Kind::Map) => self.tiles_with(graph, id, device).then_some(Kind::Stencil),
            (Kind::Map, product @ Kind::Product(..)) => {
                let cost = |&id: &NodeIndex| graph[id].body().map_or(0, |body| body.cost()) * length(&graph[id]) as u32;
                let is_short = self.members.iter().map(cost).sum::<u32>() <= MAX_EPILOGUE_COST;
                (is_row && count(root) == rows && is_short).then_some(product)
            }
            (Kind::Map, reduction @ Kind::Rows(_)) => {
                let spans_rows = count(root) == rows * length(node) && reduces_rows(graph, node) && is_regroupable(id);
                (is_row && (count(root) == rows || spans_rows)).then_some(reduction)
            }
            (Kind::Rows(reductions), Kind::Rows(_)) => {
                let form = |id: NodeIndex| (length(&graph[id]), reduces_rows(graph, &graph[id]), is_regroupable(id));
                (is_row && form(id) == form(reductions[0])).then(|| Kind::Rows([&reductions[..], &[id]].concat()))
            }
            _ => None,
        }
    }

    fn tiles_with(&self, graph: &Graph, id: NodeIndex, device: &Device) -> bool {
        let members = [&self.members[..], &[id]].concat();
        Tiling::candidates(graph, &members, device).first().is_some_and(|tiling| tiling.windows.contains_key(&id))
    }

    /// Whether each of `rows` equal pieces of the root needs only the same piece of `id`.
    fn stays_in_rows(&self, graph: &Graph, id: NodeIndex, rows: i64) -> bool {
        let mut local = IndexSet::new();
        for &member in self.members.iter().chain([&id]).filter(|&&member| count(&graph[member]) % rows == 0) {
            let keeps = |reader: NodeIndex| local.contains(&reader) && reads_own_row(graph, reader, member, rows);
            if member == self.root() || readers(graph, member).into_iter().all(keeps) {
                local.insert(member);
            }
        }
        local.contains(&id)
    }
}

fn reads_own_row(graph: &Graph, reader: NodeIndex, producer: NodeIndex, rows: i64) -> bool {
    let (node, loops) = (&graph[reader], Interval::of_shape(&graph[reader].loops()));
    let row = |position: AffineExpr, of: NodeIndex| position.floor_div(count(&graph[of]) / rows).simplified(&loops);
    let inits = node.inits().iter().map(|&init| (graph.underlying(init), own_position(node)));
    let mut reads = positions(graph, node).into_iter().chain(inits).filter(|(tensor, _)| tensor.node == producer);
    node.body().is_some() && reads.all(|(_, position)| row(position, producer) == row(own_position(node), reader))
}
