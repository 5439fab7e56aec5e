//! Inference through branches and loops.

use itertools::{Itertools, izip};
use ropt_dialects::shapes;
use ropt_ir::{Block, Op, Result, Size, Type, Value};

use super::infer::{Scope, Walk};

impl<'m> Walk<'_, 'm> {
    pub(super) fn branch(&mut self, op: Op<'m>) -> Result<()> {
        let (condition, blocks, outer) = (self.found.exact_number(op.operand(0)), op.blocks(), self.scope);
        if let Some(constant) = condition.and_then(Size::constant) {
            let Some(&taken) = blocks.get(usize::from(constant == 0)) else { return Ok(()) };
            self.block(taken)?;
            for (result, passed) in izip!(op.results(), taken.passed()) {
                self.shape(passed).map_or(Ok(()), |shape| self.set_shape(result, shape))?;
                self.found.numbers.extend(self.found.exact_number(passed).map(|number| (result, vec![Some(number)])));
            }
            self.pass_to(taken, &op.results());
            return Ok(());
        }
        for (&block, is_first) in izip!(&blocks, [true, false]) {
            let scope = match condition.map(|holds| if is_first { holds } else { Size(1) - holds }) {
                Some(holds) => {
                    Scope { is_taken: outer.is_taken.min(holds), is_reached: outer.is_reached.min(holds), ..outer }
                }
                None => Scope { is_certain: false, ..outer },
            };
            self.block_in(scope, block)?;
        }
        let choose =
            |yes: Size, no: Size| if yes == no { Some(yes) } else { shapes::select(condition?, Some(yes), Some(no)) };
        for (position, result) in op.results().into_iter().enumerate() {
            let [yes, no] = [0, 1].map(|side| blocks[side].passed()[position]);
            let shapes = self.shape(yes).zip(self.shape(no)).filter(|(yes, no)| yes.len() == no.len());
            let shape =
                shapes.and_then(|(yes, no)| izip!(yes, no).map(|(a, b)| Some(choose(Size(a), Size(b))?.0)).collect());
            shape.map_or(Ok(()), |shape| self.set_shape(result, shape))?;
            let number = self.found.exact_number(yes).zip(self.found.exact_number(no)).and_then(|(a, b)| choose(a, b));
            self.found.numbers.extend(number.map(|number| (result, vec![Some(number)])));
        }
        blocks.into_iter().for_each(|block| self.pass_to(block, &op.results()));
        Ok(())
    }

    pub(super) fn for_loop(&mut self, op: Op<'m>) -> Result<()> {
        let (operands, body) = (op.operands(), op.body());
        let (bounds, inits) = operands.split_at(operands.len() - op.results().len());
        let carried = &body.arguments()[1..];
        self.enter(op, inits, carried)?;
        let bound = |position: usize| self.found.exact_number(bounds[position]);
        let is_signed = op.name() == "scf.for" && op.attr("unsignedCmp").is_none();
        let runs = is_signed.then(|| shapes::at_least(bound(1)?, bound(0)?.checked_add(1)?)).flatten();
        let scope = match runs {
            Some(runs) => Scope { is_reached: self.scope.is_reached.min(runs), ..self.scope },
            None => Scope { is_certain: false, ..self.scope },
        };
        self.block_in(scope, body)?;
        for (&argument, next, result) in izip!(carried, body.passed(), op.results()) {
            if let Some(shape) = self.repeat(argument, next)? {
                self.set_shape(result, shape)?;
            }
        }
        self.pass_to(body, carried);
        Ok(())
    }

    pub(super) fn while_loop(&mut self, op: Op<'m>) -> Result<()> {
        let [before, after] = [0, 1].map(|region| op.blocks()[region]);
        self.enter(op, &op.operands(), &before.arguments())?;
        self.block(before)?;
        let passed = before.passed();
        for (&value, argument) in izip!(&passed[1..], after.arguments()) {
            self.shape(value).map_or(Ok(()), |shape| self.set_shape(argument, shape))?;
        }
        self.pass_to(before, &[&passed[..1], &after.arguments()].concat());
        self.block_in(Scope { is_certain: false, ..self.scope }, after)?;
        let varying = self.newly_varying.len();
        izip!(before.arguments(), after.passed())
            .try_for_each(|(argument, next)| self.repeat(argument, next).map(drop))?;
        self.pass_to(after, &before.arguments());
        if self.newly_varying.len() == varying {
            for (argument, result) in izip!(after.arguments(), op.results()) {
                self.shape(argument).map_or(Ok(()), |shape| self.set_shape(result, shape))?;
            }
        }
        Ok(())
    }

    /// Gives the carried tensors of a loop the shapes that they start with.
    fn enter(&mut self, op: Op<'m>, inits: &[Value<'m>], carried: &[Value<'m>]) -> Result<()> {
        let varying = self.varying;
        for (&init, &argument) in izip!(inits, carried).filter(|(_, argument)| !varying.contains(argument)) {
            self.shape(init).map_or(Ok(()), |shape| self.set_shape(argument, shape))?;
        }
        let bounds = op.operands().into_iter().dropping_back(inits.len());
        let types = bounds.chain(carried.iter().copied()).map(|value| self.new_type(value)).collect();
        self.found.operand_types.insert(op, types);
        Ok(())
    }

    /// The shape of a carried tensor, if the next iteration gets the same.
    fn repeat(&mut self, argument: Value<'m>, next: Value<'m>) -> Result<Option<Vec<i64>>> {
        let Some(shape) = self.shape(argument) else { return Ok(None) };
        match self.shape(next) {
            Some(next) if matches!(argument.ty(), Type::Tensor(..)) => {
                self.equate_shapes(&next, &shape, "a carried tensor")?
            }
            Some(next) if next == shape => {}
            None if matches!(argument.ty(), Type::Tensor(..)) => {}
            _ => {
                self.newly_varying.push(argument);
                return Ok(None);
            }
        }
        Ok(Some(shape))
    }

    /// Makes a block pass on values of the types of `targets`.
    fn pass_to(&mut self, block: Block<'m>, targets: &[Value<'m>]) {
        let types = targets.iter().map(|&target| self.new_type(target)).collect_vec();
        self.found.operand_types.extend(block.terminator().map(|terminator| (terminator, types)));
    }
}
