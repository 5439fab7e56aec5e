//! The data that the most expensive loop nest of a fusion group can prefetch for the others.
//!
//! Within a cache tile, the nests take turns. In a softmax, the first waits for its input from memory, the second
//! computes exponentials on a buffer in cache, and the last waits to write. If the second prefetches what the others
//! will need, the tile takes the longer of the two times, and not their sum.

use itertools::Itertools;
use ropt_ir::Size;

use super::group::Regions;
use super::{FusionGroup, Span, Storage};
use crate::graph::{Graph, Tensor};

/// The part of a tensor in memory that a tile reads or writes.
pub(crate) struct Stream {
    pub tensor: Tensor,
    pub spans: Vec<Span>,
}

impl Stream {
    pub fn bytes(&self, graph: &Graph) -> f64 {
        self.spans.iter().map(|span| span.longest() as f64).product::<f64>() * graph.element(self.tensor).bytes() as f64
    }
}

impl FusionGroup {
    /// What the other nests will wait for after nest `host`: later ones in this tile, and earlier ones in the next.
    /// `fastest` is the counter that changes from each tile to the next.
    pub fn streams(&self, graph: &Graph, regions: &Regions, host: usize, fastest: usize) -> Vec<Stream> {
        let mut all = Vec::new();
        for (position, nest) in self.nests.iter().enumerate() {
            for node in [nest.head].into_iter().chain(nest.epilogue) {
                let (member, spans) = (&self.members[&node], &regions[&node]);
                let reads = member.footprints.iter().filter(|footprint| {
                    let source = footprint.tensor.node;
                    footprint.is_linear() && !self.members.contains_key(&source) && graph[source].as_fill().is_none()
                });
                all.extend(
                    reads.map(|read| (position, Stream { tensor: read.tensor, spans: read.spans(graph, spans) })),
                );
                let written = graph.results(node).into_iter().filter(|_| member.storage == Storage::Global);
                let stream = |tensor| Stream { tensor, spans: spans[..graph[node].shape.len()].to_vec() };
                all.extend(written.map(|tensor| (position, stream(tensor))));
            }
        }
        // Only the first nest that touches a tensor waits for it.
        let first_uses = all.into_iter().unique_by(|(_, stream)| stream.tensor);
        let waits = |(position, stream): &(usize, Stream)| {
            *position != host && stream.spans.iter().any(|span| span.counter == Some(fastest))
        };
        let ahead = |(position, mut stream): (usize, Stream)| {
            let moving = stream.spans.iter_mut().filter(|span| position < host && span.counter == Some(fastest));
            moving.for_each(|span| span.offset = (Size(span.offset) + span.stride).0);
            stream
        };
        first_uses.filter(waits).map(ahead).collect()
    }
}
