//! An index that is data never leaves its array, and a failed assert is a status.

use ropt::{Array, Compiler, RunError};

use crate::support::{TARGETS, load, options};

/// `body` computes `%y : f32` from `%table`, which holds 0 to 9, and from the index `%at`.
fn program(body: &str) -> String {
    format!(
        "func.func @main(%table: tensor<10xf32>, %wide: i64) -> f32 {{
           %at = arith.index_cast %wide : i64 to index
           %buffer = bufferization.to_buffer %table read_only : tensor<10xf32> to memref<10xf32>
           %c0 = arith.constant 0 : index
           %c1 = arith.constant 1 : index
           %c2 = arith.constant 2 : index
           %zero = arith.constant 0.0 : f32
           {body}
           return %y : f32
         }}"
    )
}

/// Checks that the program gives `value` at the index `last`, and fails at each of `outside`.
fn check(source: &str, (last, value): (i64, f32), outside: &[i64]) {
    let table: Vec<f32> = (0..10u8).map(f32::from).collect();
    for target in TARGETS.into_iter().chain(["x86 reference"]) {
        let kernel = load(source, &options(target)).unwrap_or_else(|error| panic!("{target}: {error}\n{source}"));
        let call =
            |at: i64| kernel.run(&[Array::from_slice(&[10], &table).unwrap(), Array::from_slice(&[], &[at]).unwrap()]);
        for &at in outside {
            assert!(matches!(call(at), Err(RunError::FailedCheck)), "{target} at {at}: {:?}\n{source}", call(at));
        }
        assert_eq!(call(last).unwrap()[0].as_slice(), Some(&[value][..]), "{target}\n{source}");
    }
}

fn check_up_to(body: &str, last: i64, value: f32) {
    check(&program(body), (last, value), &[last + 1, -1, 1 << 32, i64::MAX, i64::MIN]);
}

#[test]
fn single_elements() {
    check_up_to("%y = tensor.extract %table[%at] : tensor<10xf32>", 9, 9.0);
    check_up_to("%y = memref.load %buffer[%at] : memref<10xf32>", 9, 9.0);
    check_up_to(
        "%changed = tensor.insert %zero into %table[%at] : tensor<10xf32>
         %y = tensor.extract %changed[%c2] : tensor<10xf32>",
        9,
        2.0,
    );
    check(&program("%y = affine.load %buffer[symbol(%at) + 3] : memref<10xf32>"), (6, 9.0), &[7, -4]);
}

#[test]
fn slices_and_vectors() {
    check_up_to(
        "%part = tensor.extract_slice %table[%at] [3] [2] : tensor<10xf32> to tensor<3xf32>
         %y = tensor.extract %part[%c2] : tensor<3xf32>",
        5,
        9.0,
    );
    let strided = "%part = tensor.extract_slice %table[0] [3] [%at] : tensor<10xf32> to tensor<3xf32>
                   %y = tensor.extract %part[%c2] : tensor<3xf32>";
    check_up_to(strided, 4, 8.0);
    let last_lane = "%lane = vector.extract %v[3] : f32 from vector<4xf32>";
    // In a loop, since a GPU hands only scalars to the host.
    let load = "%v = vector.load %buffer[%at] : memref<10xf32>, vector<4xf32>";
    let twice = "%y = scf.for %i = %c0 to %c2 step %c1 iter_args(%old = %zero) -> f32";
    check_up_to(&format!("{twice} {{\n{load}\n{last_lane}\nscf.yield %lane : f32\n}}"), 6, 9.0);
}

/// The loop runs as a kernel on a GPU, so the failure has to come back to the host.
#[test]
fn a_loop_whose_end_is_data_stops_at_the_first_bad_index() {
    let sum = "%y = scf.for %i = %c0 to %at step %c1 iter_args(%sum = %zero) -> f32 {
                 %x = tensor.extract %table[%i] : tensor<10xf32>
                 %next = arith.addf %sum, %x : f32
                 scf.yield %next : f32
               }";
    check(&program(sum), (10, 45.0), &[11, i64::MAX]);
}

const LOOKUP: &str = "%empty = tensor.empty() : tensor<2xf32>
  %pair = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = [\"parallel\"]} outs(%empty : tensor<2xf32>) {
  ^bb0(%old: f32):
    %i = linalg.index 0 : index
    %sum = arith.addi %at, %i : index
    CHECK
    %x = tensor.extract %table[%sum] : tensor<10xf32>
    %again = arith.fptosi %x : f32 to i64
    %chained = arith.index_cast %again : i64 to index
    %z = tensor.extract %table[%chained] : tensor<10xf32>
    linalg.yield %z : f32
  } -> tensor<2xf32>
  %y = tensor.extract %pair[%c1] : tensor<2xf32>";

