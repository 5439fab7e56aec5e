//! Which nodes share a GPU kernel.
//!
//! [`form_groups`] offers each node to the group of its readers. Blocks cannot wait for each other, so the node joins
//! only if each block can compute all of it that the block needs, without much repeated work. That holds in four
//! cases:
//!
//! - **The node is row-local.** Cut the root and the node into the same number of rows, and each row of the root needs
//!   only the same row of the node. In `y[i, j] = x[i, j] - sum[i]`, the threads for row `i` can compute `sum[i]`
//!   first. With `sum[j]` they could not. An elementwise producer and a matmul under its epilogue have rows of one
//!   element.
//! - **It is a stage of a stencil,** read at constant offsets, and fits into shared memory with its halo.
//! - **It has the scores of an [attention](super::attention),** whose blocks each need their own queries.
//! - **It is padding,** which costs nothing to compute again in every kernel that reads it.

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_ir::{AffineExpr, Interval, Result, Size};

use super::attention::Attention;
use super::matmul::Matmul;
use super::reads::{
    element_count, is_unrolled, own_position, read_positions, readers, reduces_rows, reduction_length,
    without_idle_divisions,
};
use super::stencil::StencilTiling;
use super::{Device, typical};
use crate::fusion::{FusionPolicy, NodeGroup, form_groups};
use crate::graph::{Graph, NodeIndex, Operation};

const MAX_MEMBERS: usize = 16;
/// The highest cost of a body that is computed again for each read of its padded copy.
const MAX_PADDED_COST: u32 = 4;
/// The highest cost of a body with one result for each row. Every thread of the row computes it.
const MAX_ROW_COST: u32 = 64;
/// The highest cost of a matmul's epilogue, which is unrolled for each accumulator that a thread holds.
const MAX_EPILOGUE_COST: u32 = 80;

/// The nodes of one GPU kernel.
pub(super) type KernelGroup = NodeGroup<KernelKind>;

/// The structure of a kernel's computation, which limits how threads can share it.
#[derive(Clone)]
pub(super) enum KernelKind {
    /// Each element of the root is straight-line code.
    Map,
    /// Reductions of one length over the same rows, and what follows from each row alone. The last is computed first.
    Rows(Vec<NodeIndex>),
    /// A matmul and its epilogue.
    Matmul(NodeIndex, Matmul),
    /// An online softmax with both of its matmuls, and its epilogue.
    Attention(NodeIndex, Box<Attention>),
    /// A map with stages that are read at several offsets.
    Stencil,
}

/// The groups, in the order in which they run.
pub(super) fn form(graph: &Graph, device: &Device) -> Result<Vec<KernelGroup>> {
    form_groups(graph, &mut WithinBlocks { graph, device })
}

/// Fuses where no block needs the work of another.
struct WithinBlocks<'a> {
    graph: &'a Graph,
    device: &'a Device,
}

impl FusionPolicy for WithinBlocks<'_> {
    type Summary = KernelKind;
    const STORES_ANY_MEMBER: bool = false;
    const READS_THROUGH_RESHAPES: bool = true;

    fn alone(&mut self, id: NodeIndex) -> KernelKind {
        KernelKind::of_node(self.graph, id, self.device)
    }

    fn joined(&mut self, group: &KernelGroup, id: NodeIndex) -> Result<KernelKind, &'static str> {
        if matches!(&group.summary, KernelKind::Attention(_, attention) if attention.scores == id) {
            return Ok(group.summary.clone());
        } else if group.members.len() >= MAX_MEMBERS {
            return Err("the group is full");
        }
        group.kind_with(self.graph, id, self.device).ok_or("other threads than its own need its result")
    }

    fn is_recomputed(&self, id: NodeIndex) -> bool {
        is_recomputed(self.graph, id)
    }
}

/// Whether each reader may as well compute the node itself: padding, and a conversion or the like that is only padded.
pub(super) fn is_recomputed(graph: &Graph, id: NodeIndex) -> bool {
    let is_pad = |id: NodeIndex| matches!(graph[id].operation, Operation::Pad { .. });
    let is_cheap =
        graph[id].elementwise_body().is_some_and(|body| body.cost() <= MAX_PADDED_COST && body.reads().count() <= 1);
    is_pad(id) || (is_cheap && readers(graph, id).into_iter().all(is_pad))
}

impl KernelKind {
    fn of_node(graph: &Graph, id: NodeIndex, device: &Device) -> Self {
        if let Some(attention) = Attention::of(graph, id, device) {
            return Self::Attention(id, attention.into());
        }
        match Matmul::of(graph, &graph[id], device) {
            Some(matmul) => Self::Matmul(id, matmul),
            None if is_unrolled(graph, &graph[id]) => Self::Map,
            None => Self::Rows(vec![id]),
        }
    }

    /// The number of rows, if there is a reduction that fixes it: one for each of its results.
    pub fn rows(&self, graph: &Graph) -> Option<Size> {
        match self {
            Self::Rows(reductions) => Some(element_count(&graph[reductions[0]])),
            Self::Matmul(id, _) | Self::Attention(id, _) => Some(element_count(&graph[*id])),
            Self::Map | Self::Stencil => None,
        }
    }

