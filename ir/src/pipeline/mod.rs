//! Pass pipelines: parsed from text, and run on a module.

mod syntax;
mod upstream;

use std::fmt;

use itertools::Itertools;

use self::syntax::{Element, Kind, SyntaxError};
use crate::registry::{Instance, RunPass, suggestion};
use crate::{Context, Error, Location, Module, Op, Options, Registry, Result};

/// One pass with its options, and the ops that it runs on.
#[derive(Clone)]
pub struct Step {
    /// The names of the ops from below the module down to the one that the pass runs on.
    anchors: Vec<String>,
    name: String,
    options: String,
    /// `None` for an upstream pass.
    own: Option<RunPass>,
}

impl Step {
    /// The pass's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the pass and verifies its result.
    pub fn run(&self, module: &mut Module) -> Result<()> {
        let Some(pass) = &self.own else { return upstream::run(module, &self.to_string()) };
        module.edit(|root| self.anchored_ops(root).into_iter().try_for_each(|op| pass(op)))?;
        module.verify().map_err(|error| error.with_note(format!("the IR became invalid in '{}'", self.name)))
    }

    fn anchored_ops<'m>(&self, root: Op<'m>) -> Vec<Op<'m>> {
        self.anchors.iter().fold(vec![root], |parents, anchor| {
            let children = parents.into_iter().flat_map(Op::blocks).flat_map(|block| block.ops());
            // `any` stands for the ops that are closed to outside values, which in practice are the symbols.
            let is_any = |op: &Op| {
                anchor == "any"
                    && !op.blocks().is_empty()
                    && (op.attr("sym_name").is_some() || op.name() == "builtin.module")
            };
            children.filter(|op| op.name() == anchor || is_any(op)).collect()
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let opened = self.anchors.iter().map(|anchor| format!("{anchor}(")).join("");
        write!(f, "{opened}{}{}{}", self.name, self.options, ")".repeat(self.anchors.len()))
    }
}

/// A sequence of passes, ropt's and upstream's. It displays as text that parses back.
#[derive(Clone, Default)]
pub struct Pipeline {
    steps: Vec<Step>,
}

impl Pipeline {
    /// Parses `builtin.module(...)`, or just the list inside it. Named pipelines are replaced by their passes.
    pub fn parse(text: &str, registry: &Registry, context: &Context) -> Result<Self> {
        let mut parser = Resolver { registry, context, steps: Vec::new(), depth: 0 };
        let resolved = syntax::parse(text).and_then(|elements| match &elements[..] {
            [Element { name, kind: Kind::Nested(inner) }]
                if matches!(&text[name.clone()], "builtin.module" | "any") =>
            {
                parser.resolve(text, inner, &[])
            }
            _ => parser.resolve(text, &elements, &[]),
        });
        resolved.map_err(|problem| with_caret(text, problem))?;
        Ok(Self { steps: parser.steps })
    }

    /// The passes, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Runs all passes. After a failure, the module is in no particular state.
    pub fn run(&self, module: &mut Module) -> Result<()> {
        for batch in self.steps.chunk_by(|a, b| a.own.is_none() && b.own.is_none()) {
            match batch {
                [step] => step.run(module)?,
                _ => upstream::run(module, &batch.iter().join(","))?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "builtin.module({})", self.steps.iter().format(","))
    }
}

fn with_caret(text: &str, (offset, message): SyntaxError) -> Error {
    let location = Location::in_text("<pipeline>", text.as_bytes(), offset);
    let line = text.lines().nth(location.line as usize - 1).unwrap_or_default();
    let indent = text[offset + 1 - location.column as usize..offset].chars().count();
    location.error(format!("{message}\n{line}\n{}^", " ".repeat(indent)))
}

struct Resolver<'a> {
    registry: &'a Registry,
    context: &'a Context,
    steps: Vec<Step>,
    /// How many named pipelines are being expanded.
    depth: usize,
}

impl Resolver<'_> {
    fn resolve(&mut self, text: &str, elements: &[Element], anchors: &[String]) -> Result<(), SyntaxError> {
        for element in elements {
            let (name, offset) = (&text[element.name.clone()], element.name.start);
            let options = match &element.kind {
                Kind::Pass { options } => options.clone(),
                Kind::Nested(inner) => {
                    self.resolve(text, inner, &[anchors, &[name.to_owned()]].concat())?;
                    continue;
                }
            };
            let mut step = Step { anchors: anchors.to_vec(), name: name.to_owned(), options: String::new(), own: None };
            let Some(entry) = self.registry.entries.get(name) else {
                if !text[options.clone()].trim().is_empty() {
                    step.options = format!("{{{}}}", text[options].trim());
                }
                self.add_upstream(step).map_err(|message| (offset, message))?;
                continue;
            };
            let mut options = Options::new(syntax::settings(text, options)?);
            let instance = (entry.instantiate)(&mut options);
            options.problem(name).map_or(Ok(()), Err)?;
            match instance {
                Instance::Pass(pass) => self.steps.push(Step { options: options.print(), own: Some(pass), ..step }),
                Instance::Pipeline(passes) => {
                    self.expand(&passes, anchors)
                        .map_err(|(_, message)| (offset, format!("in '{name}': {message}")))?;
                }
            }
        }
        Ok(())
    }

    fn expand(&mut self, passes: &str, anchors: &[String]) -> Result<(), SyntaxError> {
        if self.depth > 16 {
            return Err((0, "it contains itself".into()));
        }
        self.depth += 1;
        self.resolve(passes, &syntax::parse(passes)?, anchors)?;
        self.depth -= 1;
        Ok(())
    }

    fn add_upstream(&mut self, step: Step) -> Result<(), String> {
        if let Err(complaint) = upstream::parse(self.context, &step.to_string()) {
            let name = &step.name;
            return Err(if complaint.contains("does not refer to a registered pass") {
                format!("unknown pass '{name}'{}", suggestion(name, self.registry.entries.keys().copied()))
            } else {
                let reason = complaint.lines().next().unwrap_or_default();
                format!("cannot add pass '{name}': {}", reason.rsplit("error: ").next().unwrap_or(reason).trim())
            });
        }
        self.steps.push(step);
        Ok(())
    }
}
