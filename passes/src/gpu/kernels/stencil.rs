//! Stencils: a block computes each stage for its tile and the halo into shared memory, and then the root.
//!
//! The threads of a warp touch neighbouring vectors of one row, which no two of them find in the same bank.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Interval};

use super::evaluate::{Element, Stage};
use super::thread::{Guard, Thread};
use crate::gpu::stencil::Tiling;
use crate::gpu::{THREADS, div_ceil};
use crate::graph::{Graph, NodeIndex};

pub(super) fn generate(thread: &mut Thread, tiling: &Tiling) -> i64 {
    let graph = thread.kernel.graph;
    let shape = &graph[thread.kernel.group.root()].shape;
    let grid = izip!(shape, &tiling.tile).map(|(&size, &tile)| div_ceil(size, tile)).collect_vec();
    let (block, [number]) = (thread.block(&grid), thread.position([THREADS]));
    let buffers = |&id: &NodeIndex| {
        let length = tiling.shape(id).iter().product();
        graph[id].elements.iter().map(|&element| thread.shared(length, element)).collect_vec()
    };
    let buffers = tiling.stages.iter().map(buffers).collect_vec();

    // A second copy of the code, without the tests for borders, is worth having if most blocks run it.
    let inner = interior(graph, tiling, &grid);
    let is_common = inner.iter().map(|range| range.size().max(0)).product::<i64>() * 2 >= grid.iter().product();
    let narrower = izip!(&block, inner).filter_map(|(at, range)| Some((at.as_dim().filter(|_| is_common)?, range)));
    thread.specialized(&narrower.collect_vec(), |thread| {
        let corner = izip!(&block, &tiling.tile).map(|(at, &tile)| at.clone() * tile).collect_vec();
        for (&id, buffers) in izip!(&tiling.stages, &buffers) {
            let origin = izip!(&corner, &tiling.windows[&id]).map(|(at, window)| at.clone() + window.min).collect_vec();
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
                thread.known.staged.insert(tensor, Stage { buffer, origin: origin.clone(), shape: shape.clone() });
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
    grid.iter().product()
}

fn shifted(origin: &[AffineExpr], within: &[AffineExpr]) -> Vec<AffineExpr> {
    izip!(origin, within).map(|(origin, at)| origin.clone() + at.clone()).collect()
}

/// For each dimension, the tiles that touch no border of any tensor.
fn interior(graph: &Graph, tiling: &Tiling, grid: &[i64]) -> Vec<Interval> {
    let range = |dim: usize| {
        let tile = tiling.tile[dim];
        tiling.windows.iter().fold(Interval::below(grid[dim]), |range, (&id, window)| Interval {
            min: range.min.max(-window[dim].min.div_euclid(tile)),
            max: range.max.min((graph[id].shape[dim] - window[dim].max).div_euclid(tile) - 1),
        })
    };
    (0..grid.len()).map(range).collect()
}

/// Deals out an array to the block's threads, in patches of `width` neighbours by `run` elements along `dim`.
/// `body` gets the indices in a patch, and the guard that it is no repeat of another thread's.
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
        // Where the rounds are whole lines, each is a constant distance from the first.
        let own = number.clone() + round * THREADS;
        let (own, is_own) =
            if (round + 1) * THREADS <= count { (own, Guard::default()) } else { thread.clamped(own, count) };
        let first =
            izip!(own.delinearize(&patches), &patch).map(|(at, &size)| thread.simplified(at) * size).collect_vec();
        let within = |element: i64| shifted(&first, &AffineExpr::from(element).delinearize(&patch));
        body(thread, (0..run * width).map(within).collect(), &is_own);
    }
}
