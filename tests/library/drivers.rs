//! The drivers of patterns and passes.

use std::cell::{Cell, RefCell};

use ropt::Compiler;
use ropt::ir::{Analysis, Builder, Op, Pattern, Result, Scalar, Type, rewrite_greedily};

use crate::support::{assert_contains, pass, transform};

const LOOP: &str = "func.func @f(%m: memref<i32>, %x: i32, %c: i1) -> (i32, i32) {
  scf.if %c { memref.store %x, %m[] : memref<i32> }
  %low, %high = arith.mului_extended %x, %x : i32
  return %low, %high : i32, i32
}";

fn rewritten(patterns: &[Pattern]) -> Result<String> {
    let mut module = Compiler::new()?.parse("t.mlir", LOOP)?;
    module.edit(|root| rewrite_greedily(root, patterns))?;
    module.verify().map(|()| module.to_string())
}

#[test]
fn patterns_replace_any_number_of_results_and_never_see_erased_ops() {
    let seen = RefCell::new(Vec::new());
    let text = rewritten(&[Pattern::with_results("any", |_, op| {
        seen.borrow_mut().push(op.name().to_owned());
        match op.name() {
            "scf.if" => Some(Vec::new()),
            "arith.mului_extended" => Some(op.operands()),
            _ => None,
        }
    })]);
    assert_contains(&text.unwrap(), "{\n    return %arg1, %arg1 : i32, i32");
    assert!(!seen.borrow().contains(&"memref.store".into()));
}

#[test]
fn a_pattern_with_the_wrong_number_of_values_is_an_error() {
    let error = rewritten(&[Pattern::new("one", |_, op| op.operands().pop())]).unwrap_err().to_string();
    assert_contains(
        &error,
        "t.mlir:3:17: error: pattern 'one' gives 1 values for the 2 results of 'arith.mului_extended'",
    );
}

#[test]
fn the_pattern_of_greatest_benefit_wins() {
    let to = |name: &'static str| {
        Pattern::with_results(name, move |b, op| {
            (op.name() == "arith.mului_extended")
                .then(|| vec![b.op(name).operands(&op.operands()).value(Scalar::I32); 2])
        })
    };
    assert_contains(&rewritten(&[to("arith.addi"), to("arith.subi")]).unwrap(), "arith.addi");
    assert_contains(&rewritten(&[to("arith.addi"), to("arith.subi").benefit(2)]).unwrap(), "arith.subi");
}

thread_local! {
    static COMPUTED: Cell<usize> = const { Cell::new(0) };
}

struct OpCount(usize);

impl Analysis for OpCount {
    fn compute(op: Op) -> Self {
        COMPUTED.set(COMPUTED.get() + 1);
        Self(op.walk().len())
    }
}

pass!(Ask, "ask", |root| {
    assert_eq!(root.analysis::<OpCount>().0, root.walk().len());
    Ok(())
});

pass!(Grow, "grow", |root| {
    Builder::at_start(root.body()).op("ub.poison").value(Scalar::I8);
    Ok(())
});

pass!(Record, "record", |root| {
    let count = root.analysis::<OpCount>();
    root.set_attr("ops", count.0 as i64);
    root.preserve(count);
    Ok(())
});

fn compiler() -> Compiler {
    let mut registry = ropt::registry();
    registry.pass::<Ask>().pass::<Grow>().pass::<Record>();
    Compiler::with_registry(registry).unwrap()
}

#[test]
fn an_analysis_lasts_until_a_change_that_does_not_preserve_it() {
    let compiler = compiler();
    for (pipeline, expected) in [
        ("ask, ask", 1),
        ("ask, func.func(grow), ask", 2),
        ("func.func(grow), ask, canonicalize, ask", 2),
        ("func.func(ask, record, ask)", 1),
    ] {
        COMPUTED.set(0);
        transform(&compiler, LOOP, pipeline).unwrap();
        assert_eq!(COMPUTED.get(), expected, "{pipeline}");
    }
}

#[test]
fn own_passes_nest_among_upstreams() {
    let source = format!("{LOOP}\nfunc.func @g() {{ return }}");
    let text = transform(&compiler(), &source, "func.func(grow, grow, cse, grow, record)").unwrap();
    assert_contains(&text, "@g() attributes {ops = 3 : i64}");
    assert_contains(&text, "(i32, i32) attributes {ops = 7 : i64}");
}

#[test]
fn invalid_ir_reaches_nothing_that_takes_it_to_be_valid() {
    let compiler = Compiler::new().unwrap();
    let nameless = |root: Op| root.find("func.func")[0].remove_attr("sym_name");
    let bodiless = |root: Op| {
        let (b, ty) = (Builder::at_start(root.find("func.func")[0].body()), Type::tensor(&[2, 2], Scalar::F32));
        let x = b.op("tensor.empty").value(ty.clone());
        b.op("linalg.matmul").operand_groups(&[&[x, x], &[x]]).value(ty);
    };
    for (damage, expected) in [(nameless as fn(Op), "sym_name"), (bodiless, "region")] {
        let mut module = compiler.parse("t.mlir", LOOP).unwrap();
        let edit = |root: Op| {
            damage(root);
            Ok(())
        };
        module.edit(edit).unwrap();
        assert_contains(&module.try_to_bytecode().unwrap_err().to_string(), expected);
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| module.to_bytecode())).is_err());
        let bufferized = compiler.pipeline("one-shot-bufferize").unwrap().run(&mut module.clone());
        assert_contains(&bufferized.unwrap_err().to_string(), expected);
        assert_contains(&compiler.compile(module, &ropt::Options::default()).err().unwrap().to_string(), expected);
    }
}

#[test]
fn a_property_keeps_its_kind_and_its_default() {
    let source = "func.func @f(%x: i8) -> i8 { %y = arith.addi %x, %x overflow<nsw> : i8  return %y : i8 }";
    let mut module = Compiler::new().unwrap().parse("t.mlir", source).unwrap();
    let mut edit = |change: fn(Op)| {
        let outcome = module.edit(|root| {
            change(root.find("arith.addi")[0]);
            Ok(())
        });
        assert_contains(&module.to_string(), "arith.addi %arg0, %arg0 : i8");
        outcome.map_err(|error| error.to_string())
    };
    edit(|op| op.remove_attr("overflowFlags")).unwrap();
    let refusal = "'arith.addi' cannot have such a value as its 'overflowFlags'";
    assert_contains(&edit(|op| op.set_attr("overflowFlags", "nsw")).unwrap_err(), refusal);
    let build = |op: Op| {
        _ = Builder::before(op).op(op.name()).operands(&op.operands()).attr("overflowFlags", 1).value(Scalar::I8)
    };
    assert_contains(&edit(build).unwrap_err(), refusal);
}
