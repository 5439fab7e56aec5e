//! Symbolic execution: runs a function with concrete control flow and symbolic data, which gives a formula for each
//! element.
//!
//! `for (i = 0; i < 2; i++) y[i] = x[1 - i] * 3;` gives `y[0] = x[1] * 3` and `y[1] = x[0] * 3`. Both have the same
//! [`Form`], `x[_] * 3`.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::arith::{self, ScalarOp};
use ropt_ir::{Block, Error, Number, Op, Result, Scalar, Value};

use super::{Refusal, is_interface, out_of_bounds};
use crate::llvm::arguments::Flow;
use crate::llvm::memory::{Buffer, Home};

const MAX_STEPS: u64 = 1 << 26;
pub(super) const MAX_NODES: usize = 1 << 22;
const MAX_ELEMENTS: i64 = 1 << 20;

/// A value: a number, or a position in [`Trace::nodes`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Known(Number),
    Node(u32),
}

/// A formula without the positions that it reads. Its operands are positions in [`Trace::forms`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Number(Number),
    /// An element of what a buffer held at the start.
    Read(usize),
    Op(ScalarOp, Scalar, Vec<u32>),
}

pub(super) struct Node {
    pub form: u32,
    /// For a read, the position. For an op, where its operands start in [`Trace::operands`].
    pub at: u32,
}

#[derive(Default)]
pub(super) struct Trace {
    pub forms: IndexSet<Form>,
    pub nodes: Vec<Node>,
    pub operands: Vec<Cell>,
    /// What has been stored in each element of each buffer.
    pub memory: Vec<Vec<Option<Cell>>>,
}

/// An op, compiled for the interpreter. Each value is the number of a register.
enum Step {
    Compute { op: ScalarOp, ty: Scalar, operands: Vec<usize>, result: usize },
    Load { buffer: usize, index: usize, result: usize },
    Store { buffer: usize, index: usize, value: usize },
    Choose { condition: usize, sides: [Body; 2], results: Vec<usize> },
    Repeat { initial: Vec<usize>, parameters: Vec<usize>, body: Body, results: Vec<usize> },
}

struct Body {
    steps: Vec<Step>,
    /// The operands of the terminator.
    passed: Vec<usize>,
}

enum Stop {
    Refused(Refusal),
    Failed(Error),
}

struct Interpreter<'a, 'm> {
    buffers: &'a [Buffer],
    memrefs: &'a [Value<'m>],
    numbers: HashMap<Value<'m>, usize>,
    registers: Vec<Cell>,
    moved: Vec<Cell>,
    trace: Trace,
    steps: u64,
}

pub(super) fn run<'m>(body: Block<'m>, memrefs: &[Value<'m>], buffers: &[Buffer]) -> Result<Result<Trace, Refusal>> {
    let written = |buffer: &Buffer| if buffer.is_written || buffer.is_output() { buffer.length() } else { 0 };
    if buffers.iter().map(written).sum::<i64>() > MAX_ELEMENTS {
        return Ok(Err(format!("it writes more than {MAX_ELEMENTS} elements")));
    }
    let trace = Trace {
        memory: buffers.iter().map(|buffer| vec![None; written(buffer) as usize]).collect(),
        ..Trace::default()
    };
    let mut interpreter =
        Interpreter { buffers, memrefs, numbers: HashMap::new(), registers: vec![], moved: vec![], trace, steps: 0 };
    match interpreter.compile(body).and_then(|body| interpreter.run(&body)) {
        Err(Stop::Failed(error)) => return Err(error),
        Err(Stop::Refused(refusal)) => return Ok(Err(refusal)),
        Ok(()) => {}
    }
    for buffer in buffers.iter().positions(Buffer::is_output) {
        for position in 0..buffers[buffer].length() as usize {
            interpreter.trace.memory[buffer][position] = Some(interpreter.load(buffer, position));
        }
    }
    Ok(Ok(interpreter.trace))
}

impl Trace {
    pub fn form(&self, cell: Cell) -> Form {
        match cell {
            Cell::Known(number) => Form::Number(number),
            Cell::Node(node) => self.forms[self.nodes[node as usize].form as usize].clone(),
        }
    }

    fn node(&mut self, form: Form, at: usize) -> Cell {
        self.nodes.push(Node { form: self.forms.insert_full(form).0 as u32, at: at as u32 });
        Cell::Node(self.nodes.len() as u32 - 1)
    }

    fn op(&mut self, op: ScalarOp, ty: Scalar, operands: impl Iterator<Item = Cell>) -> Cell {
        let start = self.operands.len();
        self.operands.extend(operands);
        let form = |cell: &Cell| match *cell {
            Cell::Known(number) => self.forms.insert_full(Form::Number(number)).0 as u32,
            Cell::Node(node) => self.nodes[node as usize].form,
        };
        let forms = self.operands[start..].iter().map(form).collect();
        self.node(Form::Op(op, ty, forms), start)
    }
}

