//! Pass pipelines: parsed from text, and run on a module.

mod syntax;
mod upstream;

use std::fmt;
use std::ops::Range;

use itertools::Itertools;

pub(crate) use self::syntax::settings;
use self::syntax::{Element, Kind, SyntaxError};
pub(crate) use self::upstream::{PassManagers, run_follow_ups};
use crate::options::Setting;
use crate::registry::{Instance, RunPass, suggestion};
use crate::{Context, Error, Location, Module, Op, Options, Registry, Result, crash};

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

/// After which passes the verifier runs.
#[derive(Clone, Copy, PartialEq)]
enum Verify {
    EachPass,
    /// Those written in Rust, if they have changed anything.
    OwnPasses,
}

impl Step {
    /// The pass's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs the pass and verifies its result.
    pub fn run(&self, module: &mut Module) -> Result<()> {
        self.run_with(module, Verify::EachPass)
    }

    fn run_with(&self, module: &mut Module, verify: Verify) -> Result<()> {
        let Some(pass) = &self.own else { return upstream::run(module, &self.to_string(), verify) };
        module.verify()?;
        module.edit(|root| {
            let run = |op: Op| if op.is_erased() { Ok(()) } else { crash::in_pass(&self.name, op, || pass(op)) };
            self.anchored_ops(root).into_iter().try_for_each(run)
        })?;
        module.verify().map_err(|error| error.with_note(format!("the IR became invalid in '{}'", self.name)))?;
        upstream::run_follow_ups_with(module, module.to_raw(), verify)
    }

    fn anchored_ops<'m>(&self, root: Op<'m>) -> Vec<Op<'m>> {
        self.anchors.iter().fold(vec![root], |parents, anchor| {
            let children = parents.into_iter().flat_map(Op::blocks).flat_map(|block| block.ops());
            // SAFETY: the op is alive.
            let is_any = |op: &Op| anchor == "any" && unsafe { crate::bridge::bridge_is_isolated(op.raw) };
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

    /// The pipeline that flags such as `--cse --affine-loop-tile=tile-size=4` stand for, given as names and options.
    /// A pass that works on only one kind of op is nested in that.
    pub fn from_flags(flags: &[(String, String)], registry: &Registry, context: &Context) -> Result<Self> {
        let mut steps = Vec::new();
        for (name, options) in flags {
            let text = if options.is_empty() { name.clone() } else { format!("{name}{{{options}}}") };
            let complaint = upstream::parse(context, name).err().unwrap_or_default();
            let text = upstream::required_anchor(&complaint).map_or(text.clone(), |anchor| format!("{anchor}({text})"));
            steps.extend(Self::parse(&text, registry, context)?.steps);
        }
        Ok(Self { steps })
    }

    /// The passes, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Runs all passes. After a failure, the module is in no particular state.
    pub fn run(&self, module: &mut Module) -> Result<()> {
        self.run_with(module, Verify::EachPass)
    }

    /// As [`Pipeline::run`], but trusts upstream's passes to keep valid IR valid. The verifier still checks the result
    /// before anything else uses that.
    #[doc(hidden)]
    pub fn run_trusting(&self, module: &mut Module) -> Result<()> {
        let outcome = self.run_with(module, Verify::OwnPasses);
        module.changes.is_verified.set(false);
        outcome
    }

    /// The passes before and after the first one of the given name that runs on the whole module.
    #[doc(hidden)]
    pub fn split_at(&self, name: &str) -> Option<(Self, Self)> {
        let position = self.steps.iter().position(|step| step.name == name && step.anchors.is_empty())?;
        Some((Self { steps: self.steps[..position].to_vec() }, Self { steps: self.steps[position + 1..].to_vec() }))
    }

    fn run_with(&self, module: &mut Module, verify: Verify) -> Result<()> {
        let (context, mut done) = (module.context().clone(), 0);
        let task = context.tasks().start(self.steps.len());
        for batch in self.steps.chunk_by(|a, b| a.own.is_none() && b.own.is_none()) {
            context.tasks().go_on()?;
            task.at(done, batch[0].name());
            done += batch.len();
            match batch {
                [step] => step.run_with(module, verify)?,
                _ => upstream::run(module, &batch.iter().join(","), verify)?,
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
            let step = Step { anchors: anchors.to_vec(), name: name.to_owned(), options: String::new(), own: None };
            let Some(entry) = self.registry.entries.get(name) else {
                self.add_upstream(step, text, offset, options)?;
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

    fn add_upstream(
        &mut self,
        mut step: Step,
        text: &str,
        offset: usize,
        options: Range<usize>,
    ) -> Result<(), SyntaxError> {
        let (name, bare) = (&step.name, step.to_string());
        if !text[options.clone()].trim().is_empty() {
            step.options = format!("{{{}}}", text[options.clone()].trim());
        }
        let Err(complaint) = upstream::parse(self.context, &step.to_string()) else {
            self.steps.push(step);
            return Ok(());
        };
        if complaint.contains("does not refer to a registered pass") {
            let known = self.registry.entries.keys().copied().chain(Registry::upstream_passes());
            return Err((offset, format!("unknown pass '{name}'{}", suggestion(name, known))));
        }
        if let Some(anchor) = upstream::required_anchor(&complaint) {
            return Err((offset, format!("'{name}' runs only on '{anchor}'; write {anchor}({name})")));
        }
        let defaults = upstream::with_defaults(self.context, &bare).unwrap_or_default();
        let known = defaults.split([' ', '{']).filter_map(|setting| Some(setting.split_once('=')?.0));
        let is_unknown = |setting: &Setting| complaint.contains(&format!("no such option {}\n", setting.name));
        if let Some(wrong) = syntax::settings(text, options)?.into_iter().find(is_unknown) {
            return Err((
                wrong.offset,
                format!("'{name}' has no option '{}'{}", wrong.name, suggestion(&wrong.name, known)),
            ));
        }
        let reason = complaint.lines().next().unwrap_or_default();
        Err((offset, format!("cannot add pass '{name}': {}", reason.rsplit("error: ").next().unwrap_or(reason).trim())))
    }
}
