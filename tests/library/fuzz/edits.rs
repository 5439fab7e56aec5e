//! Random edits through the safe API. A misuse may be an error or a panic, but must never crash the process.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ropt::ir::{Attr, Block, Builder, Module, Op, Scalar, Type, Value, erase_dead_ops};
use ropt::{Compiler, Options, Output};

use super::choices::Choices;
use super::seeds;
use crate::declared::lab;

const SAMPLES: [&str; 3] = [
    lab::EVERYTHING,
    include_str!("../../../tools/tests/commands/mixed.mlir"),
    include_str!("../../../examples/kernels/matmul.mlir"),
];

const PIPELINES: [&str; 7] = [
    "canonicalize",
    "cse, sccp",
    "inline, symbol-dce",
    "one-shot-bufferize",
    "convert-scf-to-cf",
    "ropt-expand-ops",
    "ropt-prepare",
];

/// All that a module held at the start of an edit or gained in it, so that stale handles are used too.
struct Handles<'m> {
    ops: Vec<Op<'m>>,
    blocks: Vec<Block<'m>>,
    values: Vec<Value<'m>>,
    attrs: Vec<(String, Attr)>,
}

impl<'m> Handles<'m> {
    fn add(&mut self, root: Op<'m>) {
        for op in root.walk() {
            self.ops.push(op);
            self.blocks.extend(op.blocks());
            self.values.extend(op.results().into_iter().chain(op.blocks().into_iter().flat_map(Block::arguments)));
            self.attrs.extend(op.attrs());
        }
    }

    fn edit(&mut self, choices: &mut Choices) {
        let [op, other] = [(); 2].map(|()| choices.pick(&self.ops));
        let (block, value) = (choices.pick(&self.blocks), choices.pick(&self.values));
        let values: Vec<Value> = (0..choices.below(4)).map(|_| choices.pick(&self.values)).collect();
        let (name, _) = self.attrs[choices.below(self.attrs.len())].clone();
        let (_, attr) = self.attrs[choices.below(self.attrs.len())].clone();
        let ty = match choices.below(8) {
            0 => Type::tensor(&[-2, i64::MAX], Scalar::I1),
            1 => Type::Vector(vec![0], Scalar::F32),
            _ => choices.pick(&self.values).ty(),
        };
        let builders = [Builder::at_end as fn(_) -> _, Builder::at_start];
        let b = if choices.one_in(2) { Builder::before(other) } else { choices.pick(&builders)(block) };
        match choices.below(17) {
            0 => op.erase(),
            1 => op.set_operands(&values),
            2 => op.set_attr(&name, attr),
            3 => op.attrs().first().into_iter().for_each(|(own, _)| op.set_attr(own, attr.clone())),
            4 => op.attrs().last().into_iter().for_each(|(own, _)| op.remove_attr(own)),
            5 => op.replace(&values),
            6 => b.adopt(op),
            7 => self.add(b.copy(op)),
            8 => value.set_type(ty),
            9 => value.replace_uses(choices.pick(&self.values)),
            10 => self.values.push(block.add_argument(ty)),
            11 => self.blocks.push(block.parent().add_block(0, &[ty])),
            12 => op.set_successors(&vec![block; op.successors().len()]),
            13 => erase_dead_ops(op),
            14 => {
                let new = b.op(op.name()).regions(1).build();
                new.regions()[0].take_blocks(block.parent().regions()[0]);
                self.add(new);
            }
            _ => {
                let new =
                    b.op(op.name()).operands(&values).results(vec![ty; choices.below(3)]).regions(choices.below(3));
                let new = op.attrs().into_iter().fold(new, |new, (name, attr)| new.attr(&name, attr));
                self.add(new.successors(&vec![block; choices.below(4) / 3]).build());
            }
        }
    }

    /// Asks all that can be asked of an op, which may be invalid or erased by now.
    fn read(&self, choices: &mut Choices) {
        let (op, value, block) = (choices.pick(&self.ops), choices.pick(&self.values), choices.pick(&self.blocks));
        let of_op = (op.print(Default::default()), op.indexing_maps(), op.attrs(), op.location(), op.successors());
        let of_value = (value.ty(), value.dims(), value.strides(), value.users(), value.block());
        std::hint::black_box((of_op, of_value, block.passed(), block.captured(), block.predecessors()));
    }
}

/// Whether the edited module was valid.
fn edit_and_use(compiler: &Compiler, mut module: Module, choices: &mut Choices) -> bool {
    let _ = module.edit(|root| {
        let mut handles = Handles { ops: Vec::new(), blocks: Vec::new(), values: Vec::new(), attrs: Vec::new() };
        handles.add(root);
        for _ in 0..=choices.below(6) {
            let _ = catch_unwind(AssertUnwindSafe(|| handles.edit(choices)));
            handles.read(choices);
        }
        Ok(())
    });
    let (text, bytecode) = (module.to_string(), module.try_to_bytecode());
    if let Ok(bytecode) = &bytecode {
        Module::parse(compiler.context(), "again.mlir", bytecode).unwrap_or_else(|error| panic!("{error}\n{text}"));
    }
    if let Ok(copy) = catch_unwind(AssertUnwindSafe(|| module.clone())).as_mut() {
        // MLIR's copy of an op drops the operands that it cannot have, so a copy of invalid IR may be valid.
        let is_valid = copy.try_to_bytecode().is_ok();
        let outcome = compiler.pipeline(choices.pick(&PIPELINES)).unwrap().run(copy);
        assert!(is_valid || outcome.is_err(), "a pass ran on invalid IR:\n{text}");
    }
    if bytecode.is_err() {
        assert!(compiler.compile(module, &Options::default()).and_then(|mut code| code.emit(Output::LlvmIr)).is_err());
    }
    bytecode.is_ok()
}

#[test]
fn random_edits_never_crash() {
    let (mut compiler, mut counts) = (lab::compiler(), [0, 0]);
    for seed in seeds(2000) {
        // A context keeps every type and constant that it has seen.
        if seed % 1000 == 999 {
            compiler = lab::compiler();
        }
        // A crash leaves no message, so a long run with --nocapture shows the last seed.
        eprintln!("seed {seed}");
        let mut choices = Choices::seeded(seed);
        let module = compiler.parse("fuzz.mlir", choices.pick(&SAMPLES)).unwrap();
        counts[usize::from(edit_and_use(&compiler, module, &mut choices))] += 1;
    }
    assert!(counts.iter().all(|&count| count > 0), "invalid and valid: {counts:?}");
}
