//! `ropt run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use ropt::ir::{Location, Module};
use ropt::{Array, Compiled, Compiler, Error, Kernel, Result, RunError};

use crate::Source;
use crate::given::{Given, Input};

/// A checked call that takes longer counts as hung.
const TIME_LIMIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    inputs: Inputs,
    /// A .npy file for each result, in order [default: print a summary]
    #[arg(long, short, value_name = "FILE", num_args = 1..)]
    output: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Inputs {
    /// A .npy file for each argument, in order or as NAME=FILE, or a .npz or .safetensors file for several [default: random]
    #[arg(long, short, value_name = "FILE", num_args = 1.., value_parser = PathBufValueParser::new().map(Input::from))]
    input: Vec<Input>,
    /// The seed of the random arguments
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also run the reference, and fail if a result differs
    #[arg(long)]
    pub check: bool,
}

impl Inputs {
    pub fn read(&self) -> Result<Given> {
        Given::read(&self.input)
    }

    /// With `--check`, a kernel with open sizes runs on arrays that lie against unmapped pages.
    pub fn run(&self, kernel: &Kernel, inputs: &[Array]) -> Result<Vec<Array>, RunError> {
        if self.check && kernel.description().is_open() {
            kernel.run_guarded(inputs, TIME_LIMIT)
        } else {
            kernel.run(inputs)
        }
    }

    /// Why a call on these inputs failed.
    pub fn failure(&self, source: &Source, compiled: &Compiled, error: RunError) -> Error {
        let blames_chance = self.input.is_empty() && matches!(error, RunError::FailedCheck);
        let error = compiled.diagnose(error).or_at(&Location::file(source.file.display()));
        if blames_chance { error.with_note("the arguments were random; give valid ones with --input") } else { error }
    }

    pub fn arrays(&self, given: Given, source: &Source, compiled: &Compiled) -> Result<Vec<Array>> {
        if self.input.is_empty() {
            return compiled.signature().random_inputs(self.seed).map_err(|error| source.error(error));
        }
        let (description, entries) = (compiled.description(), given.arrange(compiled.description())?);
        let shapes = entries.iter().map(|entry| entry.array.shape().clone()).collect();
        description.signature_for(shapes).map_err(|error| match error {
            RunError::Argument { position, .. } | RunError::Parameter { position, .. } => {
                entries[position].file.error(error)
            }
            _ => source.error(error).with_note(format!("the kernel is {description}")),
        })?;
        Ok(entries.into_iter().map(|entry| entry.array).collect())
    }
}

impl Source {
    /// Compiles for a call on these arrays. Sizes stay open if they can; otherwise the arrays fix them, as `--shape` does.
    pub fn compile_for(&mut self, compiler: &Compiler, module: &Module, given: &Given) -> Result<Compiled> {
        let compiled = compiler.compile(module.clone(), &self.options());
        if compiled.is_ok() || !self.shape.is_empty() || !self.size.is_empty() || given.shapes().is_empty() {
            return self.reported(compiler, compiled);
        }
        compiler.context().take_diagnostics();
        self.shape = given.shapes();
        let fixed = self.compile(compiler, module.clone(), &self.options())?;
        let reason = compiled.err().map(|error| error.to_string()).unwrap_or_default();
        let message = format!("the inputs fix the sizes, since they cannot stay open: {reason}");
        let remark =
            ropt::ir::Diagnostic::new(ropt::ir::Severity::Remark, Location::file(self.file.display()), message);
        compiler.context().report(remark);
        self.reported(compiler, Ok(fixed))
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Location::file(self.file.display()).error(message)
    }

    /// Compares `outputs` with what the reference makes of `inputs`.
    pub fn check(&self, compiler: &Compiler, module: Module, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let reference = compiler.compile(module, &self.options().for_reference())?.load()?;
        let expected = compiler.context().tasks().during("running the reference", || reference.run(inputs));
        let expected = expected.map_err(|error| self.error(error))?;
        match outputs
            .iter()
            .zip(&expected)
            .enumerate()
            .find_map(|(position, (got, expected))| Some((position, got.mismatch(expected)?)))
        {
            Some((position, mismatch)) => {
                Err(self.error(format!("output {position} differs from the reference: {mismatch}")))
            }
            None => Ok(()),
        }
    }
}

impl Run {
    pub fn execute(mut self, compiler: &Compiler) -> Result<()> {
        let read = self.source.files().chain(self.inputs.input.iter().map(|input| input.path.as_path()));
        ropt::check_outputs(read, self.output.iter().map(PathBuf::as_path))?;
        let given = self.inputs.read()?;
        let module = self.source.read(compiler)?;
        let mut compiled = self.source.compile_for(compiler, &module, &given)?;
        let Self { source, output: paths, .. } = &self;
        let (original, signature) = (self.inputs.check.then_some(module), compiled.description());
        if !paths.is_empty() && paths.len() != signature.outputs.len() {
            let error = RunError::ArgumentCount { role: "output", wanted: signature.outputs.len(), got: paths.len() };
            return Err(source.error(error).with_note(format!("the kernel is {signature}")));
        }
        let inputs = self.inputs.arrays(given, source, &compiled)?;

        let kernel = compiled.load()?;
        let outputs = compiler.context().tasks().during("running", || self.inputs.run(&kernel, &inputs));
        let outputs = outputs.map_err(|error| self.inputs.failure(source, &compiled, error))?;
        original.map_or(Ok(()), |module| source.check(compiler, module, &inputs, &outputs))?;

        if paths.is_empty() {
            let lines = outputs
                .iter()
                .enumerate()
                .map(|(position, array)| format!("output {position}: {array:?}{}\n", statistics(array)));
            return crate::print(
                &(lines.collect::<String>() + if self.inputs.check { "matches the reference\n" } else { "" }),
            );
        }
        let mut files = vec![Vec::new(); outputs.len()];
        outputs.iter().zip(&mut files).try_for_each(|(array, file)| array.write_npy(file)).map_err(Error::new)?;
        ropt::write_files(
            &paths.iter().zip(&files).map(|(path, bytes)| (path.as_path(), &bytes[..])).collect::<Vec<_>>(),
        )
    }
}

fn statistics(array: &Array) -> String {
    let numbers = || array.values().filter(|value| !value.is_nan());
    let (count, nans) = (numbers().count(), array.values().filter(|value| value.is_nan()).count());
    if count + nans < 2 {
        return String::new();
    }
    let extreme = |choose: fn(f64, f64) -> f64| numbers().fold(f64::NAN, choose) as f32;
    let mean = (numbers().sum::<f64>() / count as f64) as f32;
    let nans = if nans == 0 { String::new() } else { format!(", {nans} NaN") };
    format!(" min {:?}, mean {mean:?}, max {:?}{nans}", extreme(f64::min), extreme(f64::max))
}
