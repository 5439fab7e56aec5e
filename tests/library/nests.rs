//! Loop nests on buffers: the cases that other compilers get wrong, and what the fuzzer does not make.

use ropt::{Array, Compiler};

use crate::support::{
    TARGETS, TIME_LIMIT, assert_contains, first_difference, load, options, run, transform, whole_numbers,
};

fn integers(shape: &str, values: impl IntoIterator<Item = i32>) -> Array {
    let mut array = Array::zeros(&shape.parse().unwrap()).unwrap();
    let elements = array.bytes_mut().chunks_mut(4).zip(values);
    elements.for_each(|(bytes, value)| bytes.copy_from_slice(&value.to_le_bytes()));
    array
}

/// Runs a program whose last argument is its one output.
#[track_caller]
fn assert_gives(source: &str, inputs: &[Array], expected: &[i32]) {
    for flags in TARGETS {
        let got: Vec<i32> = run(source, flags, inputs)[0].values().map(|value| value as i32).collect();
        assert_eq!(got, expected, "on {flags}");
    }
}

fn remarks(source: &str, flags: &str) -> String {
    let compiler = Compiler::new().unwrap();
    compiler.compile(compiler.parse("t.mlir", source).unwrap(), &options(flags)).unwrap();
    compiler.context().take_diagnostics().iter().map(|remark| format!("{remark}\n")).collect()
}

#[test]
fn no_vector_passes_the_end_of_a_loop() {
    let source = "func.func @main(%a: memref<67x67xi32>) {
      %one = arith.constant 1 : i32
      affine.for %i = 0 to 67 { affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
        %x = affine.load %a[%i, %j] : memref<67x67xi32>
        %y = arith.addi %x, %one : i32
        affine.store %y, %a[%i, %j] : memref<67x67xi32>
      } }
      return
    }";
    let expected: Vec<i32> = (0..67 * 67).map(|at| at + i32::from(at % 67 < at / 67)).collect();
    assert_gives(source, &[integers("s32[67,67]", 0..)], &expected);
    ["x86", "hvx"].iter().for_each(|flags| assert_contains(&remarks(source, flags), "vectorised"));
}

#[test]
fn a_loop_of_step_three_may_start_below_zero() {
    let source = "func.func @main(%a: memref<100xi32>) {
      affine.for %i = -7 to 90 step 3 {
        %x = affine.load %a[%i + 7] : memref<100xi32>
        %counter = arith.index_cast %i : index to i32
        %y = arith.muli %x, %counter : i32
        affine.store %y, %a[%i + 7] : memref<100xi32>
      }
      return
    }";
    let expected: Vec<i32> = (0..100).map(|at| if at % 3 == 0 && at < 97 { at * (at - 7) } else { at }).collect();
    assert_gives(source, &[integers("s32[100]", 0..)], &expected);
}

#[test]
fn a_skewed_dependence_behind_a_non_affine_index_keeps_its_order() {
    let source = "func.func @main(%shift: memref<40xi32>, %a: memref<40x41xi32>) {
      affine.for %i = 1 to 40 { affine.for %j = 0 to 40 {
        %by = affine.load %shift[%j] : memref<40xi32>
        %offset = arith.index_cast %by : i32 to index
        %column = arith.addi %j, %offset : index
        %row = affine.apply affine_map<(i) -> (i - 1)>(%i)
        %above = memref.load %a[%row, %column] : memref<40x41xi32>
        %own = affine.load %a[%i, %j] : memref<40x41xi32>
        %sum = arith.addi %above, %own : i32
        affine.store %sum, %a[%i, %j] : memref<40x41xi32>
      } }
      return
    }";
    let mut expected: Vec<i32> = (0..40 * 41).collect();
    (1..40).for_each(|i| (0..40).for_each(|j| expected[i * 41 + j] += expected[(i - 1) * 41 + j + 1]));
    assert_gives(source, &[integers("s32[40]", [1; 40]), integers("s32[40,41]", 0..)], &expected);
    assert_contains(&remarks(source, "x86"), "left as it is written: an index is data");
}

const PREFIX_SUMS: &str = "func.func @main(%size: i32, %a: memref<64x64xi32>) {
  %n = arith.index_cast %size : i32 to index
  affine.for %j = 0 to %n { affine.for %i = 1 to %n {
    %above = affine.load %a[%i - 1, %j] : memref<64x64xi32>
    %own = affine.load %a[%i, %j] : memref<64x64xi32>
    %sum = arith.addi %above, %own : i32
    affine.store %sum, %a[%i, %j] : memref<64x64xi32>
  } }
  return
}";

