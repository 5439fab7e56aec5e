//! Whether a transformation kept what a module computes, by executing both.

use std::fmt;
use std::time::{Duration, Instant};

use itertools::Itertools;
use ropt_dialects::func;
use ropt_ir::{Module, Result};
use ropt_lowering::Machine;
use ropt_passes::Interface;
use ropt_runtime::{Array, Kernel, Signature};

use crate::{Compiler, Options};

const FIRST_LIMIT: Duration = Duration::from_secs(600);
/// A transformed kernel counts as hung after this many times the original's time, plus [`SLACK`].
const MAX_SLOWDOWN: u32 = 100;
const SLACK: Duration = Duration::from_secs(20);

/// The results of a module's functions on seeded inputs, to compare later versions of it with.
///
/// IR of any level is executed, through `ropt-reference`, and in a child process: a version that crashes, hangs or
/// strays outside its buffers is a [`Difference`] too.
pub struct Checker<'c> {
    compiler: &'c Compiler,
    runs: Vec<Run>,
}

struct Run {
    function: String,
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    limit: Duration,
}

/// How a function's behaviour changed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Difference {
    /// The function's name.
    pub function: String,
    /// What it was given.
    pub inputs: Vec<Array>,
    /// What is different, such as the first element and both its values.
    pub description: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}: {}", self.function, self.description)
    }
}

impl<'c> Checker<'c> {
    /// Executes the module's kernel, or if none is chosen yet each public function. Fails if one cannot be executed.
    pub fn new(compiler: &'c Compiler, module: &Module, seed: u64) -> Result<Self> {
        let mut checker = Self { compiler, runs: Vec::new() };
        let (functions, location) = module.clone().edit(|root| {
            let is_public =
                |op: &ropt_ir::Op| op.name() == "func.func" && !op.blocks().is_empty() && func::is_public(*op);
            let public = || root.body().ops().into_iter().filter(is_public).map(func::name).collect();
            Ok((Interface::of(root).map_or_else(public, |interface| vec![interface.name]), root.location()))
        })?;
        for function in functions {
            let kernel = checker.load(module.clone(), &function)?;
            for signature in signatures(&kernel, seed) {
                let (inputs, start) =
                    (signature.random_inputs(seed).map_err(|error| location.error(error))?, Instant::now());
                let outputs = kernel.run_guarded(&inputs, FIRST_LIMIT).map_err(|error| location.error(error))?;
                let limit = start.elapsed() * MAX_SLOWDOWN + SLACK;
                checker.runs.push(Run { function: function.clone(), inputs, outputs, limit });
            }
        }
        if checker.runs.is_empty() { Err(location.error("there is no public function")) } else { Ok(checker) }
    }

    /// How a later version of the module differs, if it does. Fails if that version cannot be executed.
    pub fn difference(&self, module: &Module) -> Result<Option<Difference>> {
        let chosen = module.clone().edit(|root| Ok(Interface::of(root).map(|interface| interface.name)))?;
        let runs = self.runs.iter().filter(|run| chosen.as_ref().is_none_or(|name| *name == run.function));
        let mut runs = runs.peekable();
        if runs.peek().is_none() {
            return Err(ropt_ir::Error::new("the kernel is not one of the functions that were executed before"));
        }
        for (function, mut runs) in &runs.chunk_by(|run| &run.function) {
            let kernel = self.load(module.clone(), function)?;
            if let Some((run, description)) = runs.find_map(|run| Some((run, run.compare(&kernel)?))) {
                return Ok(Some(Difference { function: function.clone(), inputs: run.inputs.clone(), description }));
            }
        }
        Ok(None)
    }

    fn load(&self, mut module: Module, function: &str) -> Result<Kernel> {
        module.edit(|root| if Machine::is_required(root) { Machine::of(root)?.check_runs_here() } else { Ok(()) })?;
        let options = Options { entry: Some(function.to_owned()), ..Options::default().for_reference() };
        self.compiler.context().quietly(|| self.compiler.compile(module, &options)?.load())
    }
}

/// The shapes to check. Open sizes are tried at their least values, a little above, and beyond a few vectors.
fn signatures(kernel: &Kernel, seed: u64) -> Vec<Signature> {
    let random = [0, 7, 70].into_iter().filter_map(|spread| kernel.description().random_signature(seed, spread));
    Some(random.dedup().collect_vec())
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| vec![kernel.signature().clone()])
}

impl Run {
    fn compare(&self, kernel: &Kernel) -> Option<String> {
        let outputs = match kernel.run_guarded(&self.inputs, self.limit) {
            Ok(outputs) => outputs,
            Err(error) => return Some(error.to_string()),
        };
        if !outputs.iter().map(Array::shape).eq(self.outputs.iter().map(Array::shape)) {
            return Some(format!("the kernel is now {}", kernel.description()));
        }
        let mut pairs = outputs.iter().zip(&self.outputs).enumerate();
        pairs.find_map(|(position, (got, expected))| Some(format!("in output {position}, {}", got.mismatch(expected)?)))
    }
}
