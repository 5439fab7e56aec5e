//! Size inference for MLIR with dynamic tensors: each program is compiled once, and run at several sizes.

use ropt::ir::Severity;
use ropt::{Array, Compiler, Kernel};

use crate::support::{TIME_LIMIT, assert_contains, load, options, transform};

const SAMPLES: &str = include_str!("../passes/prepare/open_sizes.mlir");

fn sample(name: &str) -> &'static str {
    SAMPLES.split("// -----").find(|piece| piece.contains(&format!("@{name}("))).unwrap()
}

fn counting(dims: &[usize]) -> Array {
    Array::from_slice(dims, &(1..=dims.iter().product()).map(|n: usize| n as f32).collect::<Vec<_>>()).unwrap()
}

/// The first result, or the error.
fn call(kernel: &Kernel, inputs: &[Array]) -> Result<Vec<f32>, String> {
    let results = kernel.run_guarded(inputs, TIME_LIMIT).map_err(|error| error.to_string())?;
    Ok(results[0].as_slice().unwrap().to_vec())
}

fn kernels(source: &str) -> impl Iterator<Item = Kernel> {
    ["x86", "x86 reference"].into_iter().map(move |flags| load(source, &options(flags)).unwrap())
}

#[test]
fn inference_changes_nothing_the_second_time() {
    let compiler = Compiler::new().unwrap();
    for piece in SAMPLES.split("// -----") {
        let once = transform(&compiler, piece, "ropt-specialize").unwrap();
        assert_eq!(transform(&compiler, &once, "ropt-specialize"), Ok(once));
    }
}

#[test]
fn a_requirement_is_checked_at_the_entry() {
    for kernel in kernels(sample("prefix")) {
        assert_eq!(call(&kernel, &[counting(&[5]), counting(&[3])]).unwrap(), [0., 0., 1., 2., 3., 0., 1., 2., 3.]);
        assert_eq!(call(&kernel, &[counting(&[0]), counting(&[0])]).unwrap(), [0.]);
        assert_contains(&call(&kernel, &[counting(&[2]), counting(&[3])]).unwrap_err(), "dimension 0 of argument 1");
    }
}

#[test]
fn assertions_become_a_range_and_a_divisor() {
    let kernel = load(sample("rows_of_four"), &options("x86")).unwrap();
    assert_eq!(kernel.run(&[counting(&[12])]).unwrap()[0].shape().dims, [3, 4]);
    assert!(call(&kernel, &[counting(&[4])]).is_err() && call(&kernel, &[counting(&[9])]).is_err());
}

#[test]
fn a_size_that_depends_on_data_stays_dynamic() {
    let source = "func.func @main(%x: tensor<?xf32>, %count: index) -> tensor<f32> {
      %zero = arith.constant dense<0.0> : tensor<f32>
      %part = tensor.extract_slice %x[0] [%count] [1] : tensor<?xf32> to tensor<?xf32>
      %sum = linalg.reduce { arith.addf } ins(%part : tensor<?xf32>) outs(%zero : tensor<f32>) dimensions = [0]
      return %sum : tensor<f32>
    }";
    let inputs = |count: i64| [counting(&[4]), Array::from_slice(&[], &[count]).unwrap()];
    for kernel in kernels(source) {
        assert_eq!(call(&kernel, &inputs(3)).unwrap(), [6.]);
        assert!(call(&kernel, &inputs(5)).is_err());
    }
    assert_contains(&load(sample("loop"), &options("x86")).err().unwrap().to_string(), "a buffer of changing size");
}

#[test]
fn a_branch_on_a_size_requires_nothing_of_the_sizes_that_avoid_it() {
    let source = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %is_long = arith.cmpi sgt, %n, %c2 : index
      %y = scf.if %is_long -> tensor<?xf32> {
        %rest = arith.subi %n, %c2 : index
        %tail = tensor.extract_slice %x[2] [%rest] [1] : tensor<?xf32> to tensor<?xf32>
        %negated = arith.negf %tail : tensor<?xf32>
        scf.yield %negated : tensor<?xf32>
      } else {
        scf.yield %x : tensor<?xf32>
      }
      return %y : tensor<?xf32>
    }";
    for kernel in kernels(source) {
        for (size, expected) in [(0, &[][..]), (1, &[1.]), (2, &[1., 2.]), (4, &[-3., -4.])] {
            assert_eq!(call(&kernel, &[counting(&[size])]).unwrap(), expected);
        }
    }
}

#[test]
fn a_reshape_may_be_between_products_of_different_sizes() {
    let source = "func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = tensor.dim %y, %c0 : tensor<?x?xf32>
      %columns = tensor.dim %y, %c1 : tensor<?x?xf32>
      %shape = tensor.from_elements %rows, %columns : tensor<2xindex>
      %z = tensor.reshape %x(%shape) : (tensor<?x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
      %sum = arith.addf %z, %y : tensor<?x?xf32>
      return %sum : tensor<?x?xf32>
    }";
    for kernel in kernels(source) {
        assert_eq!(call(&kernel, &[counting(&[2, 3]), counting(&[3, 2])]).unwrap(), [2., 4., 6., 8., 10., 12.]);
        assert_contains(&call(&kernel, &[counting(&[2, 3]), counting(&[2, 2])]).unwrap_err(), "is reshaped to");
    }
}

