//! `ropt explain`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ropt::{Compiler, Explanation, Result};

use crate::Source;

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub source: Source,
    /// What to produce
    #[arg(long, value_enum, default_value = "html")]
    emit: Format,
    /// Write the report as one JSON object for scripts, without the IR and the assembly
    #[arg(long, conflicts_with = "emit")]
    json: bool,
    /// Where to write [default: FILE's name with .html for the page, and standard output for JSON and the graph]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// Also time each kernel, and compare it with this machine's roofline
    #[arg(long)]
    measure: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// One page with everything
    Html,
    /// The dataflow graph alone, for Graphviz
    Dot,
}

impl Explain {
    pub fn execute(mut self, compiler: &Compiler) -> Result<()> {
        let (module, _) = self.source.read_weights_apart(compiler)?;
        let (source, options) = (&self.source, self.source.options());
        let (text, extension) = match self.emit {
            Format::Dot => (ropt::dataflow_dot(compiler, module, &options)?, None),
            Format::Html => {
                let mut explanation = Explanation::new(compiler, module, &options)?;
                if self.measure {
                    explanation.measure()?;
                }
                // A pipe cannot be read again, so its ops are shown without their lines.
                let text = match &source.contents {
                    Some(contents) => contents.to_vec(),
                    None if source.file.is_file() => ropt::read_file(&source.file)?,
                    None => Vec::new(),
                };
                let text = std::str::from_utf8(&text).unwrap_or_default();
                if self.json { (explanation.to_json(text), None) } else { (explanation.to_html(text)?, Some("html")) }
            }
        };
        source.print_diagnostics(compiler);
        let output = self.output.clone().unwrap_or(source.default_output(extension));
        ropt::check_outputs(source.files(), [&*output])?;
        ropt::write_files(&[(&output, text.as_bytes())])
    }
}
