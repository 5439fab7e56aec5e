//! The array and the index behind each access.

use itertools::{Itertools, izip};
use ropt_dialects::func;
use ropt_ir::{AffineExpr, Op, Type, Value};

use super::Reader;
use crate::nests::Refusal;
use crate::nests::model::{Access, Array};
use crate::nests::sets::{greatest, least};

/// The buffer that an op gives another shape.
pub(in crate::nests) fn reshaped(op: Op<'_>) -> Option<Value<'_>> {
    let reshapes = ["memref.reinterpret_cast", "memref.collapse_shape", "memref.expand_shape", "memref.cast"];
    let count =
        |value: Value| if let Type::MemRef(shape, _) = value.ty() { Some(shape.iter().product::<i64>()) } else { None };
    (reshapes.contains(&op.name()) && count(op.result())? == count(op.operand(0))?).then(|| op.operand(0))
}

fn origin(buffer: Value) -> Value {
    std::iter::successors(Some(buffer), |buffer| reshaped(buffer.producer()?)).last().unwrap_or(buffer)
}

/// How remarks name a buffer. `None` if it may overlap another one.
fn name(origin: Value, is_written: bool) -> Option<String> {
    let argument =
        |value: Value| Some(format!("argument {}", value.block().arguments().iter().position(|&own| own == value)?));
    let Some(op) = origin.producer() else {
        // The caller of a program keeps its arrays apart. Another function need not.
        let function =
            Some(origin.block().parent()).filter(|op| op.name() == "func.func" && op.body() == origin.block())?;
        let calls_it = |call: &Op| call.attr("callee").is_some_and(|name| name.as_str() == Some(&func::name(function)));
        return argument(origin).filter(|_| !function.root().find("func.call").iter().any(calls_it));
    };
    let stored = origin.users().into_iter().find(|user| user.name() == "bufferization.materialize_in_destination");
    match op.name() {
        "memref.alloc" | "memref.alloca" => {}
        "bufferization.to_buffer" if op.attr("read_only").is_some() && !is_written => {}
        "memref.get_global" if !is_written => {}
        _ => return None,
    }
    let source = stored.unwrap_or(op).operands().first().copied().filter(|source| source.ty().is_tensor());
    Some(source.and_then(argument).unwrap_or_else(|| format!("a {}", origin.ty())))
}

impl<'m> Reader<'m> {
    /// An array of rank 0 for a value.
    pub(super) fn new_temporary(&mut self, like: Value<'m>) -> Result<Access, Refusal> {
        let Type::Scalar(element) = like.ty() else {
            return Err(Refusal::new(format!("it passes on a {}", like.ty())));
        };
        self.arrays.push(Array::temporary(Vec::new(), element));
        Ok(Access { array: self.arrays.len() - 1, index: Vec::new() })
    }

    /// Reads the buffer and the index of a load or a store, and proves that the index is in range. `always_runs` says
    /// that no condition on data is around it.
    pub(super) fn access(
        &mut self,
        op: Op<'m>,
        is_store: bool,
        always_runs: bool,
        scope: usize,
    ) -> Result<Access, Refusal> {
        let operands = op.operands().split_off(is_store.into());
        let (buffer, origin) = (operands[0], origin(operands[0]));
        let Type::MemRef(shape, _) = buffer.ty() else {
            return Err(Refusal::new(format!("{} has no static shape and plain layout", buffer.ty())));
        };
        let array = self.array(origin, is_store)?;
        let index = match op.dialect() {
            "affine" => op.affine_attr("map").and_then(|map| self.apply(&map, &operands[1..], scope)),
            _ => operands[1..].iter().map(|&index| self.exact(index, true, scope)).collect(),
        };
        let name = self.arrays[array].name.clone();
        let index = index.ok_or_else(|| Refusal::new(format!("an index into {name} is not affine")))?;
        let own_shape = self.arrays[array].shape.clone();
        let reshaped = match shape == own_shape {
            true => Some(index),
            false => {
                let strides = (1..=shape.len()).map(|inner| shape[inner..].iter().product());
                let parts: Option<Vec<_>> =
                    izip!(index, strides).map(|(at, stride)| super::integers::times(at, stride)).collect();
                parts.and_then(|parts| {
                    self.delinearize(parts.into_iter().fold(0.into(), |sum, part| sum + part), &own_shape, scope)
                })
            }
        };
        let is_inside =
            |index: &Vec<AffineExpr>| izip!(index, &own_shape).all(|(at, &size)| self.prove_within(scope, at, 0, size));
        if let Some(index) = reshaped.clone().filter(is_inside) {
            return Ok(Access { array, index });
        }
        self.flat.extend((own_shape.len() > 1).then_some(origin));
        let outside =
            reshaped.filter(|_| always_runs).and_then(|index| self.position_outside(&index, &own_shape, scope));
        let fault = outside
            .map(|at| op.error(format!("{name} has {} elements, but is accessed at element {at}", own_shape[0])));
        Err(Refusal { fault, ..Refusal::new(format!("an index into {name} cannot be proved to stay in range")) })
    }

    /// A position outside a flat array that an index takes, whatever the inputs are.
    fn position_outside(&self, index: &[AffineExpr], shape: &[i64], scope: usize) -> Option<i64> {
        let ([position], &[length], true) = (index, shape, self.parameters.is_empty()) else { return None };
        let (points, space) = (&self.scopes[scope].points, self.scopes[scope].space());
        [least, greatest]
            .iter()
            .filter_map(|end| end(points, space, position).ok()?)
            .find(|at| !(0..length).contains(at))
    }

    fn array(&mut self, origin: Value<'m>, is_written: bool) -> Result<usize, Refusal> {
        let known = self.origins.get(&origin).copied();
        if let Some(array) = known.filter(|_| !is_written) {
            return Ok(array);
        }
        let name = name(origin, is_written)
            .ok_or_else(|| Refusal::new(format!("a {} may overlap another buffer", origin.ty())))?;
        let Type::MemRef(shape, element) = origin.ty() else { unreachable!("a reshaped buffer has a plain type") };
        if shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size)).is_none_or(|count| count > 1 << 32) {
            return Err(Refusal::new(format!("{name} has more than 2^32 elements")));
        }
        let is_allocated = origin.producer().is_some_and(|op| op.name().starts_with("memref.alloc"));
        if self.is_inside(origin) && !is_allocated {
            return Err(Refusal::new(format!("{name} is made in the loop")));
        }
        Ok(known.unwrap_or_else(|| {
            let is_temporary = is_allocated && self.is_used_only_inside(origin);
            let shape = if self.flat.contains(&origin) { vec![shape.iter().product()] } else { shape };
            let buffer = Some(origin).filter(|&origin| !self.is_inside(origin));
            self.arrays.push(Array { buffer, shape, element, is_temporary, name });
            self.origins.insert(origin, self.arrays.len() - 1);
            self.arrays.len() - 1
        }))
    }

    /// A buffer from outside an enclosing loop does not count, since it may keep its contents for the next run of the nest.
    fn is_used_only_inside(&self, origin: Value<'m>) -> bool {
        let mut views = vec![origin];
        while let Some(view) = views.pop() {
            for user in view.users() {
                match reshaped(user) {
                    Some(_) => views.push(user.result()),
                    None if self.inside.contains(&user) || user.name() == "memref.dealloc" => {}
                    None => return false,
                }
            }
        }
        let outermost = self.inside.iter().find(|op| op.parent().is_none_or(|parent| !self.inside.contains(&parent)));
        let mut around = outermost.into_iter().flat_map(|op| op.ancestors().skip(1));
        self.is_inside(origin)
            || around.find(|op| op.name() != "scf.if" || *op == origin.block().parent())
                == Some(origin.block().parent())
    }

    /// Splits a row-major position into an index, as `894 i + j - 1` into `(i, j - 1)`. The caller proves that each part
    /// is in range, which makes the split the only one.
    fn delinearize(&mut self, mut position: AffineExpr, shape: &[i64], scope: usize) -> Option<Vec<AffineExpr>> {
        let (scope, mut index) = (&self.scopes[scope], Vec::new());
        for &size in shape.get(1..).unwrap_or_default().iter().rev() {
            (size > 0).then_some(())?;
            let nearest = |coefficient: i64| (coefficient + (size - 1) / 2).rem_euclid(size) - (size - 1) / 2;
            let terms = position.terms().iter().map(|(atom, by)| AffineExpr::from(atom.clone()) * nearest(*by));
            let own = terms.fold(AffineExpr::default(), |sum, term| sum + term);
            let start = least(&scope.points, scope.space(), &own).ok()?.unwrap_or(0);
            let own = own + ((position.offset() + start).rem_euclid(size) - start);
            position = (position - own.clone()).floor_div(size);
            index.push(own);
        }
        if shape.is_empty() {
            return (position.as_constant() == Some(0)).then(Vec::new);
        }
        Some(index.into_iter().chain([position]).rev().collect_vec())
    }
}