impl<'m> Interpreter<'_, 'm> {
    fn registers(&mut self, values: &[Value<'m>]) -> Vec<usize> {
        let register = |&value: &Value<'m>| {
            *self.numbers.entry(value).or_insert_with(|| {
                self.registers.push(Cell::Known(arith::constant_number(value).unwrap_or(Number::int(Scalar::I1, 0))));
                self.registers.len() - 1
            })
        };
        values.iter().map(register).collect()
    }

    fn compile(&mut self, block: Block<'m>) -> Result<Body, Stop> {
        let ops =
            block.ops().into_iter().dropping_back(1).filter(|&op| !is_interface(op) && op.name() != "arith.constant");
        let steps = ops.map(|op| self.step(op)).try_collect()?;
        Ok(Body { steps, passed: self.registers(&block.terminator().map(Op::operands).unwrap_or_default()) })
    }

    fn step(&mut self, op: Op<'m>) -> Result<Step, Stop> {
        let (operands, results) = (self.registers(&op.operands()), self.registers(&op.results()));
        let buffer =
            |at| self.memrefs.iter().position(|&memref| memref == op.operand(at)).expect("every memref is a buffer");
        Ok(match (op.name(), ScalarOp::of(op)) {
            (_, Some(kind)) => Step::Compute {
                op: kind,
                ty: op.result().ty().element().expect("it is a number"),
                operands,
                result: results[0],
            },
            ("memref.load", _) => Step::Load { buffer: buffer(0), index: operands[1], result: results[0] },
            ("memref.store", _) => Step::Store { buffer: buffer(1), index: operands[2], value: operands[0] },
            ("scf.if", _) => {
                let sides = [self.compile(op.blocks()[0])?, self.compile(op.blocks()[1])?];
                Step::Choose { condition: operands[0], sides, results }
            }
            ("scf.while", _) => {
                let parameters = self.registers(&op.body().arguments());
                Step::Repeat { initial: operands, parameters, body: self.compile(op.body())?, results }
            }
            (name, _) => return Err(Stop::Refused(format!("'{name}' cannot be followed"))),
        })
    }

    fn known(&self, register: usize, what: &str) -> Result<Number, Stop> {
        match self.registers[register] {
            Cell::Known(number) => Ok(number),
            Cell::Node(_) => Err(Stop::Refused(format!("{what} depends on the data"))),
        }
    }

    fn position(&self, buffer: usize, index: usize) -> Result<usize, Stop> {
        let (position, buffer) = (self.known(index, "an index")?.signed(), &self.buffers[buffer]);
        if (0..buffer.length()).contains(&position) {
            Ok(position as usize)
        } else {
            Err(Stop::Failed(out_of_bounds(buffer, position)))
        }
    }

    fn load(&mut self, buffer: usize, position: usize) -> Cell {
        let Buffer { home, element, .. } = &self.buffers[buffer];
        match (self.trace.memory[buffer].get(position), home) {
            (Some(&Some(cell)), _) => cell,
            (_, Home::Global(contents)) if !element.is_float() => Cell::Known(contents.get(position)),
            (_, Home::Shared(Flow::In | Flow::InOut) | Home::Global(_)) => {
                self.trace.node(Form::Read(buffer), position)
            }
            _ => Cell::Known(Number::int(*element, 0)),
        }
    }

    fn assign(&mut self, targets: &[usize], sources: &[usize]) {
        self.moved.extend(sources.iter().map(|&source| self.registers[source]));
        targets.iter().zip(self.moved.drain(..)).for_each(|(&target, cell)| self.registers[target] = cell);
    }

    fn compute(&mut self, op: ScalarOp, ty: Scalar, operands: &[usize]) -> Cell {
        let cell = |position: usize| operands.get(position).map(|&register| self.registers[register]);
        let known = match (cell(0), cell(1), cell(2)) {
            (Some(Cell::Known(condition)), yes, no) if op == ScalarOp::Select => {
                if condition.bits() == 1 {
                    yes
                } else {
                    no
                }
            }
            (Some(Cell::Known(a)), None, _) => op.evaluate(&[a], ty).map(Cell::Known),
            (Some(Cell::Known(a)), Some(Cell::Known(b)), None) => op.evaluate(&[a, b], ty).map(Cell::Known),
            _ => None,
        };
        known.unwrap_or_else(|| self.trace.op(op, ty, operands.iter().map(|&register| self.registers[register])))
    }

    fn run(&mut self, body: &Body) -> Result<(), Stop> {
        self.steps += 1 + body.steps.len() as u64;
        if self.steps > MAX_STEPS || self.trace.nodes.len() > MAX_NODES {
            return Err(Stop::Refused(format!(
                "it takes more than {MAX_STEPS} steps or {MAX_NODES} operations on data"
            )));
        }
        for step in &body.steps {
            match step {
                Step::Compute { op, ty, operands, result } => {
                    self.registers[*result] = self.compute(*op, *ty, operands)
                }
                &Step::Load { buffer, index, result } => {
                    self.registers[result] = self.load(buffer, self.position(buffer, index)?)
                }
                &Step::Store { buffer, index, value } => {
                    let position = self.position(buffer, index)?;
                    self.trace.memory[buffer][position] = Some(self.registers[value]);
                }
                Step::Choose { condition, sides, results } => {
                    let side = &sides[usize::from(self.known(*condition, "a branch")?.bits() == 0)];
                    self.run(side)?;
                    self.assign(results, &side.passed);
                }
                Step::Repeat { initial, parameters, body, results } => {
                    self.assign(parameters, initial);
                    self.run(body)?;
                    while self.known(body.passed[0], "a loop's length")?.bits() == 1 {
                        self.assign(parameters, &body.passed[1..]);
                        self.run(body)?;
                    }
                    self.assign(results, &body.passed[1..]);
                }
            }
        }
        Ok(())
    }
}
