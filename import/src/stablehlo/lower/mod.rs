//! StableHLO ops in terms of the [array ops](crate::ops). Calls are inlined and tuples flattened.
//!
//! Each op works out its results' shapes, which must then agree with the declared types. That gives each `?` its size.

mod arrays;
mod calls;
mod shapes;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::shapes::Constraints;
use ropt_dialects::{arith, tensor};
use ropt_ir::{Builder, Dense, Error, Op, Result, Size, Type, Value};

use super::ast::{Block, Function, Operation, Program, TensorType, ValueId, ValueType};
use super::literal;
use crate::ops::{Array, ArrayBuilder, ArrayShape, Level, ensure, scalar};
use crate::signature::Signature;

const MAX_DEPTH: usize = 128;
const MAX_INLINED_OPS: usize = 1_000_000;

struct Importer<'p, 'm> {
    program: &'p Program<'p>,
    constraints: &'p RefCell<Constraints>,
    /// The leaves of each value, from the latest time that its op was built.
    values: RefCell<HashMap<ValueId, Vec<Array<'m>>>>,
    /// The elements of short integer tensors, where they follow from constants and sizes.
    known: RefCell<HashMap<Value<'m>, Vec<Option<Size>>>>,
    /// The operands of each such tensor that is a sum.
    sums: RefCell<HashMap<Value<'m>, [Array<'m>; 2]>>,
    depth: Cell<usize>,
    /// How many loops and branches enclose the current op.
    conditions: Cell<usize>,
    ops: Cell<usize>,
}

/// One op that is being lowered.
struct Site<'i, 'p, 'm> {
    importer: &'i Importer<'p, 'm>,
    op: &'p Operation<'p>,
    ops: ArrayBuilder<'p, 'm>,
    level: Level,
    /// The leaves of all operands.
    operands: Vec<Array<'m>>,
    /// The leaves of all results, as declared.
    declared: Vec<&'p TensorType>,
}

pub fn entry_function<'p>(
    module: Op,
    program: &'p Program<'p>,
    entry: &'p Function<'p>,
    signature: &Signature,
    constraints: &'p RefCell<Constraints>,
) -> Result<()> {
    let (values, known, sums, [depth, conditions, ops]) = Default::default();
    let importer = Importer { program, constraints, values, known, sums, depth, conditions, ops };
    let b = Builder::at_end(module.body()).located(&entry.location);
    signature.build(b, |b, arguments| importer.call(b, entry, arguments, Level::Tensors))
}

impl<'p, 'm> Importer<'p, 'm> {
    fn call(
        &self,
        b: Builder<'m>,
        callee: &'p Function<'p>,
        arguments: &[Array<'m>],
        level: Level,
    ) -> Result<Vec<Array<'m>>> {
        let results = self.block(b, &callee.body, arguments, level)?;
        let declared = callee.results.iter().flat_map(|(ty, _)| ty.leaves()).collect_vec();
        self.as_declared(b, &format!("@{} returns", callee.name), &results, &declared)
    }

    /// Builds the ops of a block, and returns what it passes on.
    fn block(
        &self,
        b: Builder<'m>,
        block: &'p Block<'p>,
        arguments: &[Array<'m>],
        level: Level,
    ) -> Result<Vec<Array<'m>>> {
        ensure(
            self.depth.get() < MAX_DEPTH,
            format!("calls are recursive, or calls and regions nest more than {MAX_DEPTH} deep"),
        )?;
        self.ops.update(|count| count + block.operations.len());
        ensure(
            self.ops.get() <= MAX_INLINED_OPS,
            format!("with calls inlined, the program has more than {MAX_INLINED_OPS} ops"),
        )?;
        let parameters = block.arguments.iter().map(|argument| argument.value).collect_vec();
        let declared = self.program.leaves(parameters.iter().copied());
        self.define(&parameters, &self.as_declared(b, "the region or function gets", arguments, &declared)?);

        self.depth.update(|depth| depth + 1);
        let (terminator, operations) = block.operations.split_last().expect("the parser has found a terminator");
        for op in operations {
            let b = b.located(&op.location);
            let lower = || {
                let (operands, declared) =
                    (self.operands(b, op, level)?, self.program.leaves(op.results.iter().copied()));
                let site =
                    Site { importer: self, op, ops: ArrayBuilder::new(b, self.constraints), level, operands, declared };
                let results =
                    self.as_declared(b, &format!("this {} gives", op.name), &site.lower()?, &site.declared)?;
                site.fold(&results).map(|()| results)
            };
            self.define(&op.results, &lower().map_err(|error| error.or_at(&op.location))?);
        }
        self.depth.update(|depth| depth - 1);
        self.operands(b, terminator, level)
    }

