//! What people who build on ropt rely on.

use ropt::builder::{build_kernel, loops};
use ropt::dialects::arith::{Expr, ScalarOp};
use ropt::egraph::{Rewriter, rule};
use ropt::graph::rewrite_graphs;
use ropt::ir::Scalar::F32;
use ropt::ir::{Builder, Number, Op, Pattern, Registry, Result, Type, replace_each, rewrite_greedily};
use ropt::testing::check_pipeline;
use ropt::{Compiler, Options};

use crate::support::pass;

const DIFFERENCE: &str = "func.func @main(%x: tensor<3x4xi32>, %y: tensor<3x4xi32>) -> tensor<3x4xi32> {
  %z = linalg.sub ins(%x, %y : tensor<3x4xi32>, tensor<3x4xi32>) outs(%x : tensor<3x4xi32>) -> tensor<3x4xi32>
  return %z : tensor<3x4xi32>
}";

pass!(SwapOperands, "swap-operands", |root| {
    root.find("arith.subi").into_iter().for_each(|op| op.set_operands(&[op.operand(1), op.operand(0)]));
    Ok(())
});

pass!(LoopTooFar, "loop-too-far", |root| {
    for op in root.find("scf.for") {
        let end = Expr::new(Builder::before(op), op.operand(1)) + 1;
        op.set_operands(&[op.operand(0), end.value(), op.operand(2)]);
    }
    Ok(())
});

pass!(AddNegation, "add-negation", |root| {
    replace_each(root, |b, op| {
        (ScalarOp::of(op)? == ScalarOp::SubI)
            .then(|| (Expr::new(b, op.operand(0)) + Expr::new(b, op.operand(1)) * -1).value())
    });
    Ok(())
});

fn registry() -> Registry {
    let mut registry = ropt::registry();
    registry.pass::<SwapOperands>().pass::<LoopTooFar>().pass::<AddNegation>();
    registry
}

/// The message with which `check_pipeline`, and so `--check-each`, rejects a pipeline.
fn rejection(pipeline: &str) -> String {
    let panic = std::panic::catch_unwind(|| check_pipeline(registry(), "wrong", DIFFERENCE, pipeline)).unwrap_err();
    panic.downcast_ref::<String>().unwrap().clone()
}

#[test]
fn a_right_pass_gives_a_snapshot() {
    check_pipeline(registry(), "add_negation", DIFFERENCE, "linalg-generalize-named-ops, func.func(add-negation)");
}

#[test]
fn check_each_names_a_wrong_pass_and_leaves_a_reproducer() {
    let message = rejection("linalg-generalize-named-ops, cse, swap-operands, canonicalize");
    let pattern = r"pass 'swap-operands' changed the result of @main: in output 0, element \[0, 0\] is (\S+), but should be (\S+)\n.* are in (.*)";
    let parts = regex::Regex::new(pattern).unwrap().captures(&message).unwrap_or_else(|| panic!("{message}"));
    assert_eq!(parts[1].parse::<f64>().unwrap(), -parts[2].parse::<f64>().unwrap());

    let read = |name: &str| std::fs::read(std::path::Path::new(&parts[3]).join(name)).unwrap();
    assert_eq!(read("pipeline.txt"), b"builtin.module(swap-operands)\n");
    let inputs = ["input0.npy", "input1.npy"].map(|name| ropt::Array::from_npy(&read(name)).unwrap());
    let first = |name: &str| {
        crate::support::run(&String::from_utf8(read(name)).unwrap(), "x86", &inputs)[0].values().next().unwrap()
    };
    assert_eq!(
        [first("after.mlir"), first("before.mlir")],
        [&parts[1], &parts[2]].map(|value| value.parse::<f64>().unwrap())
    );
    std::fs::remove_dir_all(&parts[3]).unwrap();
}