/// An embedding and its mean, as torch-mlir writes them.
const EXPORTED: &str = "func.func @main(%ids: tensor<?xi64>) -> tensor<?x1xf32> {
  %table = arith.constant dense_resource<table> : tensor<2x2xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %any = tensor.cast %table : tensor<2x2xf32> to tensor<?x?xf32>
  %n = tensor.dim %ids, %c0 : tensor<?xi64>
  %width = tensor.dim %any, %c1 : tensor<?x?xf32>
  %empty = tensor.empty(%n, %width) : tensor<?x?xf32>
  %rows = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
      iterator_types = [\"parallel\", \"parallel\"]} outs(%empty : tensor<?x?xf32>) {
  ^bb0(%unused: f32):
    %j = linalg.index 1 : index
    %row = linalg.index 0 : index
    %is_one = arith.cmpi eq, %n, %c1 : index
    %at = arith.select %is_one, %c0, %row : index
    %id = tensor.extract %ids[%at] : tensor<?xi64>
    %i = arith.index_cast %id : i64 to index
    %count = tensor.dim %any, %c0 : tensor<?x?xf32>
    %is_inside = arith.cmpi slt, %i, %count : index
    cf.assert %is_inside, \"index must be smaller than dim size\"
    %element = tensor.extract %any[%i, %j] : tensor<?x?xf32>
    linalg.yield %element : f32
  } -> tensor<?x?xf32>
  %column = tensor.empty(%n) : tensor<?x1xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%column : tensor<?x1xf32>) -> tensor<?x1xf32>
  %wide = arith.index_cast %width : index to i64
  %divisor = arith.sitofp %wide : i64 to f32
  %mean = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, 0)>],
      iterator_types = [\"parallel\", \"reduction\"]} ins(%rows : tensor<?x?xf32>) outs(%zeros : tensor<?x1xf32>) {
  ^bb0(%element: f32, %sum: f32):
    %share = arith.divf %element, %divisor : f32
    %next = arith.addf %share, %sum : f32
    linalg.yield %next : f32
  } -> tensor<?x1xf32>
  return %mean : tensor<?x1xf32>
}
{-# dialect_resources: { builtin: { table: \"0x040000000000803F000000400000404000008040\" } } #-}";

fn plain_loops(source: &str) -> Vec<String> {
    let compiler = Compiler::new().unwrap();
    compiler.compile(compiler.parse("test", source).unwrap(), &options("x86")).unwrap();
    let remarks = compiler.context().take_diagnostics().into_iter().filter(|it| it.severity == Severity::Remark);
    remarks.map(|remark| remark.message).filter(|message| message.contains("cannot be scheduled")).collect()
}

#[test]
fn exported_linalg_is_tuned_and_keeps_its_checks() {
    assert_eq!(plain_loops(EXPORTED), [""; 0]);
    let ids = |ids: &[i64]| [Array::from_slice(&[ids.len()], ids).unwrap()];
    for kernel in kernels(EXPORTED) {
        assert_eq!(call(&kernel, &ids(&[1, 0, 1])).unwrap(), [3.5, 1.5, 3.5]);
        assert!(call(&kernel, &ids(&[0, 2])).is_err() && call(&kernel, &ids(&[-1])).is_err());
    }
}

#[test]
fn an_op_that_is_not_scheduled_gets_a_reason() {
    let branch = "%share = scf.execute_region -> f32 { scf.yield %element : f32 }";
    let remarks = plain_loops(&EXPORTED.replace("%share = arith.divf %element, %divisor : f32", branch));
    assert_contains(&remarks.concat(), "as plain loops: its body has 'scf.execute_region'");
}

#[test]
fn the_sizes_option_narrows_fixes_and_relates_symbols() {
    let compiler = Compiler::new().unwrap();
    let specialized = |sizes: &str| {
        transform(&compiler, sample("matmul"), &format!("ropt-specialize{{sizes={sizes}}}"))
            .unwrap_or_else(|error| error)
    };
    for (sizes, expected) in [
        ("arg0_dim0=1..4096~128", "\"arg0_dim0[1..4096~128], arg0_dim1\""),
        ("w_dim0=512", "tensor<?x512xf32, \"arg0_dim0\">"),
        ("k=~16,arg0_dim1=8*k", "\"arg0_dim0, 8 * k[~16]\""),
        ("arg0_dim1=arg0_dim0+1", "\"arg0_dim0, arg0_dim0 + 1\""),
        ("arg0_dim1=~65536", "\"arg0_dim0[~64], arg0_dim1[~65536]\""),
        ("t=1..9", "there is no open size 't'; the program has arg0_dim0, arg0_dim1"),
        ("arg0_dim1=3,w_dim0=4..", "w_dim0=4.. does not fit the program, in which w_dim0 is 3"),
        ("arg0_dim0=a*b", "cannot be worked out from the shapes of the arguments"),
        ("arg0_dim0=9..1", "the range must not be empty"),
        ("arg0_dim0=..9999999999", "at most 2147483647"),
        ("arg0_dim0", "expected NAME=SPEC"),
    ] {
        assert_contains(&specialized(sizes), expected);
    }
}