    /// The same kind for a copy of the group in another graph.
    pub fn renamed(&self, copy_of: impl Fn(NodeIndex) -> NodeIndex) -> Self {
        match self {
            Self::Rows(reductions) => Self::Rows(reductions.iter().copied().map(copy_of).collect()),
            Self::Matmul(id, matmul) => Self::Matmul(copy_of(*id), matmul.clone()),
            Self::Attention(id, attention) => Self::Attention(
                copy_of(*id),
                Attention { scores: copy_of(attention.scores), ..*attention.clone() }.into(),
            ),
            Self::Map | Self::Stencil => self.clone(),
        }
    }
}

impl KernelGroup {
    /// The kind of the group if `id` joins it. All readers of `id` are members.
    fn kind_with(&self, graph: &Graph, id: NodeIndex, device: &Device) -> Option<KernelKind> {
        use KernelKind::{Attention, Map, Matmul, Rows, Stencil};
        let (kind, node, root) = (&self.summary, &graph[id], &graph[self.root()]);
        let body = node.body().filter(|_| !is_recomputed(graph, id))?;
        let rows = kind.rows(graph).unwrap_or(element_count(node));
        let is_row_local = self.is_row_local(graph, id, rows);
        let is_one_per_row = is_row_local && element_count(node) == rows;
        let is_cheap = is_one_per_row && node.reduction().is_empty() && body.cost() <= MAX_ROW_COST;
        let is_read_once = || readers(graph, id).into_iter().all(|reader| reads_once(graph, reader, id));
        let has_combiners = |id: NodeIndex| graph[id].body().is_some_and(|body| body.combiners().is_some());
        match (kind, KernelKind::of_node(graph, id, device)) {
            (Matmul(..) | Attention(..), Map) if !node.reduction().is_empty() => None,
            (Map | Rows(_) | Matmul(..) | Attention(..), Map) if is_row_local && (is_cheap || is_read_once()) => {
                Some(kind.clone())
            }
            (Map | Stencil, Map) => {
                let tilings = StencilTiling::candidates(graph, &self.members_with(id), device);
                tilings.first()?.regions.contains_key(&id).then_some(Stencil)
            }
            (Map, matmul @ (Matmul(..) | Attention(..))) => {
                let unrolled_cost = |&id: &NodeIndex| {
                    graph[id].body().map_or(0, |body| body.cost()) * typical(reduction_length(&graph[id])) as u32
                };
                // Most of an attention's epilogue is the same for a whole row, and so is built once.
                let most = if matches!(matmul, Attention(..)) { 3 * MAX_EPILOGUE_COST } else { MAX_EPILOGUE_COST };
                let is_short = self.members.iter().map(unrolled_cost).sum::<u32>() <= most;
                (is_one_per_row && element_count(root) == rows && is_short).then_some(matmul)
            }
            (Map, reduction @ Rows(_)) => {
                // As in a softmax, the team that reduces a row can go on to write a row of the same length.
                let has_same_rows = element_count(root) == rows * reduction_length(node)
                    && reduces_rows(graph, node)
                    && has_combiners(id);
                (is_one_per_row && (element_count(root) == rows || has_same_rows)).then_some(reduction)
            }
            (Rows(reductions), Rows(_)) => {
                let form =
                    |id: NodeIndex| (reduction_length(&graph[id]), reduces_rows(graph, &graph[id]), has_combiners(id));
                (is_one_per_row && form(id) == form(reductions[0])).then(|| Rows([&reductions[..], &[id]].concat()))
            }
            _ => None,
        }
    }

    /// Whether each of `rows` equal pieces of the root needs only the same piece of `id`.
    fn is_row_local(&self, graph: &Graph, id: NodeIndex, rows: Size) -> bool {
        let mut local = IndexSet::new();
        let has_whole_rows = |&id: &NodeIndex| element_count(&graph[id]).exact_div(rows).is_some();
        for member in self.members_with(id).into_iter().rev().filter(has_whole_rows) {
            let is_local = |reader: NodeIndex| local.contains(&reader) && reads_own_row(graph, reader, member, rows);
            if member == self.root() || readers(graph, member).into_iter().all(is_local) {
                local.insert(member);
            }
        }
        local.contains(&id)
    }
}

/// Whether computing `producer` at each read by `reader` takes no more work than computing it once.
fn reads_once(graph: &Graph, reader: NodeIndex, producer: NodeIndex) -> bool {
    let reads = read_positions(graph, &graph[reader]).into_iter().filter(|(tensor, _)| tensor.node == producer);
    graph[reader].points() <= graph.typical_count(producer.into()) && reads.map(|(_, position)| position).all_equal()
}

/// Whether each of `rows` equal pieces of `reader` reads only the same piece of `producer`.
fn reads_own_row(graph: &Graph, reader: NodeIndex, producer: NodeIndex, rows: Size) -> bool {
    let (node, loops) = (&graph[reader], graph[reader].loops());
    let row = |position: AffineExpr, of: NodeIndex| {
        let row = position.floor_div(element_count(&graph[of]).floor_div(rows).0);
        without_idle_divisions(row.simplified(&Interval::of_shape(&loops)), &loops)
    };
    let inits = node.inits().iter().map(|&init| (graph.underlying(init), own_position(node)));
    let mut reads = read_positions(graph, node).into_iter().chain(inits).filter(|(tensor, _)| tensor.node == producer);
    node.body().is_some() && reads.all(|(_, position)| row(position, producer) == row(own_position(node), reader))
}