    fn define(&self, values: &[ValueId], mut leaves: &[Array<'m>]) {
        for &value in values {
            let own;
            (own, leaves) = leaves.split_at(self.program.types[value].leaves().len());
            self.values.borrow_mut().insert(value, own.to_vec());
        }
    }

    fn operands(&self, b: Builder<'m>, op: &Operation, level: Level) -> Result<Vec<Array<'m>>> {
        let arrays = op.operands.iter().flat_map(|operand| self.values.borrow()[operand].clone());
        let usable = |array: Array<'m>| match (array.value.ty(), level) {
            // A region on scalars may use values from outside it.
            (Type::Tensor(shape, _), Level::Scalars) => {
                ensure(shape.is_empty(), "only scalars may be used in this region")?;
                Ok(array.map(|plane| match arith::constant_number(plane) {
                    Some(number) => arith::constant(b, number),
                    None => tensor::extract(b, plane, &[]),
                }))
            }
            _ => Ok(ArrayBuilder::new(b, self.constraints).up_to_date(array)),
        };
        arrays.map(usable).collect()
    }

    /// Requires arrays to have the declared types.
    fn as_declared(
        &self,
        b: Builder<'m>,
        what: &str,
        arrays: &[Array<'m>],
        declared: &[&TensorType],
    ) -> Result<Vec<Array<'m>>> {
        let why = || {
            let (actual, declared) = (arrays.iter().map(|array| array.shape()).join(", "), declared.iter().join(", "));
            format!("{what} ({actual}), but is declared with ({declared})")
        };
        if !arrays.iter().map(|it| (it.element, it.rank())).eq(declared.iter().map(|it| (it.element, it.dims.len()))) {
            return Err(Error::new(why()));
        }
        let conformed = |(&array, ty): (&Array<'m>, &&TensorType)| {
            let dims = izip!(array.dims(), &ty.dims).map(|(size, dim)| dim.unwrap_or(size)).collect_vec();
            ArrayBuilder::new(b, self.constraints).conformed(array, &dims, why)
        };
        izip!(arrays, declared).map(conformed).collect()
    }
}

impl<'p, 'm> Site<'_, 'p, 'm> {
    fn lower(&self) -> Result<Vec<Array<'m>>> {
        let is_empty = |ty: &&TensorType| ty.dims.contains(&Some(0)) && !ty.dims.contains(&None);
        match self.op.name {
            "stablehlo.tuple" | "stablehlo.optimization_barrier" | "stablehlo.after_all" | "stablehlo.create_token" => {
                Ok(self.operands.clone())
            }
            "sdy.sharding_constraint" | "sdy.reshard" => Ok(self.operands.clone()),
            "sdy.sharding_group" => Ok(Vec::new()),
            "stablehlo.get_tuple_element" => self.tuple_element(),
            "func.call" => self.call("callee"),
            "stablehlo.composite" => self.composite(),
            "stablehlo.custom_call" => self.custom_call(),
            _ if self.level == Level::Scalars && self.declared.iter().any(|ty| !ty.dims.is_empty()) => {
                Err(Error::new("only scalars may be used in this region"))
            }
            // linalg does not define loops of zero iterations, and an empty result needs no computation.
            _ if !self.declared.is_empty() && self.declared.iter().all(is_empty) => {
                self.declared.iter().map(|ty| Ok(self.ops.empty(&ty.static_dims()?, ty.element))).collect()
            }
            "stablehlo.constant" | "chlo.constant" => Ok(vec![self.constant()?]),
            "stablehlo.broadcast_in_dim" | "stablehlo.reshape" if self.level == Level::Scalars => {
                Ok(self.operands.clone())
            }
            "chlo.constant_like" => Ok(vec![self.constant_like()?]),
            name if self.level == Level::Scalars => Ok(vec![self.elementwise(name)?]),
            _ => self.on_arrays(),
        }
    }

    /// The operands, which must be `N` arrays.
    fn arrays<const N: usize>(&self) -> Result<[Array<'m>; N]> {
        let message = |_| Error::new(format!("{} takes {N} operand{}", self.op.name, if N == 1 { "" } else { "s" }));
        self.operands[..].try_into().map_err(message)
    }

    /// The declared type of the only result.
    fn result(&self) -> Result<&'p TensorType> {
        self.declared
            .iter()
            .copied()
            .exactly_one()
            .map_err(|_| Error::new(format!("{} gives one tensor", self.op.name)))
    }

    /// The elementwise op of the given name. One whose name starts with `chlo.broadcast_` broadcasts as NumPy does.
    fn elementwise(&self, name: &str) -> Result<Array<'m>> {
        let plain = match name.strip_prefix("chlo.broadcast_") {
            Some("next_after") => "chlo.next_after".to_owned(),
            Some(plain) => format!("stablehlo.{plain}"),
            None => name.to_owned(),
        };
        let op = self.op.elementwise(&plain, self.result()?.element)?;
        let op = op.ok_or_else(|| Error::new(format!("the op '{name}' is not supported in a region on scalars")))?;
        match self.level {
            Level::Scalars => scalar::apply(self.ops.b, op, &self.operands),
            Level::Tensors if plain != name => self.ops.elementwise(op, &self.ops.broadcast_together(&self.operands)?),
            Level::Tensors => self.ops.elementwise(op, &self.operands),
        }
    }

    fn tuple_element(&self) -> Result<Vec<Array<'m>>> {
        let types = self.op.operands.iter().map(|&operand| &self.importer.program.types[operand]);
        let Ok(ValueType::Tuple(members)) = types.exactly_one() else {
            return Err(Error::new("get_tuple_element takes one tuple"));
        };
        let index = usize::try_from(self.op.integer("index")?).ok().filter(|&index| index < members.len());
        let index = index.ok_or_else(|| Error::new(format!("the tuple has {} elements", members.len())))?;
        let skipped = members[..index].iter().map(|member| member.leaves().len()).sum();
        Ok(self.operands[skipped..][..members[index].leaves().len()].to_vec())
    }

    fn constant(&self) -> Result<Array<'m>> {
        let (ty, text) = (self.result()?, self.op.required("value")?);
        let shape = ArrayShape { element: ty.element, dims: ty.static_dims()? };
        if self.op.elements.get().is_none() {
            ensure(
                literal::type_of(text)?.is_none_or(|own| own == *ty),
                "the value and the result are of different types",
            )?;
            let elements = literal::parse(text, &shape, Some(self.importer.program))?;
            self.op.elements.get_or_init(|| elements);
        }
        Ok(self.ops.constant(&shape, self.op.elements.get().expect("it has been set"), self.level))
    }

    fn constant_like(&self) -> Result<Array<'m>> {
        let ([like], element) = (self.arrays()?, self.result()?.element);
        let number = Dense::splat(literal::number(&mut self.op.required("value")?, element.real())?);
        ensure(!element.is_complex(), "constant_like is not supported on complex numbers")?;
        let scalar = self.ops.constant(&ArrayShape { element, dims: Vec::new() }, &number, Level::Scalars);
        let is_scalar = self.level == Level::Scalars;
        Ok(scalar.map(|it| if is_scalar { it } else { ropt_dialects::linalg::fill(self.ops.b, it, &like.dims()) }))
    }
}