#[test]
fn check_each_survives_a_pass_that_leaves_its_buffers() {
    let message = rejection("ropt-prepare, ropt-bufferize, loop-too-far");
    assert!(message.contains("pass 'loop-too-far' changed the result of @main: the kernel "), "{message}");
    std::fs::remove_dir_all(message.rsplit(' ').next().unwrap()).unwrap();
}

#[test]
fn a_built_kernel_is_called_on_slices() {
    let compiler = Compiler::new().unwrap();
    let module = build_kernel(compiler.context(), |kernel| {
        let (signal, taps, [i, k]) = (kernel.input(&[4], F32), kernel.input(&[2], F32), loops());
        let padded = kernel.pad(signal, &[1], &[0], Number::int(F32, 0))?;
        let sums =
            kernel.sum(&[4], &[2], F32, [padded.at([&(i.clone() + k.clone())]), taps.at([&k])], |[x, tap]| x * tap)?;
        Ok(vec![kernel.map(&[4], F32, [sums.at([&i])], |[sum]| sum.min(30.0))?])
    });
    let kernel = compiler.compile(module.unwrap(), &Options::default()).unwrap().load().unwrap();
    let mut output = [0f32; 4];
    kernel.call(&[&[1f32, 2., 3., 4.], &[10., 1.]], &mut [&mut output]).unwrap();
    assert_eq!(output, [1., 12., 23., 30.]);
    let error = kernel.call(&[&[1i32; 4], &[1; 2]], &mut [&mut output]).unwrap_err();
    assert_eq!(error.to_string(), "input 0 must be f32[4], but is a slice of 4 s32");
}

#[test]
fn the_builder_refuses_a_read_outside_a_tensor_at_its_line() {
    let error = build_kernel(Compiler::new().unwrap().context(), |kernel| {
        let (x, [i]) = (kernel.input(&[4], F32), loops());
        Ok(vec![kernel.map(&[4], F32, [x.at([&(i + 1)])], |[x]| x)?])
    });
    let error = error.err().unwrap().to_string();
    assert!(
        error.starts_with(file!()) && error.ends_with("read 0 runs from 1 to 4 in dimension 0 of tensor<4xf32>"),
        "{error}"
    );
}

#[test]
fn misuse_of_the_ir_is_an_error_and_never_a_crash() {
    let compiler = Compiler::new().unwrap();
    let fails = |edit: fn(Op) -> Result<()>, message: &str| {
        let error = compiler.parse("k.mlir", DIFFERENCE).unwrap().edit(edit).unwrap_err().to_string();
        assert!(error.contains(": error: ") && error.contains(message), "{error}");
    };
    let erase = |root: Op| {
        root.find("linalg.sub").into_iter().for_each(Op::erase);
        Ok(())
    };
    fails(erase, "uses a value of an erased 'linalg.sub'");
    fails(
        |root| Ok(_ = Builder::at_end(root.body()).op("ub.poison").value(Type::Text("!absent.type".into()))),
        "absent",
    );
    fails(
        |root| {
            rewrite_greedily(
                root,
                &[Pattern::new("again", |b, op| (op.name() == "linalg.sub").then(|| b.copy(op).result()))],
            )
        },
        "pattern 'again' still applies",
    );
    fails(
        |root| Rewriter::new([rule("wrong", "(arith.subi ?x ?y)", "(arith.constant 0:i8)")?]).run(root),
        "a rule makes values of different types equal",
    );
}

#[test]
fn the_dataflow_graph_shows_loops_and_consumers() {
    let compiler = Compiler::new().unwrap();
    let (mut module, mut seen) = (compiler.parse("k.mlir", DIFFERENCE).unwrap(), Vec::new());
    let visit = |root: Op| {
        rewrite_graphs(root, |graph| {
            seen.extend(
                graph
                    .nodes()
                    .map(|node| (graph[node].body().is_some(), graph[node].loops(), graph.consumers(node).count())),
            );
            Ok(graph)
        })
    };
    module.edit(visit).unwrap();
    assert_eq!(seen, [(false, vec![3, 4], 1), (false, vec![3, 4], 1), (true, vec![3, 4], 0)]);
}
