//! HLO instructions as linalg, tensor and scf ops. Calls are inlined and tuples flattened.
//!
//! Each op checks its operands, and works out its result's shape, which must then be the one declared.

mod batch_norm;
mod contraction;
mod control;
mod elementwise;
mod gamma;
mod indexing;
mod layout;
mod reduction;
mod scalar;
mod sort;

use std::cell::Cell;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::{func, tensor};
use ropt_ir::{Builder, Error, Op, Result, Value};

use super::ast::{ArrayShape, Computation, Element, Instruction, Program, Shape};
use super::source::Cursor;
use super::{literal, opcodes};

const MAX_CALL_DEPTH: usize = 128;
const MAX_INLINED_INSTRUCTIONS: usize = 1_000_000;

/// A tensor, or in the body of a reduction or the like a scalar, with the element type that HLO gives it.
#[derive(Clone, Copy)]
struct Array<'m> {
    value: Value<'m>,
    element: Element,
}

impl<'m> Array<'m> {
    fn dims(self) -> Vec<i64> {
        self.value.ty().shape().to_vec()
    }

    fn rank(self) -> usize {
        self.dims().len()
    }

    fn shape(self) -> ArrayShape {
        ArrayShape { element: self.element, dims: self.dims() }
    }

    fn with(self, value: Value<'m>) -> Self {
        Self { value, ..self }
    }

    fn expr(self, b: Builder<'m>) -> Expr<'m> {
        Expr::new(b, self.value)
    }
}

/// Whether values are whole tensors, or the scalars inside a loop body.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Tensors,
    Scalars,
}

struct Importer<'p> {
    program: &'p Program<'p>,
    depth: Cell<usize>,
    instructions: Cell<usize>,
}

/// One instruction that is being lowered.
struct Site<'p, 'm> {
    importer: &'p Importer<'p>,
    computation: &'p Computation<'p>,
    instruction: &'p Instruction<'p>,
    b: Builder<'m>,
    /// The leaves of each operand.
    operands: Vec<Vec<Array<'m>>>,
}

pub fn entry_function(module: Op, program: &Program) -> Result<()> {
    let entry = &program.computations[program.entry];
    let (parameters, results) = (entry.parameter_leaves(), entry.result_leaves());
    let types = |shapes: &[&ArrayShape]| shapes.iter().map(|shape| shape.tensor_type()).collect_vec();
    let b = Builder::at_end(module.body()).located(&entry.location);
    let function = func::function(b, "main", &types(&parameters), &types(&results));
    let names = |shapes: &Vec<&ArrayShape>| shapes.iter().map(|shape| shape.element.to_string()).collect();
    func::set_outside_types(function, [&parameters, &results].map(names));

    let arguments = function.body().arguments().into_iter().zip(&parameters);
    let arguments = arguments.map(|(value, shape)| Array { value, element: shape.element }).collect_vec();
    let importer = Importer { program, depth: Cell::new(0), instructions: Cell::new(0) };
    let body = Builder::at_end(function.body());
    let results = importer.inline(body, entry, &arguments, Level::Tensors)?;
    func::return_values(body, &values(&results));
    Ok(())
}

pub fn check_size(dims: &[i64]) -> Result<()> {
    let count = dims.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1)));
    ensure(dims.iter().all(|&size| size >= 0), "a dimension cannot be negative")?;
    ensure(count.is_some_and(|count| count <= 1 << 40), "an array may have at most 2^40 elements")
}

/// The caller adds the instruction's location to the error.
fn ensure(condition: bool, message: impl std::fmt::Display) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(message)) }
}

fn ensure_shapes(what: &str, arrays: &[Array], expected: &[&ArrayShape]) -> Result<()> {
    let shapes = arrays.iter().map(|array| array.shape()).collect_vec();
    if shapes.iter().eq(expected.iter().copied()) {
        return Ok(());
    }
    Err(Error::new(format!("{what} must be ({}), not ({})", expected.iter().join(", "), shapes.iter().join(", "))))
}

fn values<'m>(arrays: &[Array<'m>]) -> Vec<Value<'m>> {
    arrays.iter().map(|array| array.value).collect()
}

