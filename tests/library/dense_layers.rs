//! A dense layer and long sums, compiled once and run at many sizes, against values computed here.

use itertools::{Itertools, iproduct};
use ropt::{Array, Kernel};

use crate::support::{TIME_LIMIT, load, options, whole_numbers};

/// `max(x @ w, 0)`, with `w` transposed if `index` is `(j, k)`. The shapes may have a `?`.
fn layer([x, w, y]: [&str; 3], index: &str) -> String {
    let columns = if index == "(j, k)" { 0 } else { 1 };
    let open = y.split('x').zip(["%m", "%n"]).filter(|(size, _)| *size == "?").map(|(_, value)| value).join(", ");
    format!(
        "func.func @main(%x: tensor<{x}xf32>, %w: tensor<{w}xf32>) -> tensor<{y}xf32> {{
          %rows = arith.constant 0 : index
          %columns = arith.constant {columns} : index
          %zero = arith.constant 0.0 : f32
          %m = tensor.dim %x, %rows : tensor<{x}xf32>
          %n = tensor.dim %w, %columns : tensor<{w}xf32>
          %empty = tensor.empty({open}) : tensor<{y}xf32>
          %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<{y}xf32>) -> tensor<{y}xf32>
          %sums = linalg.matmul
            indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> {index}>, affine_map<(i, j, k) -> (i, j)>]
            ins(%x, %w : tensor<{x}xf32>, tensor<{w}xf32>) outs(%zeros : tensor<{y}xf32>) -> tensor<{y}xf32>
          %y = linalg.max ins(%sums, %zeros : tensor<{y}xf32>, tensor<{y}xf32>) outs(%empty : tensor<{y}xf32>) -> tensor<{y}xf32>
          return %y : tensor<{y}xf32>
        }}"
    )
}

fn matrix(rows: usize, columns: usize, seed: u64) -> Array {
    whole_numbers(&format!("f32[{rows},{columns}]").parse().unwrap(), seed)
}

/// The operands of a layer, and its result.
fn example([m, k, n]: [usize; 3], is_transposed: bool) -> ([Array; 2], Vec<f32>) {
    let (x, w) = (matrix(m, k, 1), if is_transposed { matrix(n, k, 2) } else { matrix(k, n, 2) });
    let (xs, ws) = (x.as_slice::<f32>().unwrap(), w.as_slice::<f32>().unwrap());
    let term = |i: usize, j: usize, at: usize| xs[i * k + at] * ws[if is_transposed { j * k + at } else { at * n + j }];
    let y = iproduct!(0..m, 0..n).map(|(i, j)| (0..k).map(|at| term(i, j, at)).sum::<f32>().max(0.0)).collect();
    ([x, w], y)
}

fn result(kernel: &Kernel, inputs: &[Array]) -> Vec<f32> {
    kernel.run_guarded(inputs, TIME_LIMIT).unwrap()[0].as_slice::<f32>().unwrap().to_vec()
}

/// The sizes lie around the limits of the variants, a vector, a register tile and a block.
#[test]
fn one_matmul_serves_every_size() {
    let small = iproduct!([0, 1, 3, 13, 35], [0, 1, 9], [0, 1, 5, 8, 17, 67]).map(|(m, k, n)| [m, k, n]);
    let sizes =
        small.chain([[2, 1100, 75], [13, 1100, 19], [37, 2100, 19], [70, 1030, 3], [530, 7, 150]]).collect_vec();
    for (flags, index) in [("x86 threads=3", "(k, j)"), ("x86:x86-64", "(j, k)")] {
        let kernel = load(&layer(["?x?"; 3], index), &options(flags)).unwrap();
        for &size in &sizes {
            let (inputs, expected) = example(size, index == "(j, k)");
            assert!(result(&kernel, &inputs) == expected, "{flags} at {size:?}");
        }
    }
}

#[test]
fn packed_weights_serve_any_number_of_rows() {
    for (flags, w, index) in [("x86", "70x83", "(k, j)"), ("x86", "83x70", "(j, k)"), ("x86:x86-64", "70x83", "(k, j)")]
    {
        let mut options = options(flags);
        options.weights = vec!["1".into()];
        let kernel = load(&layer(["?x70", w, "?x83"], index), &options).unwrap();
        assert!(kernel.description().bound_bytes > 70 * 83 * 4, "the last panel is padded");
        for rows in [1, 7, 50] {
            let ([x, w], expected) = example([rows, 70, 83], index == "(j, k)");
            assert!(result(&kernel.bind(&[w]).unwrap(), &[x]) == expected, "{flags} with {rows} rows");
        }
    }
}

/// Added one by one, a million tenths are off by one percent.
#[test]
fn a_long_sum_of_open_length_is_accurate() {
    for (reduced, dims) in [(0, [1_000_003, 9]), (1, [3, 1_000_003])] {
        let source = format!(
            "func.func @main(%x: tensor<?x?xf32>) -> tensor<?xf32> {{
              %kept = arith.constant {} : index
              %zero = arith.constant 0.0 : f32
              %n = tensor.dim %x, %kept : tensor<?x?xf32>
              %empty = tensor.empty(%n) : tensor<?xf32>
              %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
              %sums = linalg.reduce {{arith.addf}} ins(%x : tensor<?x?xf32>) outs(%zeros : tensor<?xf32>) dimensions = [{reduced}]
              return %sums : tensor<?xf32>
            }}",
            1 - reduced
        );
        let tenths = Array::from_slice(&dims, &vec![0.1f32; dims[0] * dims[1]]).unwrap();
        for sum in result(&load(&source, &options("x86")).unwrap(), &[tenths]) {
            assert!((sum / 100_000.3 - 1.0).abs() < 3e-5, "{sum} along dimension {reduced}");
        }
    }
}