#[test]
fn lookups_and_asserts_in_a_linalg_op() {
    check_up_to(&LOOKUP.replace("CHECK", ""), 8, 9.0);
    let assert = "%is_fine = arith.cmpi ne, %sum, %c2 : index\ncf.assert %is_fine, \"two is forbidden\"";
    check(&program(&LOOKUP.replace("CHECK", assert)), (0, 1.0), &[1, 2, 9]);
}

#[test]
fn an_embedding_lookup_stays_tuned_and_its_failure_names_the_checks() {
    let source = "func.func @main(%table: tensor<11x6xf32>, %ids: tensor<5xi64>) -> tensor<5x6xf32> {
      %rows = arith.constant 11 : index
      %empty = tensor.empty() : tensor<5x6xf32>
      %found = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = [\"parallel\", \"parallel\"]} ins(%ids : tensor<5xi64>) outs(%empty : tensor<5x6xf32>) {
      ^bb0(%id: i64, %old: f32):
        %row = arith.index_cast %id : i64 to index
        %column = linalg.index 1 : index
        %fits = arith.cmpi slt, %row, %rows : index
        cf.assert %fits, \"row out of range\"
        %x = tensor.extract %table[%row, %column] : tensor<11x6xf32>
        linalg.yield %x : f32
      } -> tensor<5x6xf32>
      return %found : tensor<5x6xf32>
    }";
    let compiler = Compiler::new().unwrap();
    let mut compiled = compiler.compile(compiler.parse("test", source).unwrap(), &options("x86")).unwrap();
    assert_eq!(compiler.context().take_diagnostics(), []);
    let error = compiled.load().unwrap().run(&compiled.signature().random_inputs(0).unwrap()).unwrap_err();
    let message = compiled.diagnose(error).to_string();
    assert!(message.starts_with("test:10:9: error: one of 2 checks failed"), "{message}");
    assert!(message.contains("test:11:14: an index must lie within tensor<11x6xf32>"), "{message}");
}

#[test]
fn an_assert_in_a_function_that_is_not_inlined_ends_the_call() {
    let source = "func.func private @count_down(%n: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %two = arith.constant 2 : i32
      %is_natural = arith.cmpi sge, %n, %zero : i32
      cf.assert %is_natural, \"the number was odd\"
      %is_done = arith.cmpi eq, %n, %zero : i32
      %steps = scf.if %is_done -> i32 {
        scf.yield %zero : i32
      } else {
        %less = arith.subi %n, %two : i32
        %before = func.call @count_down(%less) : (i32) -> i32
        %after = arith.addi %before, %two : i32
        scf.yield %after : i32
      }
      return %steps : i32
    }
    func.func @main(%n: i32) -> i32 {
      %steps = func.call @count_down(%n) : (i32) -> i32
      return %steps : i32
    }";
    let kernel = load(source, &options("x86")).unwrap();
    let call = |n: i32| kernel.run(&[Array::from_slice(&[], &[n]).unwrap()]);
    assert!(matches!(call(7), Err(RunError::FailedCheck)));
    assert_eq!(call(8).unwrap()[0].as_slice(), Some(&[8][..]));
}

fn asserts(source: &str) -> ropt::Result<usize> {
    let compiler = Compiler::new()?;
    let mut module = compiler.parse("test", source)?;
    compiler.pipeline("ropt-prepare,ropt-prepare")?.run(&mut module)?;
    module.edit(|root| Ok(root.find("cf.assert").len()))
}

#[test]
fn only_what_may_be_out_of_range_is_checked_and_only_once() {
    let clamped = "%least = arith.minui %at, %c2 : index\n%y = tensor.extract %table[%least] : tensor<10xf32>";
    let open = program("%y = tensor.extract %table[%at] : tensor<10xf32>");
    assert_eq!(asserts(&program(clamped)), Ok(0));
    assert_eq!(asserts(&open), Ok(1));
    assert_eq!(asserts(&format!("module attributes {{ropt.indices_in_range}} {{ {open} }}")), Ok(0));
}

#[test]
fn an_access_that_cannot_be_checked_is_refused() {
    let view = "%moved = memref.reinterpret_cast %buffer to offset: [%at], sizes: [1], strides: [1]
                  : memref<10xf32> to memref<1xf32, strided<[1], offset: ?>>
                %y = memref.load %moved[%c0] : memref<1xf32, strided<[1], offset: ?>>";
    let error = asserts(&program(view)).unwrap_err().to_string();
    assert!(error.starts_with("test:8:") && error.contains("is data, and cannot be checked"), "{error}");
}
