//! A record of one compilation, as a page or a graph.

mod diff;
mod dot;
mod html;
mod measure;
mod roofline;

use std::time::{Duration, Instant};

use ropt_ir::{Block, Diagnostic, Module, PrintOptions, Result, Step, Type};
use ropt_lowering::Output;
use ropt_passes::Dataflow;

use self::diff::Listing;
use self::measure::Timings;
pub use self::roofline::{Floor, Roofline};
use crate::{Compiled, Compiler, Options};

/// Longer constants are left out of listings.
const MAX_ELEMENTS: u32 = 64;

/// What the compiler did with a kernel.
///
/// ```
/// # let compiler = ropt::Compiler::new()?;
/// let module = compiler.parse("exp.hlo", "ENTRY main {\n x = f32[8] parameter(0)\n ROOT y = f32[8] exponential(x)\n}")?;
/// let page = ropt::Explanation::new(&compiler, module, &ropt::Options::default())?.to_html("")?;
/// assert!(page.starts_with("<!doctype html>"));
/// # Ok::<(), ropt::Error>(())
/// ```
pub struct Explanation<'c> {
    compiler: &'c Compiler,
    options: Options,
    file: String,
    input: Listing,
    passes: Vec<PassRecord>,
    remarks: Vec<Diagnostic>,
    /// The last IR on tensors, which holds all decisions, and the passes that follow it.
    scheduled: (Module, Vec<Step>),
    dataflow: Dataflow,
    compiled: Compiled,
    roofline: Option<Timings>,
}

struct PassRecord {
    step: Step,
    time: Duration,
    counters: Vec<(String, u64)>,
    /// `None` if the pass changed nothing.
    listing: Option<Listing>,
}

impl<'c> Explanation<'c> {
    /// Compiles `module` one pass at a time, and records each.
    pub fn new(compiler: &'c Compiler, mut module: Module, options: &Options) -> Result<Self> {
        let (pipeline, context) = (compiler.pipeline_for(options)?, compiler.context());
        let (steps, task) = (pipeline.steps(), context.tasks().start(pipeline.steps().len()));
        let file = module.edit(|root| Ok(root.location().file.to_string()))?;
        let mut text = print(&module);
        let (input, mut passes, mut scheduled) = (Listing::plain(&text), Vec::new(), (module.clone(), 0));
        context.take_statistics();
        for (done, step) in steps.iter().enumerate() {
            task.at(done, step.name());
            let start = Instant::now();
            step.run(&mut module)?;
            let (time, before) = (start.elapsed(), std::mem::replace(&mut text, print(&module)));
            let listing = (before != text).then(|| Listing::difference(&before, &text));
            passes.push(PassRecord { step: step.clone(), time, counters: context.take_statistics(), listing });
            if scheduled.1 == done && is_on_tensors(&mut module)? {
                scheduled = (module.clone(), done + 1);
            }
        }
        Ok(Self {
            remarks: context.take_diagnostics(),
            dataflow: Dataflow::of(&scheduled.0)?,
            scheduled: (scheduled.0, steps[scheduled.1..].to_vec()),
            compiled: Compiled::new(module, compiler.backend(options)?)?,
            options: options.clone(),
            roofline: None,
            compiler,
            file,
            input,
            passes,
        })
    }

    /// Compiles and times each kernel by itself, for the page's roofline plot.
    pub fn measure(&mut self) -> Result<()> {
        self.roofline = Some(Timings::measure(self)?);
        Ok(())
    }

    /// A page that needs no other file. Ops are shown with their lines of `source`, which may be empty.
    pub fn to_html(&mut self, source: &str) -> Result<String> {
        let start = Instant::now();
        let assembly = self.compiled.emit(Output::Assembly)?;
        Ok(html::page(self, source, (&String::from_utf8_lossy(&assembly), start.elapsed())))
    }
}

/// The dataflow graph of `module` for Graphviz, with a cluster for each kernel. It runs only the passes on tensors.
pub fn dataflow_dot(compiler: &Compiler, module: Module, options: &Options) -> Result<String> {
    Ok(dot::graph(&Dataflow::of(&scheduled(compiler, module, options)?)?))
}

/// The module after the last pass on tensors.
fn scheduled(compiler: &Compiler, mut module: Module, options: &Options) -> Result<Module> {
    let pipeline = compiler.pipeline_for(options)?;
    let (task, mut scheduled) = (compiler.context().tasks().start(pipeline.steps().len()), module.clone());
    for (done, step) in pipeline.steps().iter().enumerate() {
        task.at(done, step.name());
        step.run(&mut module)?;
        if !is_on_tensors(&mut module)? {
            break;
        }
        scheduled = module.clone();
    }
    Ok(scheduled)
}

fn print(module: &Module) -> String {
    let mut options = PrintOptions::default();
    options.max_elements = Some(MAX_ELEMENTS);
    module.print(options)
}

/// Every target leaves level 1 by bringing in buffers.
fn is_on_tensors(module: &mut Module) -> Result<bool> {
    module.edit(|root| {
        let ops = root.walk();
        let arguments = ops.iter().flat_map(|op| op.blocks()).flat_map(Block::arguments);
        let mut values = arguments.chain(ops.iter().flat_map(|op| op.results()));
        Ok(!values.any(|value| matches!(value.ty(), Type::MemRef(..))))
    })
}
