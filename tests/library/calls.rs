//! Calls with open sizes, bound weights and state in place.

use ropt::{Array, Compiler, Kernel, Options};

use crate::support::{TIME_LIMIT, assert_contains, first_difference, load, options, transform, whole_numbers};

const TARGETS: [&str; 4] = ["x86", "x86 reference", "hvx", "nvptx simulate"];

/// Adds `w * w` to `x` three times, in a loop that carries a buffer of open size. The result goes into `log` at row 0,
/// and before `y`.
const OPEN: &str = r#"
!x = tensor<?x4xf32, "n">
!y = tensor<?x4xf32, "m + n">
!both = tensor<?x4xf32, "m + 2 * n">
#same = affine_map<(i, j) -> (i, j)>
func.func @main(%x: !x {ropt.name = "x"}, %w: tensor<4xf32> {ropt.weight}, %y: !y {ropt.name = "y"},
                %log: !y {ropt.aliases = 1}) -> (!both, !y) {
  %n = ropt.size "n" : index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %sum = scf.for %i = %c0 to %c3 step %c1 iter_args(%old = %x) -> !x {
    %row = tensor.empty() : tensor<4xf32>
    %square = linalg.mul ins(%w, %w : tensor<4xf32>, tensor<4xf32>) outs(%row : tensor<4xf32>) -> tensor<4xf32>
    %empty = tensor.empty(%n) : !x
    %new = linalg.generic {indexing_maps = [#same, affine_map<(i, j) -> (j)>, #same], iterator_types = ["parallel", "parallel"]}
        ins(%old, %square : !x, tensor<4xf32>) outs(%empty : !x) {
    ^bb0(%a: f32, %b: f32, %unused: f32):
      %c = arith.addf %a, %b : f32
      linalg.yield %c : f32
    } -> !x
    scf.yield %new : !x
  }
  %both = tensor.concat dim(0) %sum, %y : (!x, !y) -> !both
  %logged = tensor.insert_slice %sum into %log[0, 0] [%n, 4] [1, 1] : !x into !y
  return %both, %logged : !both, !y
}"#;

fn numbers(array: &Array) -> &[f32] {
    array.as_slice().unwrap()
}

fn inputs_at(kernel: &Kernel, sizes: &[(&str, usize)]) -> Vec<Array> {
    let signature = kernel.description().signature_at(sizes).unwrap();
    signature.inputs.iter().zip(0..).map(|(shape, seed)| whole_numbers(shape, seed)).collect()
}

#[test]
fn one_compile_serves_all_sizes_with_weights_and_state() {
    for target in TARGETS {
        let kernel = load(OPEN, &options(target)).unwrap();
        assert_eq!(
            kernel.description().to_string(),
            "(f32[n,4], f32[4], f32[m + n,4], f32[m + n,4]) -> (f32[m + 2 * n,4], f32[m + n,4])"
        );
        for (n, m) in [(0, 0), (1, 0), (0, 1), (37, 5), (2, 300)] {
            let inputs = inputs_at(&kernel, &[("n", n), ("m", m)]);
            let [x, w, y, log] = &inputs[..] else { unreachable!() };
            let sum: Vec<f32> =
                numbers(x).iter().zip(numbers(w).iter().cycle()).map(|(x, w)| x + 3.0 * w * w).collect();
            let expected = [[&sum, numbers(y)].concat(), [&sum, &numbers(log)[sum.len()..]].concat()];

            let outputs = kernel.run_guarded(&inputs, TIME_LIMIT).unwrap();
            assert_eq!([numbers(&outputs[0]), numbers(&outputs[1])], expected, "{target} at {n}, {m}");
            let (bound, mut state) = (kernel.bind(std::slice::from_ref(w)).unwrap(), [log.clone()]);
            let outputs = bound.run_in_place(&[x.clone(), y.clone()], &mut state).unwrap();
            assert_eq!([numbers(&outputs[0]), numbers(&state[0])], expected, "{target} at {n}, {m}, in place");
        }
    }
}

#[test]
fn a_call_on_bytes_takes_its_sizes_from_the_given_shapes() {
    let kernel = load(OPEN, &options("x86")).unwrap();
    let inputs = inputs_at(&kernel, &[("n", 37), ("m", 5)]);
    let expected = kernel.run(&inputs).unwrap();
    let shapes: Vec<_> = inputs.iter().map(|input| input.shape().clone()).collect();
    let bytes: Vec<_> = inputs.iter().map(Array::bytes).collect();
    let [mut both, mut log] = [0, 1].map(|output| Array::zeros(expected[output].shape()).unwrap());

    kernel.run_on_sized_bytes(&shapes, &bytes, &mut [both.bytes_mut(), log.bytes_mut()]).unwrap();
    assert_eq!([numbers(&both), numbers(&log)], [numbers(&expected[0]), numbers(&expected[1])]);
    assert!(kernel.run_on_sized_bytes(&shapes, &bytes, &mut [&mut both.bytes_mut()[16..], log.bytes_mut()]).is_err());
}

#[test]
fn bad_shapes_name_their_argument() {
    let kernel = load(OPEN, &options("x86 reference")).unwrap();
    let refusal = |rows: [usize; 3], columns: usize| {
        let zeros = |dims: &[usize]| Array::from_slice(dims, &vec![0f32; dims.iter().product()]).unwrap();
        let inputs = [zeros(&[rows[0], 4]), zeros(&[4]), zeros(&[rows[1], columns]), zeros(&[rows[2], 4])];
        kernel.run(&inputs).unwrap_err().to_string()
    };
    assert_contains(&refusal([3, 2, 2], 4), "dimension 0 of argument 2 (y) must be m + n, where m is from 0 to");
    assert_contains(&refusal([3, 4, 5], 4), "dimension 0 of argument 3 must be m + n");
    assert_eq!(refusal([3, 4, 4], 5), "input 2 (y) must be f32[m + n,4], but is f32[4,5]");
    assert_contains(&kernel.run_on_bytes(&[], &mut []).unwrap_err().to_string(), "needs the shapes");
}

#[test]
fn threads_share_weights_that_outlive_their_arrays_and_their_kernel() {
    let kernel = load(OPEN, &options("x86")).unwrap();
    let calls = [1, 700, 9000].map(|n| inputs_at(&kernel, &[("n", n), ("m", 2)]));
    let expected = calls.each_ref().map(|inputs| kernel.run(inputs).unwrap());
    let bound = kernel.bind(&[calls[0][1].clone()]).unwrap();
    drop(kernel);
    std::thread::scope(|scope| {
        for (mut inputs, expected) in calls.into_iter().zip(expected) {
            inputs.remove(1);
            let bound = &bound;
            scope.spawn(move || {
                (0..50).for_each(|_| assert_eq!(bound.run(&inputs).unwrap()[0].bytes(), expected[0].bytes()))
            });
        }
    });
}

/// The first two results are the new values of `a` and `b`.
fn with_state(instructions: &str, results: &str) -> String {
    format!(
        "HloModule m, input_output_alias={{ {{0}}: (0, {{}}, may-alias), {{1}}: (1, {{}}, may-alias) }}
        ENTRY main {{
          a = s32[8,8] parameter(0)
          b = s32[8,8] parameter(1)
          row = s32[1,8] parameter(2)
          zero = s32[] constant(0)
          three = s32[] constant(3)
          appended = s32[8,8] dynamic-update-slice(a, row, three, zero)
          {instructions}
          ROOT results = (s32[8,8], s32[8,8], s32[8,8]) tuple({results})
        }}"
    )
}

#[test]
fn state_is_right_however_it_is_computed() {
    let updates = (0..40).map(|n| {
        format!(
            "at{n} = s32[] constant({})\nu{} = s32[8,8] dynamic-update-slice(u{n}, row, at{n}, zero)\n",
            n % 5,
            n + 1
        )
    });
    let chain = format!("u0 = s32[8,8] copy(b)\n{}", updates.collect::<String>());
    let cases = [
        ("", "b, a, a"),
        ("", "appended, a, appended"),
        ("", "b, appended, b"),
        ("old = s32[8,8] multiply(appended, a)", "appended, b, old"),
        ("sum = s32[8,8] add(a, b)\nturned = s32[8,8] transpose(b), dimensions={1,0}", "sum, turned, sum"),
        (
            "top = s32[7,8] slice(b), slice={[0:7], [0:8]}\nmoved = s32[8,8] dynamic-update-slice(b, top, three, zero)",
            "a, moved, b",
        ),
        (&chain, "a, u40, u31"),
    ];
    for (number, (instructions, results)) in cases.into_iter().enumerate() {
        let source = with_state(instructions, results);
        let plain =
            load(&format!("HloModule m\n{}", source.split_once('\n').unwrap().1), &options("x86 reference")).unwrap();
        let inputs = plain.signature().random_inputs(1).unwrap();
        let expected = plain.run(&inputs).unwrap();
        for target in ["x86", TARGETS[1 + number % 3]] {
            let (kernel, mut state) = (load(&source, &options(target)).unwrap(), inputs[..2].to_vec());
            assert_eq!(kernel.description().state(), [(0, 0), (1, 1)]);
            let others = kernel.run_in_place(&inputs[2..], &mut state).unwrap();
            let outputs = [kernel.run_guarded(&inputs, TIME_LIMIT).unwrap(), state, others].concat();
            for (got, expected) in outputs.iter().zip(expected.iter().cycle()) {
                assert_eq!(first_difference(got, expected, true), None, "{results} on {target}");
            }
        }
    }
}

#[test]
fn appending_a_row_that_is_then_read_needs_no_copy_of_the_cache() {
    let read = "read = s32[8,8] dot(appended, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    let pipeline = "ropt-x86-target,ropt-prepare,ropt-optimize,ropt-generate-loops,ropt-bufferize-tensors";
    let ir = transform(&Compiler::new().unwrap(), &with_state(read, "appended, b, read"), pipeline).unwrap();
    let lines: Vec<&str> = ir.split_once("@ropt.main").unwrap().1.lines().collect();
    let copies: Vec<_> =
        lines.windows(2).filter(|pair| pair[1].contains("memref.copy") && pair[1].contains("8x8")).collect();
    assert!(!copies.is_empty() && copies.iter().all(|pair| pair[0].contains("scf.if")), "{ir}");
    assert!(!ir.contains("memref.alloc() {alignment = 64 : i64} : memref<8x8"), "{ir}");
}

/// HLO passes the weights from one iteration to the next.
const RECURRENT: &str = "HloModule m
more {
  state = (s32[], f32[2,8], f32[8,8], bf16[2,8]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(3)
  ROOT more = pred[] compare(count, limit), direction=LT
}
step {
  state = (s32[], f32[2,8], f32[8,8], bf16[2,8]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  x = f32[2,8] get-tuple-element(state), index=1
  w = f32[8,8] get-tuple-element(state), index=2
  bias = bf16[2,8] get-tuple-element(state), index=3
  one = s32[] constant(1)
  next = s32[] add(count, one)
  rounded = f32[8,8] ceil(w)
  product = f32[2,8] dot(x, rounded), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  wide = f32[2,8] convert(bias)
  y = f32[2,8] add(product, wide)
  ROOT new = (s32[], f32[2,8], f32[8,8], bf16[2,8]) tuple(next, y, w, bias)
}
ENTRY main {
  x = f32[2,8] parameter(0)
  w = f32[8,8] parameter(1)
  bias = bf16[2,8] parameter(2)
  zero = s32[] constant(0)
  first = (s32[], f32[2,8], f32[8,8], bf16[2,8]) tuple(zero, x, w, bias)
  last = (s32[], f32[2,8], f32[8,8], bf16[2,8]) while(first), condition=more, body=step
  ROOT y = f32[2,8] get-tuple-element(last), index=1
}";

#[test]
fn work_on_weights_leaves_the_call_and_its_loops() {
    let pipeline = "ropt-select-entry{weights=1..},ropt-prepare,ropt-simplify,ropt-bind-weights";
    let ir = transform(&Compiler::new().unwrap(), RECURRENT, pipeline).unwrap();
    let (once, call) = ir.split_once("@ropt.main").unwrap();
    assert!(once.contains("math.ceil") && !call.contains("math.ceil"), "{ir}");
    assert!(call.contains("arith.extf"), "a widening cast would only double the bytes to read:\n{ir}");

    let plain = load(RECURRENT, &options("x86 reference")).unwrap();
    let inputs = inputs_at(&plain, &[]);
    for target in TARGETS {
        let mut options = options(target);
        options.weights = vec!["1".into(), "2".into()];
        let outputs = load(RECURRENT, &options).unwrap().bind(&inputs[1..]).unwrap().run(&inputs[..1]).unwrap();
        assert_eq!(numbers(&outputs[0]), numbers(&plain.run(&inputs).unwrap()[0]), "{target}");
    }
}

#[test]
fn bad_roles_are_refused() {
    let refusal = |source: &str, weights: &str| {
        let mut options = Options::default();
        options.weights = weights.split_terminator(',').map(Into::into).collect();
        load(source, &options).err().unwrap().to_string()
    };
    assert_contains(
        &refusal(OPEN, "z*"),
        "'z*' names no argument as a weight; the program has argument 0 (x), argument 1",
    );
    assert_contains(&refusal(OPEN, "2..4"), "'2..4' names no argument");
    assert_contains(&refusal(OPEN, "x"), "argument 0 (x) is f32[n,4], but a weight must have a static shape");
    assert_contains(&refusal(&OPEN.replace("aliases = 1", "aliases = 2"), ""), "which does not exist");
    assert_contains(&refusal(&with_state("", "a, b, a"), "0"), "is updated in place, so it cannot be a weight");
}
