//! Slate's parser. It builds ops as it reads, so there is no syntax tree.
//!
//! ```text
//! function = "fn" name "(" (name (":" "[" size,* "]")?),* ")" block
//! block    = "{" ("let" name "=" sum ";")* sum "}"
//! sum      = product (("+" | "-") product)*
//! product  = unary (("*" | "@") unary)*
//! unary    = "-" unary | primary ("." name | "'")*
//! primary  = array | name | name "(" sum,* ")" | "(" sum ")" | "{" (name ":" sum),* "}"
//!          | "repeat" count name "=" sum block
//! array    = "-"? number | "[" array,* "]"
//! ```

use std::collections::HashMap;

use ropt::ir::{Builder, Context, Dense, Elements, Location, Module, Number, Result, Scalar, Symbol, Type, Value};

use crate::dialect::{
    Add, Call, Constant, Field, Func, Matmul, Max, Mul, Neg, Pack, Repeat, Return, Transpose, Unknown, Yield,
};
use crate::lexer::{Token, tokens};

/// The parser recurses, so this bounds its stack.
const MAX_NESTING: usize = 100;

/// Reads a program into the `slate` dialect, which `context` must have.
pub fn parse(context: &Context, name: &str, source: &str) -> Result<Module> {
    let mut module = Module::new(context, &Location::file(name));
    module.edit(|root| {
        let mut tokens = tokens(name, source);
        tokens.reverse();
        let mut parser = Parser { tokens, functions: HashMap::new(), variables: HashMap::new(), depth: 0 };
        while !parser.peek().text.is_empty() {
            parser.function(Builder::at_end(root.body()))?;
        }
        parser.functions.get("main").map(drop).ok_or_else(|| root.error("there is no function 'main'"))
    })?;
    module.verify().map(|()| module)
}

struct Parser<'s, 'm> {
    /// Those not yet read, with the next at the end.
    tokens: Vec<Token<'s>>,
    /// The result type of each function so far. A call sees only these, so nothing is recursive.
    functions: HashMap<&'s str, Type>,
    variables: HashMap<&'s str, Value<'m>>,
    depth: usize,
}