#[test]
fn sizes_may_come_at_run_time_and_are_checked() {
    let ones = || integers("s32[64,64]", [1; 64 * 64]);
    for size in [-3, 0, 1, 37, 64] {
        let expected: Vec<i32> =
            (0..64 * 64).map(|at| if (at / 64).max(at % 64) < size { at / 64 + 1 } else { 1 }).collect();
        assert_gives(PREFIX_SUMS, &[integers("s32[]", [size]), ones()], &expected);
    }
    assert_contains(&remarks(PREFIX_SUMS, "x86"), "vectorised");
    let error = load(PREFIX_SUMS, &options("x86")).unwrap().run_guarded(&[integers("s32[]", [65]), ones()], TIME_LIMIT);
    assert_contains(&error.err().unwrap().to_string(), "index");
}

/// The difference of these two bounds wraps to a positive number.
#[test]
fn the_test_of_the_sizes_does_not_overflow() {
    let source = "func.func @main(%low: i64, %high: i64, %a: memref<4xi32>) {
      %one = arith.constant 1 : i32
      %is_below = arith.cmpi slt, %low, %high : i64
      scf.if %is_below {
        affine.for %i = 0 to 4 { affine.store %one, %a[%i] : memref<4xi32> }
      }
      return
    }";
    let wide = |high_half: i32| integers("s64[]", [0, high_half]);
    assert_gives(source, &[wide(0x5000_0000), wide(-0x5000_0000), integers("s32[4]", [7; 4])], &[7; 4]);
    assert_gives(source, &[wide(-0x5000_0000), wide(0x5000_0000), integers("s32[4]", [7; 4])], &[1; 4]);
}

#[test]
fn an_access_that_is_sure_to_leave_its_array_is_an_error() {
    let source = "func.func @main(%a: memref<8x8xf32>, %x: f32) {
      affine.for %i = 0 to 8 { affine.for %j = 0 to affine_map<(i) -> (i + 2)>(%i) {
        affine.store %x, %a[%i, %j] : memref<8x8xf32>
      } }
      return
    }";
    let error = load(source, &options("x86")).err().unwrap().to_string();
    assert_eq!(error, "test:3:9: error: argument 0 has 64 elements, but is accessed at element 64");
}

#[test]
fn parallel_loops_are_nests_too() {
    let source = "func.func @main(%a: memref<30x40xi32>) {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %c40 = arith.constant 40 : index
      affine.parallel (%i, %k) = (1, 0) to (30, 1) step (2, 1) {
        scf.parallel (%j) = (%c0) to (%c40) step (%c2) {
          %x = memref.load %a[%i, %j] : memref<30x40xi32>
          %y = arith.addi %x, %x : i32
          memref.store %y, %a[%i, %j] : memref<30x40xi32>
        }
      }
      return
    }";
    let expected: Vec<i32> = (0..1200).map(|at| if at / 40 % 2 == 1 && at % 2 == 0 { 2 * at } else { at }).collect();
    assert_gives(source, &[integers("s32[30,40]", 0..)], &expected);
    assert!(!remarks(source, "x86").contains("left as it is"));
}

#[test]
fn a_remark_names_the_dependence_that_is_in_the_way() {
    let source = "func.func @main(%a: memref<4000xf32>) {
      affine.for %i = 1 to 4000 {
        %x = affine.load %a[%i - 1] : memref<4000xf32>
        %y = arith.mulf %x, %x : f32
        affine.store %y, %a[%i] : memref<4000xf32>
      }
      return
    }";
    assert_contains(
        &remarks(source, "x86"),
        "the flow dependence on argument 0 keeps an inner loop from running on vectors",
    );
}

#[test]
fn strict_math_keeps_the_order_of_a_running_difference() {
    let source = "func.func @main(%x: memref<200x200xf32>, %y: memref<200xf32>) {
      affine.for %i = 0 to 200 { affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
        %old = affine.load %y[%i] : memref<200xf32>
        %term = affine.load %x[%i, %j] : memref<200x200xf32>
        %new = arith.subf %old, %term : f32
        affine.store %new, %y[%i] : memref<200xf32>
      } }
      return
    }";
    let inputs = ["f32[200,200]", "f32[200]"].map(|shape| Array::random(&shape.parse().unwrap(), 1).unwrap());
    let [got, expected] = ["x86 strict-math", "x86 reference"].map(|flags| run(source, flags, &inputs));
    assert_eq!(first_difference(&got[0], &expected[0], true), None);
}

