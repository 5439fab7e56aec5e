//! `ropt run`.

use std::path::PathBuf;

use clap::Args;
use ropt::ir::{Location, Module};
use ropt::{Array, Compiler, Error, Result, RunError, Signature};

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
    /// A .npy file for each argument, in order [default: random]
    #[arg(long, short, value_name = "FILE", num_args = 1..)]
    input: Vec<PathBuf>,
    /// The seed of the random arguments
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also run the reference, and fail if a result differs
    #[arg(long)]
    pub check: bool,
}

impl Inputs {
    pub fn load(&self, source: &Source, signature: &Signature) -> Result<Vec<Array>> {
        if self.input.is_empty() {
            return signature.random_inputs(self.seed).map_err(|error| source.error(error));
        }
        let load = |path: &PathBuf| {
            let array = std::fs::read(path).map_err(RunError::from).and_then(|bytes| Array::from_npy(&bytes));
            array.map_err(|error| Location::file(path.display()).error(error))
        };
        let arrays = self.input.iter().map(load).collect::<Result<Vec<_>>>()?;
        signature.check_inputs(&arrays).map_err(|error| match error {
            RunError::Argument { position, .. } => Location::file(self.input[position].display()).error(error),
            _ => source.error(error).with_note(format!("the kernel is {signature}")),
        })?;
        Ok(arrays)
    }
}

impl Source {
    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Location::file(self.file.display()).error(message)
    }

    /// Compares `outputs` with what the reference makes of `inputs`.
    pub fn check(&self, compiler: &Compiler, module: Module, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let reference = compiler.compile(module, &self.options().for_reference())?.load()?;
        let expected = reference.run(inputs).map_err(|error| self.error(error))?;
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
    pub fn execute(self, compiler: &Compiler) -> Result<()> {
        let Self { source, output: paths, .. } = &self;
        let module = source.read(compiler)?;
        let original = self.inputs.check.then(|| module.clone());
        let mut compiled = source.compile(compiler, module, &source.options())?;
        let signature = compiled.signature();
        if !paths.is_empty() && paths.len() != signature.outputs.len() {
            let error = RunError::ArgumentCount { role: "output", wanted: signature.outputs.len(), got: paths.len() };
            return Err(source.error(error).with_note(format!("the kernel is {signature}")));
        }
        let inputs = self.inputs.load(source, signature)?;
        let outputs = compiled.load()?.run(&inputs).map_err(|error| source.error(error))?;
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
