//! Dialect conversion, where one type becomes two.

use ropt::ir::{ConversionTarget, Op, Pattern, Result, TypeConverter};
use ropt::{Array, Compiler, Options};

use super::lab::{self, Join, Pair, Split};
use crate::support::{assert_contains, pass, transform};

fn pairs_to_scalars<'a>() -> TypeConverter<'a> {
    TypeConverter::default().rule(|ty, _| Some(vec![Pair::cast(ty)?.element; 2]))
}

fn convert(root: Op, types: &TypeConverter, target: ConversionTarget) -> Result<()> {
    let patterns = [
        types.signatures(),
        Pattern::with_results("join", |_, op| Join::cast(op).map(|_| op.operands())),
        Pattern::with_results("split", |b, op| Some(types.values(b, Split::cast(op)?.pair()))),
    ];
    target.apply(root, types, &patterns)
}

pass!(Partial, "partial", |root| convert(root, &pairs_to_scalars(), ConversionTarget::default()));

pass!(Full, "full", |root| {
    let types = pairs_to_scalars();
    let is_legal =
        |op: Op| ["arith", "cf", "func", "scf", "tensor"].contains(&op.dialect()).then(|| types.is_legal(op));
    convert(root, &types, ConversionTarget::full().rule(is_legal))
});

pass!(Materializing, "materializing", |root| {
    let types = pairs_to_scalars().materialization(|b, values, _| match *values {
        [pair] => Some(Split::inferred(b, pair).ok()?.op().results()),
        [first, second] => Some(vec![Join::inferred(b, first, second).ok()?]),
        _ => None,
    });
    convert(root, &types, ConversionTarget::default())
});

fn compiler() -> Compiler {
    let mut registry = lab::registry();
    registry.pass::<Partial>().pass::<Full>().pass::<Materializing>();
    Compiler::with_registry(registry).unwrap()
}

const FIBONACCI: &str = "
!pair = !lab.pair<i32>
func.func private @step(%p: !pair {lab.note}, %swap: i1) -> !pair {
  %a, %b = lab.split %p : !pair
  %c = arith.addi %a, %b : i32
  %q = lab.join %b, %c : i32, i32
  %swapped = lab.join %c, %b : i32, i32
  %r = scf.if %swap -> !pair { scf.yield %swapped : !pair } else { scf.yield %q : !pair }
  return %r : !pair
}
func.func @main(%count: tensor<i32>) -> tensor<2xi32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %n = tensor.extract %count[] : tensor<i32>
  %start = lab.join %zero, %one : i32, i32
  %end = scf.for %i = %one to %n step %one iter_args(%p = %start) -> !pair : i32 {
    %next = arith.addi %i, %one : i32
    %is_last = arith.cmpi eq, %next, %n : i32
    %q = func.call @step(%p, %is_last) : (!pair, i1) -> !pair
    scf.yield %q : !pair
  }
  %a, %b = lab.split %end : !pair
  %both = tensor.from_elements %a, %b : tensor<2xi32>
  return %both : tensor<2xi32>
}";

#[test]
fn the_signatures_of_functions_calls_and_regions_are_converted() {
    let compiler = compiler();
    let converted = transform(&compiler, FIBONACCI, "full").unwrap();
    assert_contains(&converted, "@step(%arg0: i32 {lab.note}, %arg1: i32 {lab.note}, %arg2: i1) -> (i32, i32)");
    assert!(!converted.contains("lab.pair") && !converted.contains("unrealized"), "{converted}");
    // The first is run through the declared expansions.
    for source in [FIBONACCI, &converted] {
        let mut compiled = compiler.compile(compiler.parse("t.mlir", source).unwrap(), &Options::default()).unwrap();
        let outputs = compiled.load().unwrap().run(&[Array::from_slice(&[], &[10]).unwrap()]).unwrap();
        assert_eq!(outputs[0].as_slice::<i32>().unwrap(), [55, 34]);
    }
}

#[test]
fn the_arguments_of_blocks_are_converted() {
    let source = "func.func @f(%c: i1, %p: !lab.pair<i8>, %x: i8) -> i8 {
          cf.cond_br %c, ^pair(%p : !lab.pair<i8>), ^end(%x : i8)
        ^pair(%q: !lab.pair<i8>):
          %a, %b = lab.split %q : !lab.pair<i8>
          cf.br ^end(%b : i8)
        ^end(%y: i8):
          return %y : i8
        }";
    let converted = transform(&compiler(), source, "full").unwrap();
    assert_contains(&converted, "cf.cond_br %arg0, ^bb1(%arg1, %arg2 : i8, i8), ^bb2(%arg3 : i8)");
    assert_contains(&converted, "^bb1(%0: i8, %1: i8):  // pred: ^bb0\n    cf.br ^bb2(%1 : i8)");
}

#[test]
fn an_op_that_keeps_its_type_needs_a_materialization() {
    let source = "func.func @f(%p: !lab.pair<i8>) -> !lab.pair<i8> {
        %q = lab.int.sum %p(%p) : !lab.pair<i8>
        return %q : !lab.pair<i8> }";
    let after = |pass: &str| transform(&compiler(), source, pass);
    assert_contains(&after("full").unwrap_err(), "t.mlir:2:14: error: 'lab.int.sum' must be converted here");
    assert_contains(&after("partial").unwrap_err(), "and no materialization applies");
    let converted = after("materializing").unwrap();
    assert_contains(&converted, "%0 = lab.join %arg0, %arg1 : i8, i8\n    %1 = lab.int.sum %0(%0) : !lab.pair<i8>");
    assert_contains(&converted, "%2:2 = lab.split %1 : !lab.pair<i8>\n    return %2#0, %2#1 : i8, i8");
}
