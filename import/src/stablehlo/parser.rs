//! The structure of a StableHLO file: modules, functions, regions, and ops in the generic form.

use std::collections::HashMap;
use std::ops::Range;

use itertools::izip;
use ropt_ir::Result;

use super::ast::{Argument, Attributes, Block, Function, Operation, Program, ValueId, ValueType};
use super::tokens::{self, dictionary, extent, origin, raw_name, string, value_type, word};
use crate::source::{Cursor, Source};

const MAX_DEPTH: usize = 64;

pub struct Parser<'s> {
    pub program: Program<'s>,
    /// The values that each name in scope stands for.
    names: HashMap<&'s str, Range<ValueId>>,
    /// Those names in the order of their definition.
    defined: Vec<&'s str>,
    depth: usize,
}

/// A block's argument that is not yet in scope.
pub type Declared<'s> = (Cursor<'s>, Argument<'s>);

pub fn parse<'s>(source: &'s Source) -> Result<Program<'s>> {
    let mut parser = Parser { program: Program::default(), names: HashMap::new(), defined: Vec::new(), depth: 0 };
    let text = &mut source.cursor();
    while !text.rest().is_empty() {
        if text.eat("#") {
            let name = word(text);
            text.expect("=")?;
            let value = origin(text)?.map_or_else(|| extent(text, b"\n"), Ok)?;
            parser.program.aliases.insert(name, value);
        } else if text.eat("{-#") {
            parser.resources(text)?;
        } else {
            parser.symbol(text)?;
        }
    }
    Ok(parser.program)
}

pub fn value_name<'s>(text: &mut Cursor<'s>) -> Result<&'s str> {
    text.expect("%")?;
    let name = text.take_while(|c| c.is_ascii_alphanumeric() || "_.$-".contains(c));
    if name.is_empty() { Err(text.expected("the name of a value")) } else { Ok(name) }
}

pub fn find<'s>(attributes: &Attributes<'s>, name: &str) -> Option<Cursor<'s>> {
    attributes.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
}

/// `<{a = 1}>`, if that follows.
pub fn properties<'s>(text: &mut Cursor<'s>) -> Result<Attributes<'s>> {
    if !text.eat("<") {
        return Ok(Vec::new());
    }
    dictionary(text).and_then(|attributes| text.expect(">").map(|()| attributes))
}

