//! Maps that read an operand transposed.
//!
//! In `y[i, j] = x[j, i]`, threads with neighbouring `j` write neighbours but read a whole row apart. So a block first
//! copies a square of `x` into shared memory with its threads along `i`, and then reads it back with them along `j`.
//! Both accesses to global memory are then coalesced.

use itertools::{Itertools, iproduct};
use ropt_ir::{AffineExpr, Size};

use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::THREADS;
use crate::gpu::mapping::transposed_reads;

const SIDE: i64 = 32;
/// With an odd pitch, the four rows of a warp touch 32 different banks, both along a tile and across it.
const PITCH: i64 = SIDE + 1;
const WIDTH: i64 = SIDE * SIDE / THREADS;

pub(super) fn generate(thread: &mut Thread, dim: usize, tiles: i64) -> Size {
    let (graph, kernel) = (thread.context.graph, thread.context.kernel);
    let (shape, last) = (&graph[kernel.root()].shape, graph[kernel.root()].shape.len() - 1);
    let mut extents = vec![1; shape.len()];
    (extents[dim], extents[last]) = (SIDE * tiles, SIDE);
    let grid = shape.iter().zip(&extents).map(|(&size, &extent)| Size(size).ceil_div(extent).0).collect_vec();
    let origin = thread.block(&grid).into_iter().zip(extents).map(|(block, extent)| block * extent).collect_vec();
    // Without aligned vectors, a warp takes one row at a time.
    let width = if [dim, last].iter().all(|&dim| Size(shape[dim]).is_multiple_of(WIDTH)) { WIDTH } else { 1 };
    let rows = THREADS * width / SIDE;
    let [row, vector] = thread.position([rows, SIDE / width]);

    // An element is named by its tile, and by its places there along `dim` and along the last dimension.
    let index = |tile: i64, [along, across]: [&AffineExpr; 2]| {
        let mut index = origin.clone();
        index[dim] = origin[dim].clone() + along.clone() + tile * SIDE;
        index[last] = origin[last].clone() + across.clone();
        index
    };
    let slot = |tile: i64, [along, across]: [&AffineExpr; 2]| (across.clone() + tile * SIDE) * PITCH + along.clone();
    let own = iproduct!(0..tiles, 0..SIDE / rows, 0..width);
    let own =
        own.map(|(tile, round, lane)| (tile, row.clone() + round * rows, vector.clone() * width + lane)).collect_vec();

    let reads = transposed_reads(kernel, dim);
    let buffers =
        reads.iter().map(|(tensor, _)| thread.shared(tiles * SIDE * PITCH, graph.element(*tensor))).collect_vec();
    for ((tensor, position), &buffer) in reads.iter().zip(&buffers) {
        let store = |(tile, row, place): &(i64, AffineExpr, AffineExpr)| {
            let index = index(*tile, [place, row]);
            let guard = thread.inside(&Guard::default(), &index, shape);
            let value = thread.element(*tensor, &position.compose(&index).delinearize(graph.shape(*tensor)), &guard);
            Store { position: slot(*tile, [place, row]), value, guard: Guard::default() }
        };
        let stores = own.iter().map(store).collect();
        thread.store(buffer, stores);
    }
    thread.barrier();

    let mut elements = Vec::new();
    for (tile, row, place) in &own {
        let element = thread.root_element(index(*tile, [row, place]));
        for ((tensor, position), &buffer) in reads.iter().zip(&buffers) {
            let value = thread.load(buffer, slot(*tile, [row, place]), &Guard::default());
            let position = thread.simplified(position.compose(&element.index));
            thread.known.elements.insert((*tensor, position, element.is_inside.clone()), value);
        }
        elements.push(element);
    }
    thread.write_root(elements);
    Size::product(&grid)
}
