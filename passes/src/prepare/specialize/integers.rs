//! Shape arithmetic: the integers, and short lists of them, that depend only on constants and sizes.

use itertools::{Itertools, izip};
use ropt_dialects::shapes::{fold, of_number};
use ropt_dialects::{arith, size};
use ropt_ir::{Op, Result, Scalar, Size, Type, Value};

use super::infer::{Walk, check_symbols};

/// A longer list is no shape.
const MAX_LENGTH: i64 = 64;

/// The element type and the number of elements, for an integer or a short list of them.
fn list_type(value: Value) -> Option<(Scalar, usize)> {
    let (element, length) = match value.ty() {
        Type::Scalar(element) => (element, 1),
        Type::Tensor(shape, element) if shape.len() <= 1 => (element, shape.first().copied().unwrap_or(1)),
        _ => return None,
    };
    (!element.is_float() && (1..=MAX_LENGTH).contains(&length)).then_some((element, length as usize))
}

impl<'m> Walk<'_, 'm> {
    pub(super) fn integers(&mut self, op: Op<'m>) -> Result<()> {
        let [result] = op.results()[..] else { return Ok(()) };
        let Some((element, length)) = list_type(result) else { return Ok(()) };
        let mut numbers = match op.name() {
            "ropt.size" => {
                let size = size::of_value(result);
                size.map_or(Ok(()), |size| check_symbols(self.constraints, size))?;
                vec![size.map(|size| self.constraints.resolve(size))]
            }
            _ => self.elements(op, element, length).filter(|numbers| numbers.len() == length).unwrap_or_default(),
        };
        let mut may_wrap = op.operands().iter().any(|operand| self.found.may_wrap.contains(operand));
        for number in &mut numbers {
            let fits = |size: &Size| {
                element.bits() == 64 || {
                    let (bounds, limit) = (size.bounds(), 1i64 << (element.bits() - 1).max(1));
                    bounds.min >= -limit && bounds.max < limit
                }
            };
            if element != Scalar::I1 && number.is_some_and(|size| !fits(&size)) {
                *number = number.filter(|size| element == Scalar::I32 && size.is_open());
                may_wrap = true;
            }
        }
        if numbers.iter().any(Option::is_some) {
            self.found.numbers.insert(result, numbers);
            self.found.may_wrap.extend(may_wrap.then_some(result));
        }
        Ok(())
    }

    /// The known elements of a value of `length` elements. A scalar is repeated.
    pub(super) fn list(&self, value: Value<'m>, length: usize) -> Vec<Option<Size>> {
        let known = self.found.numbers.get(&value).map_or(&[None][..], |known| known);
        known.iter().cycle().take(length).map(|size| size.map(|size| self.constraints.resolve(size))).collect()
    }

    fn elements(&self, op: Op<'m>, element: Scalar, length: usize) -> Option<Vec<Option<Size>>> {
        let operands = op.operands();
        let scalar = |value: &Value<'m>| self.list(*value, 1)[0];
        let whole = |value: &Value<'m>| Some(self.list(*value, list_type(*value)?.1));
        let position = |index: &[Value<'m>]| usize::try_from(index.first().map_or(Some(Size(0)), scalar)?.0).ok();
        Some(match op.name() {
            "arith.constant" => {
                let elements = arith::constant_elements(op.result())?;
                (0..length).map(|at| of_number(elements.get(at))).collect()
            }
            "index.constant" => vec![op.attr("value")?.as_int().and_then(Size::checked)],
            "tensor.dim" => vec![Some(Size(*self.shape(operands[0])?.get(position(&operands[1..])?)?))],
            "tensor.rank" => vec![Some(Size(self.shape(operands[0])?.len() as i64))],
            "tensor.from_elements" => operands.iter().map(scalar).collect(),
            "tensor.splat" => vec![scalar(&operands[0]); length],
            "linalg.fill" if operands[0].ty() == element.into() => vec![scalar(&operands[0]); length],
            "tensor.extract" => vec![*whole(&operands[0])?.get(position(&operands[1..])?)?],
            "tensor.insert" => {
                let mut list = whole(&operands[1])?;
                *list.get_mut(position(&operands[2..])?)? = scalar(&operands[0]);
                list
            }
            "tensor.cast" | "tensor.collapse_shape" | "tensor.expand_shape" | "tensor.reshape" => whole(&operands[0])?,
            "tensor.concat" => operands.iter().map(whole).collect::<Option<Vec<_>>>()?.concat(),
            "tensor.extract_slice" if operands.len() == 1 => {
                let first = |name: &str| usize::try_from(*op.attr(name)?.as_ints()?.first()?).ok();
                let (offset, stride) =
                    (first("static_offsets")?, first("static_strides").filter(|&stride| stride > 0)?);
                whole(&operands[0])?.into_iter().skip(offset).step_by(stride).take(length).collect()
            }
            "affine.apply" | "affine.min" | "affine.max" => {
                let results = affine_map(&op.attr("map")?.to_string(), &operands.iter().map(scalar).collect_vec())?;
                vec![results.into_iter().reduce(if op.name() == "affine.min" { Size::min } else { Size::max })]
            }
            _ if matches!(op.dialect(), "arith" | "index" | "math") => {
                let types: Vec<Scalar> =
                    operands.iter().map(|&value| Some(list_type(value)?.0)).collect::<Option<_>>()?;
                let lists = operands.iter().map(|&value| self.list(value, length)).collect_vec();
                (0..length)
                    .map(|at| fold(op, &lists.iter().map(|list| list[at]).collect_vec(), &types, element))
                    .collect()
            }
            _ => return None,
        })
    }
}

