//! Finding the point in a pipeline at which all decisions are made and no loops are generated yet.

use ropt_ir::{Block, Module, Result, Step, Type};
use ropt_passes::Dataflow;

use crate::{Compiler, Options};

/// The last IR on tensors. Every target leaves level 1 by bringing in buffers.
pub(super) struct Scheduled {
    pub module: Module,
    /// How many of the pipeline's passes have run on it.
    pub passes_run: usize,
    /// The IR one pass later, which calls the kernels by name.
    lowered: Option<Module>,
    /// An input on buffers reaches tensors only once it is raised, if ever.
    has_seen_tensors: bool,
    /// The number of passes before the one that generates kernels, if the pipeline has one. Loop nests keep their buffers
    /// throughout, so the types alone do not show where level 1 ends.
    level_one_passes: Option<usize>,
}

impl Scheduled {
    /// Runs the pipeline only as far as needed.
    pub fn of(compiler: &Compiler, mut module: Module, options: &Options) -> Result<Self> {
        let pipeline = compiler.pipeline_for(options)?;
        let (task, mut scheduled) =
            (compiler.context().tasks().start(pipeline.steps().len()), Self::start(&module, pipeline.steps()));
        for (done, step) in pipeline.steps().iter().enumerate() {
            task.at(done, step.name());
            step.run(&mut module)?;
            scheduled.observe(&mut module, done + 1)?;
            if scheduled.lowered.is_some() {
                break;
            }
        }
        Ok(scheduled)
    }

    /// Starts a search, which must then [observe](Scheduled::observe) the IR after each pass.
    pub fn start(input: &Module, steps: &[Step]) -> Self {
        let level_one_passes = steps.iter().position(|step| step.name().starts_with("ropt-generate-"));
        Self { module: input.clone(), passes_run: 0, lowered: None, has_seen_tensors: false, level_one_passes }
    }

    pub fn observe(&mut self, module: &mut Module, passes_run: usize) -> Result<()> {
        if self.lowered.is_some() {
            return Ok(());
        }
        if self.level_one_passes.map_or_else(|| is_on_tensors(module), |count| Ok(passes_run <= count))? {
            (self.module, self.passes_run, self.has_seen_tensors) = (module.clone(), passes_run, true);
        } else if self.has_seen_tensors {
            self.lowered = Some(module.clone());
        }
        Ok(())
    }

    pub fn dataflow(&mut self) -> Result<Dataflow> {
        match &mut self.lowered {
            Some(lowered) => Dataflow::with_calls(&self.module, lowered),
            None => Dataflow::of(&self.module),
        }
    }
}

fn is_on_tensors(module: &mut Module) -> Result<bool> {
    module.edit(|root| {
        let ops = root.walk();
        let arguments = ops.iter().flat_map(|op| op.blocks()).flat_map(Block::arguments);
        let mut has_tensors = false;
        for value in arguments.chain(ops.iter().flat_map(|op| op.results())) {
            match value.ty() {
                Type::MemRef(..) => return Ok(false),
                ty => has_tensors |= ty.is_tensor(),
            }
        }
        Ok(has_tensors)
    })
}