impl<'s, 'm> Parser<'s, 'm> {
    fn peek(&self) -> &Token<'s> {
        self.tokens.last().expect("the empty token at the end is never taken")
    }

    fn accept(&mut self, text: &str) -> Option<Token<'s>> {
        self.tokens.pop_if(|token| token.text == text)
    }

    fn take(&mut self, wanted: &str, fits: impl FnOnce(&Token) -> bool) -> Result<Token<'s>> {
        self.tokens.pop_if(|token| fits(token)).ok_or_else(|| self.peek().location.error(format!("expected {wanted}")))
    }

    fn expect(&mut self, text: &str) -> Result<Token<'s>> {
        self.take(&format!("'{text}'"), |token| token.text == text)
    }

    fn name(&mut self) -> Result<Token<'s>> {
        self.take("a name", |token| token.is_name())
    }

    fn number<T: std::str::FromStr>(&mut self, wanted: &str) -> Result<T> {
        let token = self.take(wanted, |token| token.is_number())?;
        token.text.parse().map_err(|_| token.location.error(format!("expected {wanted}")))
    }

    /// Items between commas, up to and with `end`.
    fn list<T>(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while self.accept(end).is_none() {
            items.push(item(self)?);
            if self.peek().text != end {
                self.expect(",")?;
            }
        }
        Ok(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.peek().location.error(format!("this is nested more than {MAX_NESTING} deep")));
        }
        self.depth += 1;
        parse(self).inspect(|_| self.depth -= 1)
    }

    fn function(&mut self, b: Builder<'m>) -> Result<()> {
        let name = self.expect("fn").and_then(|_| self.name())?;
        let is_main = name.text == "main";
        self.expect("(")?;
        let (names, types): (Vec<_>, Vec<_>) = self.list(")", |it| it.parameter(is_main))?.into_iter().unzip();
        let visibility = (!is_main).then(|| "private".into());
        let function = Func::build(b.located(&name.location), name.text.into(), Unknown {}.into(), visibility);
        let body = function.body().add_block(&types);
        self.variables = names.into_iter().zip(body.arguments()).collect();
        let value = self.block(Builder::at_end(body))?;
        Return::build(Builder::at_end(body), value);
        function.op().set_attr("function_type", Type::Function(types, vec![value.ty()]));
        self.functions.insert(name.text, value.ty());
        Ok(())
    }

    fn parameter(&mut self, needs_shape: bool) -> Result<(&'s str, Type)> {
        let name = self.name()?.text;
        if !needs_shape {
            return Ok((name, Unknown {}.into()));
        }
        self.expect(":").and_then(|_| self.expect("["))?;
        Ok((
            name,
            Type::tensor(&self.list("]", |it| it.number::<u16>("a size below 65536").map(i64::from))?, Scalar::F32),
        ))
    }

    fn block(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        self.expect("{")?;
        while self.accept("let").is_some() {
            let name = self.name()?.text;
            let value = self.expect("=").and_then(|_| self.sum(b))?;
            self.variables.insert(name, value);
            self.expect(";")?;
        }
        let value = self.sum(b)?;
        self.expect("}").map(|_| value)
    }

    fn sum(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        let mut lhs = self.product(b)?;
        while let Some(sign) = self.accept("+").or_else(|| self.accept("-")) {
            let (rhs, b) = (self.product(b)?, b.located(&sign.location));
            lhs = Add::inferred(b, lhs, if sign.text == "-" { Neg::inferred(b, rhs)? } else { rhs })?;
        }
        Ok(lhs)
    }

    fn product(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        let mut lhs = self.unary(b)?;
        while let Some(sign) = self.accept("*").or_else(|| self.accept("@")) {
            let (rhs, b) = (self.unary(b)?, b.located(&sign.location));
            lhs = if sign.text == "*" { Mul::inferred(b, lhs, rhs)? } else { Matmul::inferred(b, lhs, rhs)? };
        }
        Ok(lhs)
    }

    fn unary(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        if let Some(sign) = self.accept("-") {
            return Neg::inferred(b.located(&sign.location), self.nested(|it| it.unary(b))?);
        }
        let mut value = self.nested(|it| it.primary(b))?;
        while let Some(mark) = self.accept(".").or_else(|| self.accept("'")) {
            let b = b.located(&mark.location);
            value = match mark.text {
                "." => Field::inferred(b, value, self.name()?.text.into())?,
                _ => Transpose::inferred(b, value)?,
            };
        }
        Ok(value)
    }

    fn primary(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        let b = b.located(&self.peek().location);
        if self.peek().is_number() || self.peek().text == "[" {
            let (shape, numbers) = self.array()?;
            return Constant::inferred(
                b,
                Elements(Type::tensor(&shape, Scalar::F32), Dense::new(Scalar::F32, numbers)),
            );
        }
        let first = self.take("an expression", |token| token.is_name() || ["(", "{"].contains(&token.text))?;
        match first.text {
            "(" => self.sum(b).and_then(|value| self.expect(")").map(|_| value)),
            "{" => self.record(b),
            "repeat" => self.repeat(b),
            name if self.accept("(").is_some() => self.call(b, name),
            name => {
                self.variables.get(name).copied().ok_or_else(|| b.location().error(format!("'{name}' is not defined")))
            }
        }
    }

    fn array(&mut self) -> Result<(Vec<i64>, Vec<Number>)> {
        let Some(bracket) = self.accept("[") else {
            let sign = if self.accept("-").is_some() { -1.0 } else { 1.0 };
            return Ok((Vec::new(), vec![Number::float(Scalar::F32, sign * self.number::<f64>("a number")?)]));
        };
        let (shapes, rows): (Vec<_>, Vec<_>) = self.list("]", |it| it.nested(Self::array))?.into_iter().unzip();
        match shapes.first().filter(|first| shapes.iter().all(|shape| shape == *first)) {
            Some(shape) => Ok(([&[rows.len() as i64], &shape[..]].concat(), rows.concat())),
            None => Err(bracket.location.error("an array needs one or more items, all of one shape")),
        }
    }

    fn record(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        let field = |it: &mut Self| Ok((it.name()?.text.to_owned(), it.expect(":").and_then(|_| it.sum(b))?));
        let (names, fields): (Vec<_>, Vec<_>) = self.list("}", field)?.into_iter().unzip();
        Pack::inferred(b, &fields, names)
    }

    fn repeat(&mut self, b: Builder<'m>) -> Result<Value<'m>> {
        let (count, name) = (self.number("a whole number")?, self.name()?.text);
        let start = self.expect("=").and_then(|_| self.sum(b))?;
        let repeat = Repeat::inferred(b, start, count)?;
        let (body, outside) = (repeat.body().add_block(&[start.ty()]), self.variables.clone());
        self.variables.insert(name, body.arguments()[0]);
        Yield::build(Builder::at_end(body), self.block(Builder::at_end(body))?);
        self.variables = outside;
        Ok(repeat.result())
    }

    fn call(&mut self, b: Builder<'m>, name: &str) -> Result<Value<'m>> {
        let arguments = self.list(")", |it| it.sum(b))?;
        match (self.functions.get(name), &arguments[..]) {
            (Some(result), _) => Ok(Call::build(b, &arguments, Symbol(name.into()), result.clone())),
            (None, &[lhs, rhs]) if name == "max" => Max::inferred(b, lhs, rhs),
            (None, _) => Err(b.location().error(format!("no function '{name}' is defined before here"))),
        }
    }
}