/// The results of an affine map. It is read from its text, since an `AffineMap` cannot hold symbols.
fn affine_map(text: &str, operands: &[Option<Size>]) -> Option<Vec<Size>> {
    let (inputs, results) = text.strip_prefix("affine_map<")?.strip_suffix(")>")?.split_once("-> (")?;
    let names = inputs.split(|c: char| !c.is_ascii_alphanumeric()).filter(|name| !name.is_empty());
    let variables = izip!(names, operands.iter().copied()).collect_vec();
    let result = |text| {
        let mut parser = AffineParser { rest: text, variables: &variables };
        parser.sum().filter(|_| parser.rest.trim().is_empty())
    };
    results.split(',').map(result).collect()
}

struct AffineParser<'t> {
    rest: &'t str,
    variables: &'t [(&'t str, Option<Size>)],
}

impl AffineParser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn sum(&mut self) -> Option<Size> {
        let mut sum = self.product()?;
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.eat(sign)) {
            sum = sum.checked_add(self.product()? * if sign == "+" { 1 } else { -1 })?;
        }
        Some(sum)
    }

    fn product(&mut self) -> Option<Size> {
        let mut left = self.factor()?;
        while let Some(operator) = ["*", "floordiv", "ceildiv", "mod"].into_iter().find(|operator| self.eat(operator)) {
            let right = self.factor().filter(|&right| operator == "*" || Size(1).is_at_most(right))?;
            left = match operator {
                "*" => left.checked_mul(right)?,
                "floordiv" => left.floor_div(right),
                "ceildiv" => left.ceil_div(right),
                _ => left.checked_add(-left.floor_div(right).checked_mul(right)?)?,
            };
        }
        Some(left)
    }

    fn factor(&mut self) -> Option<Size> {
        if self.eat("-") {
            return Some(-self.factor()?);
        }
        if self.eat("(") {
            return self.sum().filter(|_| self.eat(")"));
        }
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()));
        self.rest = rest;
        match self.variables.iter().find(|(name, _)| *name == word) {
            Some((_, value)) => value.and_then(|value| value.checked_add(0)),
            None => Size::checked(word.parse().ok()?),
        }
    }
}
