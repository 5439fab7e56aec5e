//! Parsing an op by its format, and the parameters of a type or an attribute.

use std::ops::Range;
use std::ptr::{null, null_mut};

use indexmap::IndexMap;
use itertools::Itertools;
use mlir_sys::*;

use super::{Element, Format, Values};
use crate::bridge::*;
use crate::convert::{read_attr, read_type, write_attr, write_type};
use crate::dialect::parts::{OPERAND_SEGMENTS, RESULT_SEGMENTS};
use crate::ffi::{self, string_ref};
use crate::{Arity, Attr, AttrSyntax, Context, OpDefinition, ParametricDefinition, Result, crash};

/// Parsing has failed, and MLIR has been told why.
struct Reported;

type Parsed<T> = Result<T, Reported>;

/// Each `unsafe` block below is sound because `raw` is alive during the hook, and is given only what it has parsed or
/// what was made in its context.
struct Tokens<'c> {
    raw: RawParser,
    context: &'c Context,
}

/// # Safety
/// The parser must be alive, and be that of the context.
unsafe fn parse_with(context: MlirContext, raw: RawParser, parse: impl FnOnce(&Tokens) -> Parsed<()>) -> bool {
    // SAFETY: passed on from the caller.
    unsafe {
        Context::lend(context, |context| {
            let tokens = Tokens { raw, context };
            tokens.accept(crash::catch(None, || Ok(parse(&tokens)))).is_ok_and(|parsed| parsed.is_ok())
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_parse_parameters(
    definition: &'static ParametricDefinition,
    context: MlirContext,
    raw: RawParser,
    list: List,
) -> bool {
    // SAFETY: the bridge passes live objects of one context.
    unsafe {
        parse_with(context, raw, |tokens| {
            let parameters = definition.check(tokens.parameters()?).map_err(|problem| tokens.refuse(&problem))?;
            parameters
                .iter()
                .try_for_each(|parameter| tokens.attr(parameter).map(|raw| bridge_push_attribute(list, raw)))
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_parse_op(op: &'static OpDefinition, context: MlirContext, raw: RawParser) -> bool {
    // SAFETY: the bridge passes live objects of one context.
    unsafe {
        parse_with(context, raw, |tokens| {
            let generic =
                || tokens.refuse(&format!("has no syntax of its own; write \"{}\"(...) : (...) -> (...)", op.name));
            let format = Format::known(op).ok_or_else(generic)?;
            let mut parser = OpParser::new(tokens, &format);
            format.elements.iter().try_for_each(|element| parser.element(element, true).map(drop))?;
            parser.finish()
        })
    }
}

impl Tokens<'_> {
    fn expected(&self, what: &str) -> Reported {
        // SAFETY: see `Tokens`.
        unsafe { bridge_parse_error(self.raw, string_ref(&format!("expected {what}")), true) };
        Reported
    }

    /// Reports a problem with the op, type or attribute as a whole.
    fn refuse(&self, problem: &str) -> Reported {
        // SAFETY: see `Tokens`.
        unsafe { bridge_parse_error(self.raw, string_ref(problem), false) };
        Reported
    }

    fn accept<T>(&self, result: Result<T>) -> Parsed<T> {
        result.map_err(|error| self.refuse(&error.diagnostics()[0].message))
    }

    fn attr(&self, attr: &Attr) -> Parsed<MlirAttribute> {
        self.accept(write_attr(self.context, attr))
    }

    fn eat(&self, literal: &str) -> bool {
        // SAFETY: see `Tokens`.
        literal.is_empty() || unsafe { bridge_parse_literal(self.raw, string_ref(literal)) }
    }

    fn expect(&self, literal: &str) -> Parsed<()> {
        if self.eat(literal) { Ok(()) } else { Err(self.expected(&format!("'{literal}'"))) }
    }

    /// As many of what `one` parses as `arity` allows, between commas.
    fn list<T>(&self, arity: Arity, what: &str, mut one: impl FnMut() -> (Outcome, T)) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while items.is_empty() || (arity == Arity::Variadic && self.eat(",")) {
            match one() {
                (Outcome::Parsed, item) => items.push(item),
                (Outcome::Absent, _) if items.is_empty() && arity != Arity::One => break,
                (Outcome::Absent, _) => return Err(self.expected(what)),
                (Outcome::Failed, _) => return Err(Reported),
            }
        }
        Ok(items)
    }

    fn types_by(
        &self,
        arity: Arity,
        parse: unsafe extern "C" fn(RawParser, &mut MlirType) -> Outcome,
    ) -> Parsed<Vec<MlirType>> {
        let mut ty = MlirType { ptr: null() };
        // SAFETY: see `Tokens`.
        self.list(arity, "a type", || (unsafe { parse(self.raw, &mut ty) }, ty))
    }

    fn types(&self, arity: Arity) -> Parsed<Vec<MlirType>> {
        self.types_by(arity, bridge_parse_type)
    }

    fn present(raw: MlirAttribute) -> Parsed<MlirAttribute> {
        if raw.ptr.is_null() { Err(Reported) } else { Ok(raw) }
    }

    fn attribute(&self, syntax: AttrSyntax) -> Parsed<MlirAttribute> {
        // SAFETY: see `Tokens`.
        Self::present(unsafe {
            match syntax {
                AttrSyntax::Parameters(name) => self.attr(&Attr::Declared(name.into(), self.parameters()?))?,
                AttrSyntax::Keyword => bridge_parse_keyword(self.raw),
                // Given a type, MLIR leaves a colon after the attribute to the format.
                AttrSyntax::Number(ty) => {
                    bridge_parse_attribute(self.raw, self.accept(write_type(self.context, &ty.into()))?)
                }
                AttrSyntax::String => bridge_parse_attribute(self.raw, mlirNoneTypeGet(self.context.raw())),
                AttrSyntax::Full | AttrSyntax::Integers => bridge_parse_attribute(self.raw, MlirType { ptr: null() }),
            }
        })
    }

    fn parameters(&self) -> Parsed<Vec<Attr>> {
        let mut parameters = Vec::new();
        if self.eat("<") && !self.eat(">") {
            while parameters.is_empty() || self.eat(",") {
                // SAFETY: the attribute is not null.
                parameters.push(unsafe { read_attr(self.attribute(AttrSyntax::Full)?) });
            }
            self.expect(">")?;
        }
        Ok(parameters)
    }
}

struct OpParser<'p> {
    tokens: &'p Tokens<'p>,
    format: &'p Format,
    /// For each declared operand, the positions of its values among all that were parsed.
    operands: Vec<Range<usize>>,
    parsed_operands: usize,
    types: Vec<(Values, Vec<MlirType>)>,
    attributes: IndexMap<String, MlirAttribute>,
    successors: Vec<Vec<MlirBlock>>,
}

impl<'p> OpParser<'p> {
    fn new(tokens: &'p Tokens, format: &'p Format) -> Self {
        let (operands, successors) =
            (vec![0..0; format.op.operands.names.len()], vec![Vec::new(); format.op.successors.names.len()]);
        Self {
            tokens,
            format,
            operands,
            parsed_operands: 0,
            types: Vec::new(),
            attributes: IndexMap::new(),
            successors,
        }
    }

    /// Returns whether the element was there. That of an optional group's first element decides about the others.
    fn element(&mut self, element: &Element, is_required: bool) -> Parsed<bool> {
        let (tokens, raw, op) = (self.tokens, self.tokens.raw, self.format.op);
        let relaxed = |arity: Arity| if arity == Arity::One && !is_required { Arity::Optional } else { arity };
        let arity_of = |values: &Values| match values.parts.len() {
            1 => relaxed(self.format.parts(values).arity(values.parts.start)),
            _ => Arity::Variadic,
        };
        // SAFETY: see `Tokens`. Each accessor is called only on the kind of type or attribute that it is for.
        unsafe {
            match element {
                Element::Literal(text) if is_required => tokens.expect(text)?,
                Element::Literal(text) => return Ok(tokens.eat(text)),
                Element::Operands(values) => {
                    let count = tokens.list(arity_of(values), "an operand", || (bridge_parse_operand(raw), ()))?.len();
                    for (part, range) in values.parts.clone().zip(self.divide(values, count)?) {
                        self.operands[part] = self.parsed_operands + range.start..self.parsed_operands + range.end;
                    }
                    self.parsed_operands += count;
                    return Ok(count > 0);
                }
                Element::Types(values) => {
                    self.types.push((values.clone(), tokens.types(arity_of(values))?));
                    return Ok(self.types.last().is_some_and(|(_, types)| !types.is_empty()));
                }
                Element::FunctionalType(from, to) => {
                    let ty = Some(tokens.types(Arity::One)?[0]).filter(|&ty| mlirTypeIsAFunction(ty));
                    let ty = ty.ok_or_else(|| tokens.refuse("needs a type such as (i32) -> i32"))?;
                    self.types.push((
                        from.clone(),
                        (0..mlirFunctionTypeGetNumInputs(ty)).map(|at| mlirFunctionTypeGetInput(ty, at)).collect(),
                    ));
                    self.types.push((
                        to.clone(),
                        (0..mlirFunctionTypeGetNumResults(ty)).map(|at| mlirFunctionTypeGetResult(ty, at)).collect(),
                    ));
                }
                Element::Attribute(at) => self.attribute(*at)?,
                Element::Dictionary { with_keyword } => {
                    let dictionary = Tokens::present(bridge_parse_dictionary(raw, *with_keyword))?;
                    for entry in (0..mlirDictionaryAttrGetNumElements(dictionary))
                        .map(|at| mlirDictionaryAttrGetElement(dictionary, at))
                    {
                        self.set(&ffi::string(mlirIdentifierStr(entry.name)), entry.attribute)?;
                    }
                }
                Element::Signature => self.signature()?,
                Element::Region(part) => {
                    let mut positions = *part..;
                    let one = || (bridge_parse_region(raw, positions.next().unwrap_or_default()), ());
                    return Ok(!tokens.list(relaxed(op.regions.arity(*part)), "a region", one)?.is_empty());
                }
                Element::Successor(part) => {
                    let mut block = MlirBlock { ptr: null_mut() };
                    let one = || (bridge_parse_successor(raw, &mut block), block);
                    self.successors[*part] = tokens.list(relaxed(op.successors.arity(*part)), "a block's name", one)?;
                    return Ok(!self.successors[*part].is_empty());
                }
                Element::Optional { elements, .. } => {
                    if self.element(&elements[0], false)? {
                        elements[1..].iter().try_for_each(|element| self.element(element, true).map(drop))?;
                    }
                }
            }
        }
        Ok(true)
    }

    /// How `count` things divide among the parts that `values` names.
    fn divide(&self, values: &Values, count: usize) -> Parsed<Vec<Range<usize>>> {
        let noun = if values.are_results { "result" } else { "operand" };
        match values.parts.len() {
            1 => Ok(std::iter::once(0..count).collect()),
            _ => self.format.parts(values).split(count, noun, || None).map_err(|problem| self.tokens.refuse(&problem)),
        }
    }

    fn set(&mut self, name: &str, value: MlirAttribute) -> Parsed<()> {
        match self.attributes.insert(name.to_owned(), value) {
            Some(_) => Err(self.tokens.refuse(&format!("has the attribute '{name}' twice"))),
            None => Ok(()),
        }
    }

    fn attribute(&mut self, at: usize) -> Parsed<()> {
        let (tokens, name, kind) = (self.tokens, self.format.op.attributes[at], self.format.op.kind(at));
        // SAFETY: see `Tokens`.
        let value = unsafe {
            match kind.syntax {
                _ if name == "sym_name" => Tokens::present(bridge_parse_symbol_name(tokens.raw))?,
                AttrSyntax::Full => tokens.attribute(kind.syntax)?,
                short => {
                    let value = kind.check(name, read_attr(tokens.attribute(short)?));
                    tokens.attr(&value.map_err(|problem| tokens.refuse(&format!("attribute {problem}")))?)?
                }
            }
        };
        self.set(name, value)
    }

    /// A function with a body names its arguments, and one without gives only their types.
    fn signature(&mut self) -> Parsed<()> {
        let tokens = self.tokens;
        tokens.expect("(")?;
        let named = tokens.types_by(Arity::Variadic, bridge_parse_argument)?;
        let from = if named.is_empty() { tokens.types(Arity::Variadic)? } else { named };
        tokens.expect(")")?;
        let to = match () {
            () if !tokens.eat("->") => Vec::new(),
            () if !tokens.eat("(") => tokens.types(Arity::One)?,
            () => tokens.types(Arity::Variadic).and_then(|types| tokens.expect(")").map(|()| types))?,
        };
        // SAFETY: the types are of this context, and each pointer comes with its length.
        self.set("function_type", unsafe {
            mlirTypeAttrGet(mlirFunctionTypeGet(
                tokens.context.raw(),
                from.len() as isize,
                from.as_ptr(),
                to.len() as isize,
                to.as_ptr(),
            ))
        })
    }

    /// The types that were written for each declared operand or result.
    fn written_types(&self, are_results: bool, parts: usize) -> Parsed<Vec<Option<Vec<MlirType>>>> {
        let mut written = vec![None; parts];
        for (values, types) in self.types.iter().filter(|(values, _)| values.are_results == are_results) {
            for (part, range) in values.parts.clone().zip(self.divide(values, types.len())?) {
                written[part] = Some(types[range].to_vec());
            }
        }
        Ok(written)
    }

    fn set_segments(&mut self, name: &str, variable_parts: usize, sizes: impl Iterator<Item = usize>) -> Parsed<()> {
        match variable_parts {
            0 | 1 => Ok(()),
            _ => self.set(name, self.tokens.attr(&Attr::I32Array(sizes.map(|size| size as i32).collect()))?),
        }
    }

    fn finish(mut self) -> Parsed<()> {
        let (tokens, raw, op) = (self.tokens, self.tokens.raw, self.format.op);
        let shared =
            self.types.iter().flat_map(|(_, types)| types).next().copied().filter(|_| op.has(crate::Trait::SameType));
        let mut operand_types = Vec::new();
        for (part, written) in self.written_types(false, self.operands.len())?.into_iter().enumerate() {
            let count = self.operands[part].len();
            let types = written.or(shared.map(|ty| vec![ty; count])).unwrap_or_default();
            if types.len() != count {
                return Err(tokens.refuse(&format!(
                    "has {count} values but {} types for '{}'",
                    types.len(),
                    op.operands.names[part]
                )));
            }
            operand_types.extend(types);
        }
        self.set_segments(
            OPERAND_SEGMENTS,
            op.operands.variable_count(),
            self.operands.clone().iter().map(Range::len),
        )?;
        let result_types = self.result_types(&operand_types, shared)?;
        // SAFETY: see `Tokens`. Each position is that of a parsed operand.
        unsafe {
            let mut operands = self.operands.into_iter().flatten().zip(operand_types);
            operands.all(|(position, ty)| bridge_add_operand(raw, position, ty)).then_some(()).ok_or(Reported)?;
            result_types.into_iter().for_each(|ty| bridge_add_result(raw, ty));
            self.successors.into_iter().flatten().for_each(|block| bridge_add_successor(raw, block));
            self.attributes.into_iter().for_each(|(name, value)| bridge_add_attribute(raw, string_ref(&name), value));
            bridge_add_regions(
                raw,
                op.regions.names.len() - usize::from(op.regions.arities.contains(&Arity::Variadic)),
            );
        }
        Ok(())
    }

    fn result_types(&mut self, operand_types: &[MlirType], shared: Option<MlirType>) -> Parsed<Vec<MlirType>> {
        let (tokens, op) = (self.tokens, self.format.op);
        let written = self.written_types(true, op.results.names.len())?;
        if op.infer.is_some() && written.iter().any(Option::is_none) {
            // SAFETY: the types and attributes are not null.
            let inferred = unsafe {
                let operands = operand_types.iter().map(|&ty| read_type(ty)).collect_vec();
                op.result_types(&operands, |name| self.attributes.get(name).map(|&value| read_attr(value)))
            };
            let types = inferred.unwrap_or(Ok(Vec::new())).map_err(|problem| tokens.refuse(&problem))?;
            return types.iter().map(|ty| tokens.accept(write_type(tokens.context, ty))).collect();
        }
        let implied = |part: usize| shared.filter(|_| op.results.arity(part) == Arity::One).into_iter().collect();
        let groups =
            written.into_iter().enumerate().map(|(part, types)| types.unwrap_or_else(|| implied(part))).collect_vec();
        self.set_segments(RESULT_SEGMENTS, op.results.variable_count(), groups.iter().map(Vec::len))?;
        Ok(groups.concat())
    }
}
