//! A report on one compilation, as a page, as JSON or as a graph.
//!
//! [`Explanation::new`] runs the pipeline a pass at a time. [`record`] turns what it saw into JSON, which is the
//! output for scripts and also the data of the [page](html).

mod dot;
mod functions;
mod html;
mod kernels;
mod listing;
mod measure;
mod record;
mod roofline;
mod scheduled;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ropt_ir::{Diagnostic, Module, PrintOptions, Result, Step};
use ropt_passes::Dataflow;

use self::listing::Listing;
use self::measure::Timings;
pub use self::roofline::{Floor, Roofline};
use self::scheduled::Scheduled;
use crate::{Compiled, Compiler, Options};

/// Longer constants are left out of listings.
const MAX_ELEMENTS: u32 = 64;

/// What the compiler did with a program.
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
    input: Option<Listing>,
    passes: Vec<PassRecord>,
    remarks: Vec<Diagnostic>,
    scheduled: Scheduled,
    dataflow: Dataflow,
    /// Each kernel's function as it was generated, by name.
    loops: HashMap<String, String>,
    compiled: Compiled,
    timings: Option<Timings>,
}

struct PassRecord {
    step: Step,
    time: Duration,
    counters: Vec<(String, u64)>,
    has_changed: bool,
    /// `None` if the pass changed nothing, or if the IR is too long for a page.
    difference: Option<Listing>,
}

impl<'c> Explanation<'c> {
    /// Compiles `module` one pass at a time, and records each.
    pub fn new(compiler: &'c Compiler, mut module: Module, options: &Options) -> Result<Self> {
        let (pipeline, context) = (compiler.pipeline_for(options)?, compiler.context());
        let (steps, task) = (pipeline.steps(), context.tasks().start(pipeline.steps().len()));
        let file = module.edit(|root| Ok(root.location().file.to_string()))?;
        let mut text = print(&module);
        let (input, mut scheduled) = (Listing::plain(&text), Scheduled::start(&module, steps));
        let (mut passes, mut loops) = (Vec::new(), HashMap::new());
        context.take_statistics();
        for (done, step) in steps.iter().enumerate() {
            task.at(done, step.name());
            let start = Instant::now();
            step.run(&mut module)?;
            let (time, before) = (start.elapsed(), std::mem::replace(&mut text, print(&module)));
            let (has_changed, counters) = (before != text, context.take_statistics());
            let difference = has_changed.then(|| Listing::difference(&before, &text)).flatten();
            passes.push(PassRecord { step: step.clone(), time, counters, has_changed, difference });
            scheduled.observe(&mut module, done + 1)?;
            if has_changed && loops.is_empty() {
                loops = functions::kernels_in_ir(&text);
            }
        }
        let (remarks, dataflow) = (context.take_diagnostics(), scheduled.dataflow()?);
        // Warnings are for the caller too, and not only for the page.
        let warnings = remarks.iter().filter(|remark| remark.severity == ropt_ir::Severity::Warning);
        warnings.for_each(|warning| context.report(warning.clone()));
        let (compiled, options) = (Compiled::new(module, compiler.backend(options)?)?, options.clone());
        Ok(Self {
            compiler,
            options,
            file,
            input,
            passes,
            remarks,
            scheduled,
            dataflow,
            loops,
            compiled,
            timings: None,
        })
    }

    /// Compiles and times each kernel by itself. If the timings are noisy, it reports a warning to the context.
    pub fn measure(&mut self) -> Result<()> {
        let timings = Timings::measure(self)?;
        timings.warnings.iter().for_each(|warning| self.compiler.context().report(warning.clone()));
        self.timings = Some(timings);
        Ok(())
    }

    /// A page that needs no other file. Ops are shown with their lines of `source`, which may be empty.
    pub fn to_html(&mut self, source: &str) -> Result<String> {
        html::page(self, source)
    }

    /// All that the page shows but the IR and the assembly, as one line of JSON.
    pub fn to_json(&self, source: &str) -> String {
        format!("{}\n", record::record(self, source))
    }
}

/// The dataflow graph of `module` for Graphviz, with a cluster for each call of a kernel. It generates no code.
pub fn dataflow_dot(compiler: &Compiler, module: Module, options: &Options) -> Result<String> {
    Ok(dot::graph(&Scheduled::of(compiler, module, options)?.dataflow()?))
}

fn print(module: &Module) -> String {
    let mut options = PrintOptions::default();
    options.max_elements = Some(MAX_ELEMENTS);
    module.print(options)
}
