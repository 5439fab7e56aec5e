//! Structures a reducible control-flow graph into `scf.if` and `scf.while`, without copying any block.
//!
//! The translation recurses over the dominator tree, as in Ramsey's "Beyond Relooper". `scf` has no jumps out of a
//! region, so a region returns the jumps that leave it, each with a flag that says whether it is the one taken. The
//! target of such a jump is built further out, under that flag.
//!
//! For `if (a && b) X; else Y;`, both tests can jump to `Y`. The result is:
//!
//! ```text
//! go_y = if a { if b { X; false } else { true } } else { true }
//! if go_y { Y }
//! ```

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::scf;
use ropt_ir::{Block, Builder, Error, Number, Op, Result, Scalar, Value};

use super::Lowering;
use crate::llvm::program::{Exit, Kind};

/// The target of a `ret`.
const RETURN: usize = usize::MAX;

/// The jumps out of a region, by their targets. Exactly one is taken.
type Jumps<'m> = IndexMap<usize, Jump<'m>>;

#[derive(Clone)]
struct Jump<'m> {
    is_taken: Value<'m>,
    /// The values of the target's phis.
    arguments: Vec<Value<'m>>,
}

impl<'m> Lowering<'_, 'm> {
    /// Builds the whole function.
    pub(super) fn body(&mut self, b: Builder<'m>) -> Result<()> {
        self.subtree(b, 0, Vec::new()).map(drop)
    }

    fn flag(&self, value: bool) -> Value<'m> {
        self.number(Number::int(Scalar::I1, value.into()))
    }

    fn not(&self, b: Builder<'m>, flag: Value<'m>) -> Value<'m> {
        let negation = flag.produced_by("arith.xori").filter(|op| op.operand(1) == self.flag(true));
        negation.map_or_else(|| (Expr::new(b, flag) ^ Expr::new(b, self.flag(true))).value(), |op| op.operand(0))
    }

    fn jump(&self, target: usize, arguments: Vec<Value<'m>>) -> Jumps<'m> {
        Jumps::from([(target, Jump { is_taken: self.flag(true), arguments })])
    }

    /// Builds a block and all that it dominates.
    fn subtree(&mut self, b: Builder<'m>, block: usize, arguments: Vec<Value<'m>>) -> Result<Jumps<'m>> {
        if !self.nodes[block].is_header {
            return self.block(b, block, arguments);
        }
        let jumps = self.build_loop(b, block, arguments)?;
        self.follow(b, jumps, &self.nodes[block].exits)
    }

    fn block(&mut self, b: Builder<'m>, position: usize, arguments: Vec<Value<'m>>) -> Result<Jumps<'m>> {
        let block = &self.function.blocks[position];
        block.phis.iter().zip(arguments).for_each(|(&phi, value)| self.values[phi] = Some(value));
        for &id in &block.body {
            self.values[id] = self.instruction(b, id)?;
        }
        let jumps = match block.exit {
            Exit::Return => self.jump(RETURN, Vec::new()),
            Exit::Jump(target) => self.go(b, position, target)?,
            Exit::Branch(condition, targets) => {
                self.build_if(b, self.value(b, condition)?, |this, b, side| this.go(b, position, targets[side]))?
            }
        };
        self.follow(b, jumps, &self.nodes[position].joins)
    }

    fn go(&mut self, b: Builder<'m>, from: usize, target: usize) -> Result<Jumps<'m>> {
        let argument = |&phi: &usize| {
            let Kind::Phi(sources) = &self.function.values[phi].kind else { unreachable!("it is a phi") };
            let source = sources.iter().position(|&source| source == from).expect("a phi lists every predecessor");
            self.value_as(b, self.function.values[phi].operands[source], phi)
        };
        let arguments = self.function.blocks[target].phis.iter().map(argument).try_collect()?;
        if self.nodes[target].inlined_in == Some(from) {
            self.subtree(b, target, arguments)
        } else {
            Ok(self.jump(target, arguments))
        }
    }

    fn follow(&mut self, b: Builder<'m>, mut jumps: Jumps<'m>, blocks: &[usize]) -> Result<Jumps<'m>> {
        for &block in blocks {
            let Jump { is_taken, arguments } = jumps.shift_remove(&block).expect("its predecessors are built");
            jumps = match jumps.is_empty() {
                true => self.subtree(b, block, arguments)?,
                false => self.build_if(b, is_taken, |this, b, side| match side {
                    0 => this.subtree(b, block, arguments.clone()),
                    _ => Ok(this.settled(jumps.clone())),
                })?,
            };
        }
        Ok(jumps)
    }

    /// A jump that is the only one left is the one taken.
    fn settled(&self, mut jumps: Jumps<'m>) -> Jumps<'m> {
        if jumps.len() == 1 {
            jumps[0].is_taken = self.flag(true);
        }
        jumps
    }

    fn build_if(
        &mut self,
        b: Builder<'m>,
        condition: Value<'m>,
        mut side: impl FnMut(&mut Self, Builder<'m>, usize) -> Result<Jumps<'m>>,
    ) -> Result<Jumps<'m>> {
        // An op's results are fixed when it is built, and are not yet known. So its regions are first built in a draft
        // op.
        let draft = b.op("scf.if").regions(2).build();
        let blocks = [0, 1].map(|region| draft.add_block(region, &[]));
        let sides = [side(self, Builder::at_end(blocks[0]), 0)?, side(self, Builder::at_end(blocks[1]), 1)?];
        let targets = sides.iter().flat_map(Jumps::keys).copied().unique().collect_vec();

        // A single jump needs no flag. Of two, the second's flag is the negation of the first's.
        let flagged = if targets.len() > 2 { targets.len() } else { targets.len() - 1 };
        let flags = |target| {
            sides.each_ref().map(|jumps| Some(jumps.get(target).map_or(self.flag(false), |jump| jump.is_taken)))
        };
        let mut pairs = targets[..flagged].iter().map(flags).collect_vec();
        for target in &targets {
            let argument =
                |position| sides.each_ref().map(|jumps| jumps.get(target).map(|jump| jump.arguments[position]));
            pairs.extend((0..self.phi_count(*target)).map(argument));
        }
        let mut flags = self.merge(b, condition, draft, &pairs);
        let mut arguments = flags.split_off(flagged).into_iter();
        if flagged < targets.len() {
            flags.push(flags.first().map_or(self.flag(true), |&first| self.not(b, first)));
        }
        let jump = |(target, is_taken)| {
            (target, Jump { is_taken, arguments: arguments.by_ref().take(self.phi_count(target)).collect() })
        };
        Ok(targets.into_iter().zip(flags).map(jump).collect())
    }

    fn phi_count(&self, target: usize) -> usize {
        self.function.blocks.get(target).map_or(0, |block| block.phis.len())
    }

    /// Replaces the draft by an `scf.if`. For each pair, returns the value from the side that ran, if that side has
    /// one.
    fn merge(
        &self,
        b: Builder<'m>,
        condition: Value<'m>,
        draft: Op<'m>,
        pairs: &[[Option<Value<'m>>; 2]],
    ) -> Vec<Value<'m>> {
        let is_inner = |value: &Value<'m>| value.block().parent() == draft;
        let yielded = pairs.iter().filter(|pair| pair.iter().flatten().any(is_inner)).unique().collect_vec();
        let types = yielded.iter().map(|pair| pair[0].or(pair[1]).expect("one side has it").ty()).collect_vec();
        let mut results = Vec::new();
        if draft.blocks().iter().any(|block| block.first_op().is_some()) {
            let op = b.op("scf.if").operands(&[condition]).results(types.clone()).regions(2).build();
            for (side, old) in draft.blocks().into_iter().enumerate() {
                let values = yielded.iter().zip(&types).map(|(pair, ty)| pair[side].unwrap_or_else(|| self.zero(ty)));
                move_ops(old, op.add_block(side, &[])).op("scf.yield").operands(&values.collect_vec()).build();
            }
            results = op.results();
        }
        draft.erase();
        let merged = |pair: &[Option<Value<'m>>; 2]| match (yielded.iter().position(|other| *other == pair), *pair) {
            (Some(position), _) => results[position],
            (_, [Some(yes), Some(no)]) if [yes, no] == [self.flag(true), self.flag(false)] => condition,
            (_, [Some(yes), Some(no)]) if [no, yes] == [self.flag(true), self.flag(false)] => self.not(b, condition),
            (_, [Some(yes), Some(no)]) if yes != no => {
                arith::ScalarOp::Select.build(b, &[condition, yes, no], yes.ty())
            }
            (_, [yes, no]) => yes.or(no).expect("one side has it"),
        };
        pairs.iter().map(merged).collect()
    }

    fn build_loop(&mut self, b: Builder<'m>, header: usize, initial: Vec<Value<'m>>) -> Result<Jumps<'m>> {
        let draft = b.op("scf.while").regions(1).build();
        let body = draft.add_block(0, &initial.iter().map(|value| value.ty()).collect_vec());
        let mut jumps = self.block(Builder::at_end(body), header, body.arguments())?;
        let again = jumps.shift_remove(&header).expect("a loop jumps to its header");
        if jumps.is_empty() {
            return Err(Error::new("with these arguments, a loop never ends"));
        }
        let mut jumps = self.settled(jumps);
        let values = jumps.values_mut().flat_map(|jump| jump.arguments.iter_mut().chain([&mut jump.is_taken]));
        let mut leaving = values.filter(|value| value.block() == body).collect_vec();
        let mut passed = again.arguments;
        passed
            .extend(leaving.iter().map(|value| **value).unique().filter(|value| !passed.contains(value)).collect_vec());

        let op = scf::do_while(b, &initial, &passed);
        leaving
            .iter_mut()
            .for_each(|value| **value = op.results()[passed.iter().position(|v| v == *value).expect("passed")]);
        move_ops(body, op.body()).op("scf.condition").operands(&[again.is_taken]).operands(&passed).build();
        body.arguments().into_iter().zip(op.body().arguments()).for_each(|(old, new)| old.replace_uses(new));
        draft.erase();
        Ok(jumps)
    }
}

fn move_ops<'m>(from: Block<'m>, to: Block<'m>) -> Builder<'m> {
    let b = Builder::at_end(to);
    from.ops().into_iter().for_each(|op| b.adopt(op));
    b
}
