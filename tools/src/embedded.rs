//! The commands, for a host that runs them in its own process. It gives them the words of a command line.

use std::ffi::OsString;

use clap::Parser;
use ropt::ir::{Attr, Dense, Diagnostic};
use ropt::{Compiled, Compiler, Error, Result};

use crate::{Command, Source};

#[derive(Parser)]
struct Load {
    #[command(flatten)]
    source: Source,
}

/// A program that is ready to be loaded.
pub struct Program {
    /// Its code.
    pub compiled: Compiled,
    /// The values of its last inputs, if those are weights that the source stores.
    pub stored: Vec<Dense>,
    /// The name of each output, if the source has one.
    pub output_names: Vec<Option<String>>,
    /// The warnings, and the remarks if they were asked for.
    pub diagnostics: Vec<Diagnostic>,
}

fn parse<P: Parser>(words: Vec<OsString>) -> Result<P> {
    P::try_parse_from(["ropt".into()].into_iter().chain(words)).map_err(|error| {
        let text = error.to_string();
        Error::new(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default())
    })
}

/// Compiles what these flags of `ropt run` describe. `contents`, if given, stands for the file's.
pub fn compile(compiler: &Compiler, flags: Vec<OsString>, contents: Option<Vec<u8>>) -> Result<Program> {
    let mut source = parse::<Load>(flags)?.source;
    // Stored weights then stay in their file until they are bound.
    source.contents = Some(contents.map_or_else(|| ropt::source_bytes(&source.file), |given| Ok(given.into()))?);
    let (mut module, stored) = source.read_weights_apart(compiler)?;
    let options = source.options();
    let output_names = module.edit(|root| {
        let name = |attrs: &Attr| attrs.get("ropt.name")?.as_str().map(str::to_owned);
        let list = ropt::choose_function(root, options.entry.as_deref()).ok().and_then(|it| it.attr("res_attrs"));
        Ok(list.as_ref().and_then(Attr::as_array).unwrap_or_default().iter().map(name).collect())
    })?;
    let compiled = compiler.compile(module, &options)?;
    Ok(Program { compiled, stored, output_names, diagnostics: source.diagnostics(compiler) })
}

/// Runs `ropt compile`, `ropt explain` or `ropt tune`, which then write only their files.
pub fn execute(compiler: &Compiler, words: Vec<OsString>, contents: Option<Vec<u8>>) -> Result<()> {
    let mut command = parse::<Command>(words)?;
    let source = match &mut command {
        Command::Compile(compile) => &mut compile.source,
        Command::Explain(explain) => &mut explain.source,
        Command::Tune(tune) => &mut tune.source,
        _ => return Err(Error::new("this command needs a terminal")),
    };
    (source.contents, source.is_quiet) = (contents.map(Into::into), true);
    command.execute(compiler)
}
