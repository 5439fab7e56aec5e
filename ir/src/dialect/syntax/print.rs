//! Printing an op by its format. The op has passed the verifier, or MLIR would print its generic form.

use itertools::Itertools;
use mlir_sys::*;

use super::{Element, Format, Values, is_keyword};
use crate::bridge::*;
use crate::dialect::hooks::with_op;
use crate::dialect::parts::{OPERAND_SEGMENTS, Parts, RESULT_SEGMENTS};
use crate::ffi::string_ref;
use crate::module::Access;
use crate::text::{Parameters, Quoted, Untyped};
use crate::{Arity, Attr, AttrSyntax, Number, Op, Value};

#[unsafe(no_mangle)]
unsafe extern "C" fn hook_print_op(op: MlirOperation, raw: RawPrinter) {
    // SAFETY: the bridge calls this with a live op that has a format, while nothing changes the IR.
    unsafe {
        with_op(op, Access::None, |op, definition| {
            let format = Format::known(definition).expect("the op has a format");
            let mut printer = Printer { raw, op, format: &format, wants_space: true, follows_punctuation: false };
            format.elements.iter().for_each(|element| printer.element(element));
            Ok(())
        });
    }
}

/// Each `unsafe` block below is sound because `raw` is alive during the hook, and is given only parts of `op`.
struct Printer<'f, 'm> {
    raw: RawPrinter,
    op: Op<'m>,
    format: &'f Format,
    wants_space: bool,
    follows_punctuation: bool,
}

/// The regions or successors that one name stands for.
fn named<T: Copy>(all: &[T], parts: Parts, part: usize) -> Vec<T> {
    if parts.arity(part) == Arity::Variadic { all[part..].to_vec() } else { vec![all[part]] }
}

