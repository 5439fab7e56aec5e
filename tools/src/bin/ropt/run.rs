//! `ropt run`.

use std::fs::File;
use std::path::PathBuf;

use clap::Args;
use ropt::ir::{Location, Module};
use ropt::{Array, Compiled, Compiler, Error, Result, RunError, Signature};

use crate::Source;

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
    /// A .npy file for each argument, in order, or a .npz file for several [default: random]
    #[arg(long, short, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,
    /// The seed of the random arguments
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also run the reference, and fail if a result differs
    #[arg(long)]
    pub check: bool,
}

/// The arrays that the user gave, each with the name of its file.
pub struct Given(Vec<(String, Array)>);

impl Inputs {
    pub fn read(&self) -> Result<Given> {
        let mut given = Vec::new();
        for path in &self.input {
            let name = path.display().to_string();
            let arrays = match path.extension().is_some_and(|extension| extension == "npz") {
                true => File::open(path).map_err(RunError::from).and_then(Array::all_from_npz),
                false => {
                    std::fs::read(path).map_err(RunError::from).and_then(|bytes| Ok(vec![Array::from_npy(&bytes)?]))
                }
            };
            given.extend(
                arrays
                    .map_err(|error| Location::file(&name).error(error))?
                    .into_iter()
                    .map(|array| (name.clone(), array)),
            );
        }
        Ok(Given(given))
    }

    /// Why a call on these inputs failed.
    pub fn failure(&self, source: &Source, compiled: &Compiled, error: RunError) -> Error {
        let blames_chance = self.input.is_empty() && matches!(error, RunError::FailedCheck);
        let error = compiled.diagnose(error).or_at(&Location::file(source.file.display()));
        if blames_chance { error.with_note("the arguments were random; give valid ones with --input") } else { error }
    }

    pub fn arrays(&self, Given(given): Given, source: &Source, signature: &Signature) -> Result<Vec<Array>> {
        if self.input.is_empty() {
            return signature.random_inputs(self.seed).map_err(|error| source.error(error));
        }
        let (names, arrays): (Vec<String>, Vec<Array>) = given.into_iter().unzip();
        signature.check_inputs(&arrays).map_err(|error| match error {
            RunError::Argument { position, .. } => Location::file(&names[position]).error(error),
            _ => source.error(error).with_note(format!("the kernel is {signature}")),
        })?;
        Ok(arrays)
    }
}

impl Source {
    /// Lets the arrays say what the source leaves open, unless `--shape` does.
    pub fn take_shapes(&mut self, Given(given): &Given) {
        if self.shape.is_empty() {
            self.shape = given.iter().map(|(_, array)| array.shape().clone()).collect();
        }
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
        let read = self.source.files().chain(self.inputs.input.iter().map(PathBuf::as_path));
        ropt::check_outputs(read, self.output.iter().map(PathBuf::as_path))?;
        let given = self.inputs.read()?;
        let module = self.source.read(compiler)?;
        self.source.take_shapes(&given);
        let Self { source, output: paths, .. } = &self;
        let original = self.inputs.check.then(|| module.clone());
        let mut compiled = source.compile(compiler, module, &source.options())?;
        let signature = compiled.signature();
        if !paths.is_empty() && paths.len() != signature.outputs.len() {
            let error = RunError::ArgumentCount { role: "output", wanted: signature.outputs.len(), got: paths.len() };
            return Err(source.error(error).with_note(format!("the kernel is {signature}")));
        }
        let inputs = self.inputs.arrays(given, source, signature)?;

        let kernel = compiled.load()?;
        let outputs = compiler.context().tasks().during("running", || kernel.run(&inputs));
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