/// New values with the element types of `like`.
fn retyped<'m>(like: &[Array<'m>], values: impl IntoIterator<Item = Value<'m>>) -> Vec<Array<'m>> {
    like.iter().zip(values).map(|(array, value)| array.with(value)).collect()
}

impl<'p> Importer<'p> {
    fn callee(&self, name: &mut Cursor) -> Result<&'p Computation<'p>> {
        let start = *name;
        let name = name.name("the name of a computation")?;
        self.program.computations.get(name).ok_or_else(|| start.error(format!("there is no computation '{name}'")))
    }

    fn inline<'m>(
        &'p self,
        b: Builder<'m>,
        computation: &'p Computation<'p>,
        arguments: &[Array<'m>],
        level: Level,
    ) -> Result<Vec<Array<'m>>> {
        ensure_shapes("the arguments of the computation", arguments, &computation.parameter_leaves())?;
        ensure(
            self.depth.get() < MAX_CALL_DEPTH,
            format!("calls are recursive or nest more than {MAX_CALL_DEPTH} deep"),
        )?;
        self.instructions.update(|count| count + computation.instructions.len());
        let limit = format!("with calls inlined, the program has more than {MAX_INLINED_INSTRUCTIONS} instructions");
        ensure(self.instructions.get() <= MAX_INLINED_INSTRUCTIONS, limit)?;

        let mut results = vec![Vec::new(); computation.instructions.len()];
        let mut arguments = arguments.iter().copied();
        for &parameter in &computation.parameters {
            results[parameter]
                .extend(arguments.by_ref().take(computation.instructions[parameter].shape.leaves().len()));
        }
        self.depth.update(|depth| depth + 1);
        for (position, instruction) in computation.instructions.iter().enumerate() {
            opcodes::check(instruction)?;
            if instruction.opcode != "parameter" {
                let operands = instruction.operands.iter().map(|&operand| results[operand].clone()).collect();
                let site =
                    Site { importer: self, computation, instruction, b: b.located(&instruction.location), operands };
                results[position] = site.lower_checked(level).map_err(|error| error.or_at(&instruction.location))?;
            }
        }
        self.depth.update(|depth| depth - 1);
        Ok(results.swap_remove(computation.root))
    }
}