impl<'m> Printer<'_, 'm> {
    fn text(&self, text: &str) {
        // SAFETY: see `Printer`.
        unsafe { bridge_print_text(self.raw, string_ref(text)) }
    }

    fn space(&mut self) {
        if self.wants_space {
            self.text(" ");
        }
        (self.wants_space, self.follows_punctuation) = (true, false);
    }

    /// Spaces go where MLIR's own ops have them: `op(%a, %b) [1] : type`.
    fn literal(&mut self, text: &str) {
        let hugging = if self.follows_punctuation { ">)}]," } else { "<>(){}[]," };
        self.wants_space &= !hugging.contains(text);
        self.space();
        self.text(text);
        (self.wants_space, self.follows_punctuation) = (!"<({[".contains(text), !is_keyword(text));
    }

    fn list<T>(&mut self, items: impl IntoIterator<Item = T>, print: impl Fn(&Self, T)) {
        for (position, item) in items.into_iter().enumerate() {
            if position == 0 {
                self.space()
            } else {
                self.text(", ")
            }
            print(self, item);
        }
    }

    fn values(&self, values: &Values) -> Vec<Value<'m>> {
        let group = if values.are_results { Op::result_group } else { Op::operand_group };
        values.parts.clone().flat_map(|part| group(self.op, part)).collect()
    }

    fn types(&self, values: &Values) -> Vec<MlirType> {
        // SAFETY: see `Printer`.
        self.values(values).into_iter().map(|value| unsafe { mlirValueGetType(value.raw) }).collect()
    }

    fn has_something_to_show(&self, element: &Element) -> bool {
        let definition = self.format.op;
        match element {
            Element::Operands(values) | Element::Types(values) => !self.values(values).is_empty(),
            Element::Attribute(at) => {
                let name = definition.attributes[*at];
                self.op.attr(name).is_some_and(|value| Some(value) != definition.default(name))
            }
            Element::Region(part) => {
                named(&self.op.regions(), definition.regions, *part).iter().any(|it| it.entry().is_some())
            }
            Element::Successor(part) => !named(&self.op.successors(), definition.successors, *part).is_empty(),
            _ => true,
        }
    }

    fn element(&mut self, element: &Element) {
        let (raw, op, definition) = (self.raw, self.op, self.format.op);
        // SAFETY: see `Printer`.
        unsafe {
            match element {
                Element::Literal(text) => self.literal(text),
                Element::Operands(values) => {
                    self.list(self.values(values), |_, value| bridge_print_operand(raw, value.raw))
                }
                Element::Types(values) => self.list(self.types(values), |_, ty| bridge_print_type(raw, ty)),
                Element::FunctionalType(from, to) => {
                    let (from, to) = (self.types(from), self.types(to));
                    self.space();
                    let ty = mlirFunctionTypeGet(
                        op.context().raw(),
                        from.len() as isize,
                        from.as_ptr(),
                        to.len() as isize,
                        to.as_ptr(),
                    );
                    bridge_print_type(raw, ty);
                }
                Element::Attribute(at) => self.attribute(*at),
                Element::Dictionary { with_keyword } => {
                    let omitted = self.shown_attributes().into_iter().map(string_ref).collect_vec();
                    bridge_print_dictionary(raw, op.raw, omitted.as_ptr(), omitted.len(), *with_keyword);
                }
                Element::Signature => self.signature(),
                Element::Region(part) => {
                    let with_arguments = !self.format.elements.contains(&Element::Signature);
                    let regions =
                        named(&op.regions(), definition.regions, *part).into_iter().filter(|it| it.entry().is_some());
                    self.list(regions, |_, region| bridge_print_region(raw, region.raw, with_arguments));
                }
                Element::Successor(part) => {
                    self.list(named(&op.successors(), definition.successors, *part), |_, block| {
                        bridge_print_successor(raw, block.raw)
                    });
                }
                Element::Optional { elements, anchor } if self.has_something_to_show(&elements[*anchor]) => {
                    elements.iter().for_each(|element| self.element(element));
                }
                Element::Optional { .. } => {}
            }
        }
    }

    /// The attributes that the parser finds without the dictionary.
    fn shown_attributes(&self) -> Vec<&'static str> {
        let definition = self.format.op;
        let is_shown = |element: Element| {
            self.format.elements.iter().any(|own| match own {
                Element::Optional { elements, anchor } => {
                    elements.contains(&element) && self.has_something_to_show(&elements[*anchor])
                }
                _ => *own == element,
            })
        };
        let is_implied =
            |name: &str| definition.default(name).is_some_and(|default| Some(default) == self.op.attr(name));
        let declared = definition
            .attributes
            .iter()
            .enumerate()
            .filter(|(at, name)| is_shown(Element::Attribute(*at)) || is_implied(name));
        let others = [
            (OPERAND_SEGMENTS, definition.operands.variable_count() > 1),
            (RESULT_SEGMENTS, definition.results.variable_count() > 1),
            ("function_type", is_shown(Element::Signature)),
        ];
        declared
            .map(|(_, name)| *name)
            .chain(others.into_iter().filter(|(_, is_shown)| *is_shown).map(|(name, _)| name))
            .collect()
    }

    fn attribute(&mut self, at: usize) {
        let (name, kind) = (self.format.op.attributes[at], self.format.op.kind(at));
        let is_short = kind.syntax != AttrSyntax::Full || name == "sym_name";
        let value = is_short.then(|| (kind.normalize)(self.op.attr(name)?)).flatten();
        let short = match (kind.syntax, value) {
            (_, Some(Attr::String(text))) if name == "sym_name" => Some(Attr::Symbol(text).to_string()),
            (AttrSyntax::Keyword, Some(Attr::String(word))) if is_keyword(&word) => Some(word),
            (_, Some(Attr::String(text))) => Some(Quoted(&text).to_string()),
            (AttrSyntax::Number(ty), Some(Attr::Number(number))) if Number::ty(number) == ty => {
                Some(Untyped(number).to_string())
            }
            (AttrSyntax::Integers, Some(Attr::I64Array(values))) => Some(format!("[{}]", values.iter().join(", "))),
            (AttrSyntax::Parameters(_), Some(Attr::Declared(_, parameters))) => {
                Some(Parameters(&parameters).to_string())
            }
            _ => None,
        };
        self.space();
        match short {
            Some(text) => self.text(&text),
            // SAFETY: see `Printer`. A null attribute is printed as such.
            None => unsafe {
                bridge_print_attribute(self.raw, mlirOperationGetAttributeByName(self.op.raw, string_ref(name)))
            },
        }
    }

    fn signature(&mut self) {
        let raw = self.raw;
        assert!(crate::dialect::verify::signature(self.op).is_some(), "the function has no type");
        // SAFETY: see `Printer`. The attribute is a function's type, and positions are below its counts.
        unsafe {
            let ty = mlirTypeAttrGetValue(mlirOperationGetAttributeByName(self.op.raw, string_ref("function_type")));
            self.literal("(");
            match self.op.regions()[0].entry() {
                Some(entry) => self.list(entry.arguments(), |_, argument| bridge_print_argument(raw, argument.raw)),
                None => self.list(0..mlirFunctionTypeGetNumInputs(ty), |_, at| {
                    bridge_print_type(raw, mlirFunctionTypeGetInput(ty, at))
                }),
            }
            self.literal(")");
            let results =
                (0..mlirFunctionTypeGetNumResults(ty)).map(|at| mlirFunctionTypeGetResult(ty, at)).collect_vec();
            let brackets =
                if matches!(results[..], [only] if !mlirTypeIsAFunction(only)) { None } else { Some(["(", ")"]) };
            if !results.is_empty() {
                self.literal("->");
                brackets.iter().for_each(|[open, _]| self.literal(open));
                self.list(results, |_, ty| bridge_print_type(raw, ty));
                brackets.iter().for_each(|[_, close]| self.literal(close));
            }
        }
    }
}
