//! Maps with an operand that lies across the result: it turns in shared memory, so that both sides are coalesced.

use itertools::{Itertools, iproduct};
use ropt_ir::AffineExpr;

use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::mapping::transposed_reads;
use crate::gpu::{THREADS, div_ceil};

const SIDE: i64 = 32;
/// With an odd pitch, the four lines of a warp touch 32 different banks, both along a tile and across it.
const PITCH: i64 = SIDE + 1;
const WIDTH: i64 = SIDE * SIDE / THREADS;

pub(super) fn generate(thread: &mut Thread, dim: usize, tiles: i64) -> i64 {
    let (graph, group) = (thread.kernel.graph, thread.kernel.group);
    let (shape, last) = (&graph[group.root()].shape, graph[group.root()].shape.len() - 1);
    let mut extents = vec![1; shape.len()];
    (extents[dim], extents[last]) = (SIDE * tiles, SIDE);
    let grid = shape.iter().zip(&extents).map(|(&size, &extent)| div_ceil(size, extent)).collect_vec();
    let origin = thread.block(&grid).into_iter().zip(extents).map(|(block, extent)| block * extent).collect_vec();
    // Without aligned vectors, a warp takes one line at a time.
    let width = if shape[dim] % WIDTH == 0 && shape[last] % WIDTH == 0 { WIDTH } else { 1 };
    let lines = THREADS * width / SIDE;
    let [line, vector] = thread.position([lines, SIDE / width]);

    // An element is named by its tile, and by its places there along `dim` and along the last dimension.
    let index = |tile: i64, [along, across]: [&AffineExpr; 2]| {
        let mut index = origin.clone();
        index[dim] = origin[dim].clone() + along.clone() + tile * SIDE;
        index[last] = origin[last].clone() + across.clone();
        index
    };
    let slot = |tile: i64, [along, across]: [&AffineExpr; 2]| (across.clone() + tile * SIDE) * PITCH + along.clone();
    let own = iproduct!(0..tiles, 0..SIDE / lines, 0..width);
    let own = own
        .map(|(tile, round, lane)| (tile, line.clone() + round * lines, vector.clone() * width + lane))
        .collect_vec();

    let reads = transposed_reads(graph, group, dim);
    let buffers =
        reads.iter().map(|(tensor, _)| thread.shared(tiles * SIDE * PITCH, graph.element(*tensor))).collect_vec();
    for ((tensor, position), &buffer) in reads.iter().zip(&buffers) {
        let store = |(tile, line, place): &(i64, AffineExpr, AffineExpr)| {
            let index = index(*tile, [place, line]);
            let guard = thread.inside(&Guard::default(), &index, shape);
            let value = thread.element(*tensor, &position.compose(&index).delinearize(graph.shape(*tensor)), &guard);
            Store { position: slot(*tile, [place, line]), value, guard: Guard::default() }
        };
        let stores = own.iter().map(store).collect();
        thread.store(buffer, stores);
    }
    thread.barrier();

    let mut elements = Vec::new();
    for (tile, line, place) in &own {
        let element = thread.root_element(index(*tile, [line, place]));
        for ((tensor, position), &buffer) in reads.iter().zip(&buffers) {
            let value = thread.load(buffer, slot(*tile, [line, place]), &Guard::default());
            let position = thread.simplified(position.compose(&element.index));
            thread.known.elements.insert((*tensor, position, element.is_inside.clone()), value);
        }
        elements.push(element);
    }
    thread.write_root(elements);
    grid.iter().product()
}