impl<'p, 'm> Site<'p, 'm> {
    fn lower_checked(&self, level: Level) -> Result<Vec<Array<'m>>> {
        let results = self.lower(level)?;
        let (declared, opcode) = (self.instruction.shape.leaves(), self.instruction.opcode);
        if !results.iter().map(|array| array.shape()).eq(declared.iter().copied().cloned()) {
            let (actual, declared) = (results.iter().map(|array| array.shape()).join(", "), declared.iter().join(", "));
            return Err(Error::new(format!("this {opcode} gives {actual}, but is declared as {declared}")));
        }
        Ok(results)
    }

    fn lower(&self, level: Level) -> Result<Vec<Array<'m>>> {
        let one = |array: Result<Array<'m>>| array.map(|array| vec![array]);
        let leaves = self.instruction.shape.leaves();
        match self.instruction.opcode {
            "tuple" | "opt-barrier" | "copy" | "after-all" | "add-dependency" | "domain" => Ok(self.operands.concat()),
            "get-tuple-element" => self.tuple_element(),
            "call" | "fusion" => {
                let callee = self.callee(if self.instruction.opcode == "call" { "to_apply" } else { "calls" })?;
                self.importer.inline(self.b, callee, &self.operands.concat(), level)
            }
            opcode if level == Level::Scalars => {
                ensure(leaves.iter().all(|leaf| leaf.dims.is_empty()), "only scalars may be used in this computation")?;
                match opcode {
                    "constant" => self.constant(level),
                    "broadcast" | "reshape" => Ok(self.operands.concat()),
                    "bitcast" => one(scalar::reinterpret(self.arrays::<1>()?[0], self.b, self.result()?.element)),
                    _ => one(scalar::lower(self.b, self.instruction, &self.operands.concat(), self.result()?.element)),
                }
            }
            // linalg does not define loops of zero iterations, and an empty result needs no computation.
            _ if !leaves.is_empty() && leaves.iter().all(|leaf| leaf.dims.contains(&0)) => {
                let empty = |leaf: &&ArrayShape| tensor::empty(self.b, &leaf.dims, leaf.element.scalar);
                Ok(leaves.iter().map(|leaf| Array { value: empty(leaf), element: leaf.element }).collect())
            }
            "constant" => self.constant(level),
            "iota" => one(self.iota()),
            "get-dimension-size" => one(self.dimension_size()),
            "batch-norm-inference" => one(self.batch_norm_inference()),
            "batch-norm-training" => self.batch_norm_training(),
            "batch-norm-grad" => self.batch_norm_grad(),
            "bitcast" => one(self.bitcast()),
            "bitcast-convert" => one(self.bitcast_convert()),
            "broadcast" => one(self.broadcast()),
            "concatenate" => one(self.concatenate()),
            "pad" => one(self.pad()),
            "reshape" => one(self.reshape()),
            "reverse" => one(self.reverse()),
            "slice" => one(self.slice()),
            "transpose" => one(self.transpose()),
            "dot" => one(self.dot()),
            "convolution" => one(self.convolution()),
            "reduce" => self.reduce(),
            "reduce-window" => self.reduce_window(),
            "select-and-scatter" => one(self.select_and_scatter()),
            "dynamic-slice" => one(self.dynamic_slice()),
            "dynamic-update-slice" => one(self.dynamic_update_slice()),
            "gather" => one(self.gather()),
            "scatter" => self.scatter(),
            "sort" => self.sort(),
            "topk" => self.top_k(),
            "while" => self.while_loop(),
            "conditional" => self.conditional(),
            _ => one(self.elementwise()),
        }
    }

    /// The operands, which must be `N` arrays.
    fn arrays<const N: usize>(&self) -> Result<[Array<'m>; N]> {
        let message =
            |_| Error::new(format!("{} takes {N} operand{}", self.instruction.opcode, if N == 1 { "" } else { "s" }));
        self.operands.concat().try_into().map_err(message)
    }

    /// The declared shape, which must be an array.
    fn result(&self) -> Result<&'p ArrayShape> {
        match &self.instruction.shape {
            Shape::Array(array, _) => Ok(array),
            Shape::Tuple(_) => Err(Error::new(format!("{} gives an array, not a tuple", self.instruction.opcode))),
        }
    }

    fn operand_shape(&self, position: usize) -> Option<&'p Shape> {
        self.instruction.operands.get(position).map(|&operand| &self.computation.instructions[operand].shape)
    }

    fn callee(&self, attribute: &str) -> Result<&'p Computation<'p>> {
        self.importer.callee(&mut self.instruction.required(attribute)?)
    }

    /// Inlines the computation named by an attribute on scalars, and checks that it gives the `results` types.
    fn apply(
        &self,
        attribute: &str,
        b: Builder<'m>,
        arguments: &[Array<'m>],
        results: &[Element],
    ) -> Result<Vec<Expr<'m>>> {
        let scalars = self.importer.inline(b, self.callee(attribute)?, arguments, Level::Scalars)?;
        let expected = results.iter().map(|&element| ArrayShape { element, dims: Vec::new() }).collect_vec();
        ensure_shapes(&format!("the result of {attribute}"), &scalars, &expected.iter().collect_vec())?;
        Ok(scalars.into_iter().map(|scalar| scalar.expr(b)).collect())
    }

    fn tuple_element(&self) -> Result<Vec<Array<'m>>> {
        let Some(Shape::Tuple(members)) = self.operand_shape(0) else {
            return Err(Error::new("get-tuple-element takes a tuple"));
        };
        let index = self.instruction.position("index", members.len())?;
        let skipped = members[..index].iter().map(|member| member.leaves().len()).sum();
        Ok(self.operands[0][skipped..][..members[index].leaves().len()].to_vec())
    }

    fn constant(&self, level: Level) -> Result<Vec<Array<'m>>> {
        let arrays = literal::parse(self.instruction.arguments, &self.instruction.shape)?;
        let constants = arrays.into_iter().zip(self.instruction.shape.leaves()).map(|(elements, shape)| {
            let value = match level {
                Level::Tensors => arith::dense(self.b, &shape.tensor_type(), elements),
                Level::Scalars => arith::constant(self.b, elements.get(0)),
            };
            Array { value, element: shape.element }
        });
        Ok(constants.collect())
    }
}