impl<'s> Parser<'s> {
    /// `dialect_resources: { builtin: { name: "0x..." } } #-}`
    fn resources(&mut self, text: &mut Cursor<'s>) -> Result<()> {
        let section = |text: &mut Cursor<'s>| {
            raw_name(text, "a name").and_then(|_| text.expect(":")).and_then(|()| text.expect("{"))
        };
        let mut blob = |text: &mut Cursor<'s>| {
            let name = string(text)?;
            text.expect(":")?;
            self.program.resources.insert(name, extent(text, b",")?);
            Ok(())
        };
        text.list("#-}", |text| {
            section(text)?;
            text.list("}", |text| section(text).and_then(|()| text.list("}", &mut blob)))
        })?;
        Ok(())
    }

    fn nested<T>(
        &mut self,
        text: &mut Cursor<'s>,
        parse: impl FnOnce(&mut Self, &mut Cursor<'s>) -> Result<T>,
    ) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(text.error(format!("regions nest more than {MAX_DEPTH} deep")));
        }
        text.expect("{")?;
        self.depth += 1;
        parse(self, text).inspect(|_| self.depth -= 1)
    }

    /// A module, a function or a mesh of devices.
    fn symbol(&mut self, text: &mut Cursor<'s>) -> Result<()> {
        let (start, is_generic) = (*text, text.sees("\""));
        let name = raw_name(text, "a module or a function")?;
        let mut attributes = Vec::new();
        if is_generic {
            text.expect("()")?;
            attributes = properties(text)?;
        }
        let has_region = is_generic && text.eat("(");
        let mut body = None;
        match name {
            "module" | "builtin.module" => {
                if text.sees("@") {
                    string(text)?;
                }
                if text.eat_keyword("attributes") {
                    dictionary(text)?;
                }
                self.nested(text, |parser, text| {
                    text.eat("^bb0:");
                    while !text.eat("}") {
                        parser.symbol(text)?;
                    }
                    Ok(())
                })?;
            }
            "func.func" if is_generic => body = Some(self.region(text, &[])?),
            "func.func" => self.function(text, start)?,
            "sdy.mesh" if is_generic => {}
            "sdy.mesh" => _ = extent(text, b"\n")?,
            _ => return Err(start.expected("a module or a function")),
        }
        if is_generic {
            text.expect(if has_region { ")" } else { "" })?;
            attributes.extend(dictionary(text)?);
            [":", "()", "->", "()"].iter().try_for_each(|token| text.expect(token))?;
        }
        origin(text)?;
        body.map_or(Ok(()), |body| self.generic_function(start, &attributes, body))
    }

    fn function(&mut self, text: &mut Cursor<'s>, start: Cursor) -> Result<()> {
        let is_public = matches!(word(text), "" | "public");
        let name = if text.sees("@") { string(text)? } else { return Err(text.expected("the function's name")) };
        text.expect("(")?;
        let arguments = text.list(")", |text| self.argument(text))?;
        let results = match text.eat("->") {
            false => Vec::new(),
            true if text.eat("(") => text.list(")", |text| Ok((value_type(text)?, dictionary(text)?)))?,
            true => vec![(value_type(text)?, Vec::new())],
        };
        if text.eat_keyword("attributes") {
            dictionary(text)?;
        }
        let body = self.region(text, &arguments)?;
        self.add(Function { location: start.location(), name, is_public, body, results })
    }

    fn generic_function(&mut self, start: Cursor, attributes: &Attributes<'s>, mut body: Block<'s>) -> Result<()> {
        let required = |name| find(attributes, name).ok_or_else(|| start.error(format!("a function needs '{name}'")));
        let dictionaries = |name| {
            let listed =
                find(attributes, name).map(|mut text| text.expect("[").and_then(|()| text.list("]", dictionary)));
            listed.transpose().map(|listed| listed.into_iter().flatten().chain(std::iter::repeat(Vec::new())))
        };
        let signature = &mut required("function_type")?;
        tokens::types(signature).and_then(|_| signature.expect("->"))?;
        let results = izip!(tokens::types(signature)?, dictionaries("res_attrs")?).collect();
        izip!(&mut body.arguments, dictionaries("arg_attrs")?).for_each(|(argument, own)| argument.attributes = own);
        let is_public = find(attributes, "sym_visibility").is_none_or(|visibility| visibility.sees("\"public\""));
        self.add(Function {
            location: start.location(),
            name: string(&mut required("sym_name")?)?,
            is_public,
            body,
            results,
        })
    }

    fn add(&mut self, function: Function<'s>) -> Result<()> {
        let (location, name) = (function.location.clone(), function.name.clone());
        let earlier = self.program.functions.insert(name.clone(), function);
        earlier.map_or(Ok(()), |_| Err(location.error(format!("@{name} is defined twice"))))
    }

    /// `%name: type {attributes} loc(...)`
    pub fn argument(&mut self, text: &mut Cursor<'s>) -> Result<Declared<'s>> {
        let start = *text;
        value_name(text).and_then(|_| text.expect(":"))?;
        let value = self.new_value(value_type(text)?);
        Ok((start, Argument { value, attributes: dictionary(text)?, origin: origin(text)? }))
    }

    pub fn new_value(&mut self, ty: ValueType) -> ValueId {
        self.program.types.push(ty);
        self.program.types.len() - 1
    }

    fn define(&mut self, start: Cursor<'s>, values: Range<ValueId>) -> Result<()> {
        let name = value_name(&mut start.clone())?;
        self.defined.push(name);
        self.names.insert(name, values).map_or(Ok(()), |_| Err(start.error(format!("%{name} is defined twice"))))
    }

    /// `%name` or `%name#1`
    pub fn operand(&self, text: &mut Cursor<'s>) -> Result<ValueId> {
        let (start, name) = (*text, value_name(text)?);
        let number = if text.touches("#") && text.eat("#") { text.integer()? } else { 0 };
        let found = self.names.get(name).and_then(|values| values.clone().nth(number as usize));
        found.ok_or_else(|| start.error(format!("%{name} is not defined before this use, or has too few results")))
    }

    /// A region of one block. Its arguments have been read, or else follow its label.
    pub fn region(&mut self, text: &mut Cursor<'s>, arguments: &[Declared<'s>]) -> Result<Block<'s>> {
        self.nested(text, |parser, text| {
            let (outer, mut arguments, mut block) = (parser.defined.len(), arguments.to_vec(), Block::default());
            if arguments.is_empty() && text.eat("^") {
                word(text);
                if text.eat("(") {
                    arguments = text.list(")", |text| parser.argument(text))?;
                }
                text.expect(":")?;
            }
            for (start, argument) in arguments {
                parser.define(start, argument.value..argument.value + 1)?;
                block.arguments.push(argument);
            }
            while block.operations.last().is_none_or(|last| !matches!(last.name, "func.return" | "stablehlo.return")) {
                block.operations.push(parser.operation(text)?);
            }
            parser.defined.drain(outer..).for_each(|name| _ = parser.names.remove(name));
            text.expect("}").map(|()| block)
        })
    }

    fn operation(&mut self, text: &mut Cursor<'s>) -> Result<Operation<'s>> {
        let (start, mut names) = (*text, Vec::new());
        if text.sees("%") {
            names = text.list("=", |text| {
                let start = *text;
                value_name(text)?;
                Ok((start, if text.eat(":") { text.integer()?.clamp(0, 1 << 24) as usize } else { 1 }))
            })?;
        }
        let (count, is_generic) = (names.iter().map(|(_, count)| count).sum(), text.sees("\""));
        let name = match raw_name(text, "an op, or the return that ends the region")? {
            "return" => "func.return",
            "call" => "func.call",
            name => name,
        };
        let mut op = Operation { location: start.location(), name, ..Operation::default() };
        super::opcodes::check_name(&op)?;
        let types = if is_generic { self.generic(text, &mut op, count)? } else { self.custom(text, &mut op, count)? };
        origin(text)?;
        if types.len() != count {
            return Err(start.error(format!("this op has {} results, but {count} are named", types.len())));
        }
        op.attributes = super::syntax::canonical(name, op.attributes)?;
        super::opcodes::check_attributes(&op)?;
        let mut next = self.program.types.len();
        op.results = types.into_iter().map(|ty| self.new_value(ty)).collect();
        for (start, count) in names {
            self.define(start, next..next + count)?;
            next += count;
        }
        Ok(op)
    }

    /// Reads what follows an op's name, and returns the types of its results.
    fn generic(&mut self, text: &mut Cursor<'s>, op: &mut Operation<'s>, results: usize) -> Result<Vec<ValueType>> {
        text.expect("(")?;
        op.operands = text.list(")", |text| self.operand(text))?;
        op.attributes = properties(text)?;
        if text.eat("(") {
            op.regions = text.list(")", |text| self.region(text, &[]))?;
        }
        op.attributes.extend(dictionary(text)?);
        self.result_types(text, op, results)
    }

    /// `: (operands) -> results`, or a list of types that ends with those of the results.
    pub fn result_types(&self, text: &mut Cursor<'s>, op: &Operation, results: usize) -> Result<Vec<ValueType>> {
        text.expect(":")?;
        let (start, mut listed) = (*text, tokens::types(text)?);
        if !text.eat("->") {
            return Ok(listed.split_off(listed.len().saturating_sub(results)));
        }
        if !listed.iter().eq(op.operands.iter().map(|&operand| &self.program.types[operand])) {
            return Err(start.error("these are not the types of the operands"));
        }
        tokens::types(text)
    }
}
