//! Every rewrite rule, executed on edge values. A case must make its rule fire and win, and keep the result.

use itertools::Itertools;
use ropt::{Array, Compiler, ElementType, Shape};

use crate::support::{TIME_LIMIT, first_difference, options};

/// Each case is the rule's name, its parameters, and instructions. `#3` is that constant in the first parameter's
/// shape, which is also an instruction's unless it gives its own.
const EXACT: &[(&str, &str, &str)] = &[
    ("drop-identity", "x:f32[N]", "a = add(x, #-0); b = multiply(a, #1); c = maximum(b, #-inf); d = negate(c)"),
    ("divide-by-power-of-two", "x:f32[N]", "a = divide(x, #0.125)"),
    ("square-for-power", "x:f32[N]", "a = power(x, #2)"),
    ("double-negation", "x:f32[N] y:f32[N]", "a = negate(x); b = negate(a); c = multiply(b, y)"),
    ("add-negation", "x:f32[N] y:f32[N]", "a = negate(y); b = add(x, a)"),
    ("absolute-of-sign-change", "x:f32[N]", "a = negate(x); b = abs(a)"),
    (
        "drop-right-identity",
        "x:s32[N] y:s32[N]",
        "a = subtract(x, #0); b = shift-left(a, #0); c = divide(b, #1); d = xor(c, y)",
    ),
    ("same-operands", "x:s32[N] y:s32[N]", "a = maximum(x, x); b = xor(y, y); c = subtract(b, a)"),
    ("gather-constants", "x:s32[N]", "a = add(x, #2147483647); b = add(a, #9)"),
    ("factor-integers", "x:s32[N] y:s32[N]", "a = multiply(x, y); b = multiply(#77, x); c = subtract(a, b)"),
    ("cancel-inverse", "x:s32[N] y:s32[N]", "a = add(y, x); b = subtract(a, y); c = not(b)"),
    ("shift-for-power-of-two", "x:u32[N]", "a = multiply(x, #2147483648); b = divide(x, #16); c = xor(a, b)"),
    ("mask-for-power-of-two", "x:u32[N]", "a = remainder(x, #64)"),
    (
        "drop-idle-clamp",
        "x:s32[N] y:u8[N]",
        "a = convert(y); b = clamp(#0, a, #255); c = minimum(b, #254); d = add(c, x)",
    ),
    (
        "drop-idle-mask",
        "x:u32[N]",
        "a = shift-right-logical(x, #24); b = and(a, #255); c = and(a, #127); d = add(b, c)",
    ),
    ("drop-idle-remainder", "x:u32[N]", "a = and(x, #7); b = remainder(a, #9); c = remainder(a, #7); d = add(b, c)"),
    (
        "drop-idle-absolute",
        "x:s32[N]",
        "a = maximum(x, #0); b = abs(a); c = maximum(x, #-1); d = abs(c); e = add(b, d)",
    ),
    (
        "divide-without-sign",
        "x:s32[N]",
        "a = maximum(x, #0); b = divide(a, #8); c = abs(x); d = divide(c, #8); e = add(b, d)",
    ),
    (
        "drop-idle-narrowing",
        "x:s32[N]",
        "a = clamp(#0, x, #255); b = u8[N] convert(a); c = convert(b); d = s8[N] convert(a); e = convert(d); f = multiply(c, e)",
    ),
    ("make-index-affine", "x:s32[N]", GATHER_EVERY_THIRD),
    ("read-for-lookup", "x:s32[N]", GATHER_EVERY_THIRD),
    ("cancel-casts", "x:f32[N]", "a = f64[N] convert(x); b = convert(a); c = negate(b)"),
    ("merge-extensions", "x:u8[N]", "a = s16[N] convert(x); b = s64[N] convert(a)"),
    ("test-widened-condition", "x:f32[N] y:f32[N]", "p = pred[N] compare(x, y), direction=LT; a = select(p, x, y)"),
    (
        "narrow-logic",
        "x:f32[N] y:f32[N]",
        "p = pred[N] compare(x, y), direction=LT; q = pred[N] not(p); a = select(q, x, y)",
    ),
    (
        "select-on-constant",
        "x:u32[N] y:u32[N]",
        "p = pred[N] compare(x, #0), direction=GE; a = select(p, x, y); b = not(a)",
    ),
    ("select-same", "x:f32[N] y:f32[N]", "p = pred[N] compare(x, y), direction=LT; a = select(p, x, x); b = negate(a)"),
    ("embed-constant", "x:f32[N]", "a = add(x, #0)"),
    (
        "fold-constant-tensor",
        "x:f32[4]",
        "c = constant({-0, 1e-45, 3e38, 3}); a = multiply(c, c); b = subtract(c, a); d = add(x, b)",
    ),
    (
        "drop-identity-view",
        "x:f32[N] v:f32[]",
        "a = reverse(x), dimensions={0}; b = reverse(a), dimensions={0}; c = f32[257] pad(b, v), padding=1_0; d = f32[257] pad(x, v), padding=1_0; e = f32[257] add(c, d)",
    ),
    (
        "fold-views",
        "x:f32[16,16]",
        "a = f32[8,32] reshape(x); b = f32[1,32] slice(a), slice={[3:4],[0:32]}; c = f32[32] reshape(b); d = f32[32] reverse(c), dimensions={0}",
    ),
    (
        "fold-linear-views",
        "x:f32[16,16] y:f32[32,8]",
        "a = transpose(x), dimensions={1,0}; t = f32[8,32] transpose(y), dimensions={1,0}; b = reshape(t); c = f32[16,16] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    ),
    ("hoist-view", "x:f32[N] y:f32[N]", "a = divide(x, y); b = f32[50] slice(a), slice={[3:253:5]}"),
    (
        "read-through-pad",
        "x:f32[N] v:f32[]",
        "a = f32[300] pad(x, v), padding=20_24; b = f32[20] slice(a), slice={[0:20]}; c = f32[20] slice(a), slice={[256:276]}; d = f32[20] subtract(b, c)",
    ),
    ("merge-pads", "x:f32[N] v:f32[]", "a = f32[259] pad(x, v), padding=1_2; b = f32[266] pad(a, v), padding=3_4"),
    (
        "transpose-through-reduction",
        "x:s32[16,9] y:s32[9,5]",
        "a = s32[16,5] dot(x, y), MATMUL; b = s32[5,16] transpose(a), dimensions={1,0}",
    ),
    (
        "slice-through-reduction",
        "x:f32[64,4] v:f32[]",
        "a = f32[64] reduce(x, v), dimensions={1}, to_apply=max; b = f32[20] slice(a), slice={[5:45:2]}",
    ),
    (
        "merge-reductions",
        "x:f32[32,4,2] v:f32[]",
        "n = f32[] constant(-inf); a = f32[32,4] reduce(x, n), dimensions={2}, to_apply=max; b = f32[32] reduce(a, v), dimensions={1}, to_apply=max",
    ),
    (
        "drop-idle-reduction",
        "x:s32[N] v:s32[]",
        "a = s32[256,7] broadcast(x), dimensions={0}; b = reduce(a, v), dimensions={1}, to_apply=sum",
    ),
    (
        "reorder-contractions",
        "x:s32[20,9] y:s32[9,30] z:s32[30,2]",
        "a = s32[20,30] dot(x, y), MATMUL; b = s32[20,2] dot(a, z), MATMUL",
    ),
    (
        "move-scale",
        "x:s32[40,3] y:s32[3,8] s:s32[8]",
        "a = s32[40,8] dot(x, y), MATMUL; t = s32[40,8] broadcast(s), dimensions={1}; b = s32[40,8] multiply(a, t)",
    ),
    (
        "move-sum-to-operand",
        "x:s32[20,9] y:s32[9,30] v:s32[]",
        "a = s32[20,30] dot(x, y), MATMUL; b = s32[20] reduce(a, v), dimensions={1}, to_apply=sum",
    ),
    (
        "distribute-contraction",
        "x:s32[2,40] w:s32[40,40] u:s32[40,3] v:s32[3,40]",
        "a = s32[40,40] dot(u, v), MATMUL; b = s32[40,40] subtract(w, a); c = dot(x, b), MATMUL",
    ),
    (
        "factor-contractions",
        "x:s32[16,16] y:s32[16,16] z:s32[16,16]",
        "a = dot(x, y), MATMUL; b = dot(x, z), MATMUL; c = subtract(a, b)",
    ),
];

const GATHER_EVERY_THIRD: &str = "i = s32[80,1] iota(), iota_dimension=0; j = s32[80,1] add(i, i); k = s32[80,1] add(j, i); \
    a = s32[80] gather(x, k), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}";

/// These run on the finite values that their permission is meant for, and are compared to within rounding.
const FAST_MATH: &[(&str, &str, &str)] = &[
    ("drop-added-zero", "x:f32[N]", "a = add(x, #0); b = negate(a)"),
    ("vanish", "x:f32[N] y:f32[N]", "a = multiply(x, #0); b = subtract(y, y); c = add(a, b); d = subtract(c, x)"),
    ("multiply-by-reciprocal", "x:f32[N]", "a = divide(x, #3)"),
    ("gather-float-constants", "x:f32[N]", "a = multiply(x, #0.1); b = multiply(a, #7)"),
    ("factor-floats", "x:f32[N] y:f32[N]", "a = multiply(x, y); b = multiply(#0.3, x); c = add(a, b)"),
    ("merge-exponentials", "x:f32[N] y:f32[N]", "a = exponential(x); b = exponential(y); c = divide(a, b)"),
    ("log-of-exponential", "x:f32[N]", "a = exponential(x); b = log(a); c = negate(b)"),
];

#[test]
fn every_rule_has_a_case() {
    let tested = EXACT.iter().chain(FAST_MATH).map(|(name, ..)| *name).sorted().collect_vec();
    assert_eq!(tested, ropt::egraph::rule_names().sorted().collect_vec());
}

#[test]
fn exact_rules_keep_every_bit() {
    let failures = EXACT.iter().filter_map(|case| check(case, false).err().map(|error| format!("{}: {error}", case.0)));
    assert_eq!(failures.collect_vec(), [""; 0]);
}

#[test]
fn fast_math_rules_keep_finite_results_and_wait_for_permission() {
    for case in FAST_MATH {
        assert_eq!(check(case, true), Ok(()), "{}", case.0);
        assert_eq!(check(case, false), Err("it does not fire".into()), "{}", case.0);
    }
    for &(name, parameters, body) in
        EXACT.iter().filter(|(name, ..)| name.contains("contraction") || name.starts_with("move-"))
    {
        let case = (name, &*parameters.replace("s32", "f32"), &*body.replace("s32", "f32").replace("=sum", "=add"));
        assert_eq!(check(&case, true), Ok(()), "{name}");
        assert_eq!(check(&case, false), Err("it does not fire".into()), "{name}");
    }
}

fn check(&(rule, parameters, body): &(&str, &str, &str), fast_math: bool) -> Result<(), String> {
    let compiler = Compiler::new().unwrap();
    let original = compiler.parse(rule, hlo(parameters, body)).unwrap();
    let rewritten = |disabled: &str| {
        let (mut module, options) = (original.clone(), format!("{{fast-math={fast_math} disable=\"{disabled}\"}}"));
        let passes =
            format!("ropt-prepare,ropt-rewrite-tensors{options},ropt-fuse-elementwise,ropt-rewrite-scalars{options}");
        // Fusion folds views and constants too, which would hide whether a rule did.
        let passes = if rule.contains("view") || rule == "embed-constant" {
            &passes[..passes.find(",ropt-fuse").unwrap()]
        } else {
            &passes
        };
        compiler.pipeline(passes).unwrap().run(&mut module).unwrap();
        module
    };
    let module = rewritten("");
    compiler.context().take_statistics().iter().find(|(name, _)| name == rule).ok_or("it does not fire")?;
    (module.to_string() != rewritten(rule).to_string()).then_some(()).ok_or("its result is not chosen")?;

    let [reference, kernel] =
        [original, module].map(|module| compiler.compile(module, &options("x86 reference")).unwrap().load().unwrap());
    let inputs = match fast_math {
        true => reference.signature().random_inputs(1).unwrap(),
        false => reference
            .signature()
            .inputs
            .iter()
            .enumerate()
            .map(|(position, shape)| edge_values(shape, position))
            .collect(),
    };
    let [expected, got] = [reference, kernel].map(|kernel| kernel.run_guarded(&inputs, TIME_LIMIT).unwrap().remove(0));
    let difference = if fast_math {
        got.mismatch(&expected).map(|at| at.to_string())
    } else {
        first_difference(&got, &expected, true)
    };
    difference.map_or(Ok(()), Err)
}

/// Sixteen values. In 256 elements, the first two parameters meet in every pair of them.
fn edge_values(shape: &Shape, position: usize) -> Array {
    let (mut array, width) = (Array::zeros(shape).unwrap(), shape.element.bytes());
    let top = 1i64 << (8 * width - 1);
    let integers = [3, 0, 1, -1, 2, -2, 7, 8, 127, 128, 255, 256, top - 1, top, top + 1, 0x5555_5555];
    let floats = [
        3.0,
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.1,
        -2.5,
        1e-45,
        -1e-39,
        f32::MIN_POSITIVE,
        1e20,
        f32::MAX,
        f32::MIN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    for (at, bytes) in array.bytes_mut().chunks_mut(width).enumerate() {
        let choice = if position.is_multiple_of(2) { at + at / 16 * position } else { at / 16 } % 16;
        match shape.element {
            ElementType::F32 => bytes.copy_from_slice(&floats[choice].to_le_bytes()),
            _ => bytes.copy_from_slice(&integers[choice].to_le_bytes()[..width]),
        }
    }
    array
}

fn hlo(parameters: &str, body: &str) -> String {
    let parameters = parameters.split(' ').map(|parameter| parameter.split_once(':').unwrap()).collect_vec();
    let (shape, mut lines) = (parameters[0].1, Vec::new());
    lines.extend(
        parameters.iter().enumerate().map(|(number, (name, shape))| format!("{name} = {shape} parameter({number})")),
    );
    let literal = regex::Regex::new(r"#([^,)]+)").unwrap();
    for instruction in body.split("; ") {
        let text = literal.replace_all(instruction, |constant: &regex::Captures| {
            let (name, element) = (format!("k{}", lines.len()), shape.split('[').next().unwrap());
            lines.push(format!(
                "{name}.0 = {element}[] constant({})\n{name} = {shape} broadcast({name}.0), dimensions={{}}",
                &constant[1]
            ));
            name
        });
        let has_shape = text.split('(').next().unwrap().contains('[');
        lines.push(if has_shape { text.into() } else { text.replacen('=', &format!("= {shape}"), 1) });
    }
    let combiners = [("max", "f32", "maximum"), ("add", "f32", "add"), ("sum", "s32", "add")].map(|(name, ty, op)| {
        format!("{name} {{ a = {ty}[] parameter(0) b = {ty}[] parameter(1) c = {ty}[] {op}(a, b) }}\n")
    });
    let text = format!("{}ENTRY main {{\n{}\n}}", combiners.concat(), lines.join("\n"));
    format!(
        "HloModule case\n{}",
        text.replace("[N]", "[256]").replace("MATMUL", "lhs_contracting_dims={1}, rhs_contracting_dims={0}")
    )
}