#[test]
fn impossible_marks_are_refused_with_a_remark() {
    let source = "func.func @main(%a: memref<8xf32>, %x: f32) {
      affine.for %i = 0 to 8 { affine.store %x, %a[%i] : memref<8xf32> } {ropt.independent, ropt.lanes = -4}
      return
    }";
    let compiler = Compiler::new().unwrap();
    assert_contains(&transform(&compiler, source, "ropt-vectorize-loops").unwrap(), "affine.for");
    assert_contains(
        &compiler.context().take_diagnostics()[0].to_string(),
        "'ropt.lanes' must be a number from 1 to 256",
    );
}

/// A loop of 11 steps on `u` and `v`, each an `s32[40,50]`. The step defines `next_u` and `next_v`.
fn time_steps(step: &str) -> String {
    let state = "(s32[], s32[40,50], s32[40,50], s32[40,50])";
    let parts = "t = s32[] get-tuple-element(state), index=0
        u = s32[40,50] get-tuple-element(state), index=1
        v = s32[40,50] get-tuple-element(state), index=2
        c = s32[40,50] get-tuple-element(state), index=3";
    format!(
        "HloModule steps
        more {{
          state = {state} parameter(0)
          t = s32[] get-tuple-element(state), index=0
          end = s32[] constant(11)
          ROOT below = pred[] compare(t, end), direction=LT
        }}
        step {{
          state = {state} parameter(0)
          {parts}
          zero = s32[] constant(0)
          one = s32[] constant(1)
          above = s32[38,48] slice(u), slice={{[0:38], [1:49]}}
          right = s32[38,48] slice(u), slice={{[1:39], [2:50]}}
          inner = s32[38,48] subtract(above, right)
          {step}
          next_t = s32[] add(t, one)
          ROOT next = {state} tuple(next_t, next_u, next_v, c)
        }}
        ENTRY main {{
          u = s32[40,50] parameter(0)
          v = s32[40,50] parameter(1)
          c = s32[40,50] parameter(2)
          zero = s32[] constant(0)
          first = {state} tuple(zero, u, v, c)
          last = {state} while(first), condition=more, body=step
          last_u = s32[40,50] get-tuple-element(last), index=1
          last_v = s32[40,50] get-tuple-element(last), index=2
          ROOT both = (s32[40,50], s32[40,50]) tuple(last_u, last_v)
        }}"
    )
}

#[test]
fn stencils_on_tensors_are_tiled_in_time() {
    let steps = [
        // The border stays, and the old state lives on in the other.
        "next_u = s32[40,50] dynamic-update-slice(u, inner, one, one)
         next_v = s32[40,50] copy(u)",
        // The border comes from the other state.
        "next_u = s32[40,50] dynamic-update-slice(v, inner, one, one)
         next_v = s32[40,50] add(u, c)",
        // The second state reads the first one's new value, padded, and the step's number.
        "next_u = s32[40,50] dynamic-update-slice(u, inner, one, zero)
         padded = s32[42,51] pad(next_u, one), padding=1_1x1_0
         corner = s32[40,50] slice(padded), slice={[2:42], [0:50]}
         time = s32[40,50] broadcast(t), dimensions={}
         product = s32[40,50] multiply(corner, time)
         next_v = s32[40,50] add(product, v)",
    ];
    for step in steps {
        let (source, compiler) = (time_steps(step), Compiler::new().unwrap());
        let mut module = compiler.parse("steps.hlo", &source).unwrap();
        let passes = "ropt-x86-target,ropt-prepare,ropt-simplify,ropt-lower-stencil-loops{min-bytes=0},ropt-schedule-loops{tile-size=4}";
        compiler.pipeline(passes).unwrap().run(&mut module).unwrap();
        let remarks: String = compiler.context().take_diagnostics().iter().map(ToString::to_string).collect();
        assert_contains(&remarks, "in time and space");
        let inputs = [0, 1, 2].map(|seed| whole_numbers(&"s32[40,50]".parse().unwrap(), seed));
        let got = compiler
            .compile(module, &options("x86 threads=3"))
            .unwrap()
            .load()
            .unwrap()
            .run_guarded(&inputs, TIME_LIMIT);
        for (got, expected) in got.unwrap().iter().zip(run(&source, "x86 reference", &inputs)) {
            assert_eq!(first_difference(got, &expected, true), None, "for {step}");
        }
    }
}
