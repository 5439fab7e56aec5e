//! Stencils: a block computes each stage for its tile and the halo into shared memory, and then the root.
//!
//! The threads of a warp touch neighbouring vectors of one row, so there are no bank conflicts.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Size};

use super::evaluate::{Element, SharedTile};
use super::thread::{Guard, Thread};
use crate::gpu::stencil::StencilTiling;
use crate::gpu::{THREADS, div_ceil, typical};
use crate::graph::{Graph, NodeIndex};

pub(super) fn generate(thread: &mut Thread, tiling: &StencilTiling) -> Size {
    let graph = thread.context.graph;
    let shape = &graph[thread.context.kernel.root()].shape;
    let grid = izip!(shape, &tiling.tile).map(|(&size, &tile)| Size(size).ceil_div(tile).0).collect_vec();
    let (block, [number]) = (thread.block(&grid), thread.position([THREADS]));
    let buffers = |&id: &NodeIndex| {
        let length = tiling.shape(id).iter().product();
        graph[id].elements.iter().map(|&element| thread.shared(length, element)).collect_vec()
    };
    let buffers = tiling.stages.iter().map(buffers).collect_vec();

    // A second copy of the code, without the tests for borders, is worth having if most blocks run it.
    let inner = interior(graph, tiling, &grid);
    let inner_blocks = inner.iter().map(|&(min, max)| (max.typical() - min + 1).max(0) as f64).product::<f64>();
    let is_common = inner_blocks * 2.0 >= grid.iter().map(|&size| typical(size) as f64).product();
    let narrower = izip!(&block, inner).filter_map(|(at, range)| Some((at.as_dim().filter(|_| is_common)?, range)));
    thread.specialized(&narrower.collect_vec(), |thread| {
        let corner = izip!(&block, &tiling.tile).map(|(at, &tile)| at.clone() * tile).collect_vec();
        for (&id, buffers) in izip!(&tiling.stages, &buffers) {
            let origin = izip!(&corner, &tiling.regions[&id]).map(|(at, span)| at.clone() + span.offset).collect_vec();
            let shape = tiling.shape(id);
            for_each_patch(thread, &number, &shape, tiling.width, (0, 1), |thread, patch, is_own| {
                let element = |within: Vec<AffineExpr>| {
                    let index = shifted(&origin, &within);
                    let is_inside = thread.inside(&Guard::default(), &index, &graph[id].shape);
                    let position = AffineExpr::linearize(&within, &shape);
                    Element { index, row: 0, is_inside, position, is_stored: is_own.clone() }
                };
                thread.write(id, buffers, patch.into_iter().map(element).collect());
            });
            thread.barrier();
            for (tensor, &buffer) in izip!(graph.results(id), buffers) {
                thread.known.staged.insert(tensor, SharedTile { buffer, origin: origin.clone(), shape: shape.clone() });
            }
        }
        for_each_patch(thread, &number, &tiling.tile, tiling.width, tiling.run, |thread, patch, is_own| {
            let element = |within: Vec<AffineExpr>| {
                let element = thread.root_element(shifted(&corner, &within));
                Element { is_stored: thread.inside(is_own, &element.index, shape), ..element }
            };
            thread.write_root(patch.into_iter().map(element).collect());
        });
    });
    Size::product(&grid)
}

fn shifted(origin: &[AffineExpr], within: &[AffineExpr]) -> Vec<AffineExpr> {
    izip!(origin, within).map(|(origin, at)| origin.clone() + at.clone()).collect()
}

/// For each dimension, the first and the last tile that touch no border of any tensor.
fn interior(graph: &Graph, tiling: &StencilTiling, grid: &[i64]) -> Vec<(i64, Size)> {
    let range = |dim: usize| {
        let tile = tiling.tile[dim];
        tiling.regions.iter().fold((0, Size(grid[dim]) - 1), |(min, max), (&id, region)| {
            let room = Size(graph[id].shape[dim]) - region[dim].offset - region[dim].extent;
            (i64::max(min, -region[dim].offset.div_euclid(tile)), max.min(room.floor_div(tile)))
        })
    };
    (0..grid.len()).map(range).collect()
}

/// Divides an array among the block's threads, in patches of `width` neighbours by `run` elements along `dim`.
/// `body` gets the indices in a patch, and a guard that fails in a spare thread, which repeats the last patch.
fn for_each_patch<'a, 'm>(
    thread: &mut Thread<'a, 'm>,
    number: &AffineExpr,
    shape: &[i64],
    width: i64,
    (dim, run): (usize, i64),
    body: impl Fn(&mut Thread<'a, 'm>, Vec<Vec<AffineExpr>>, &Guard),
) {
    let (mut patch, last) = (vec![1; shape.len()], shape.len() - 1);
    patch[dim] = run;
    patch[last] = width;
    let patches = izip!(shape, &patch).map(|(size, patch)| size / patch).collect_vec();
    let count = patches.iter().product();
    for round in 0..div_ceil(count, THREADS) {
        // A full round is not clamped, so that its addresses are those of the first round plus constants.
        let own = number.clone() + round * THREADS;
        let (own, is_own) =
            if (round + 1) * THREADS <= count { (own, Guard::default()) } else { thread.clamped(own, count) };
        let first =
            izip!(own.delinearize(&patches), &patch).map(|(at, &size)| thread.simplified(at) * size).collect_vec();
        let within = |element: i64| shifted(&first, &AffineExpr::from(element).delinearize(&patch));
        body(thread, (0..run * width).map(within).collect(), &is_own);
    }
}
