//! What a pass is.

use crate::{Op, Options, Result};

/// Something that a pipeline names, with options.
pub trait Configurable: Default + 'static {
    /// The name in pipelines, such as `ropt-tile`.
    const NAME: &'static str;

    /// What it does, in a sentence.
    const SUMMARY: &'static str;

    /// Declares the options with [`Options::add`]. Their defaults are those of [`Default`].
    fn options(&mut self, _options: &mut Options) {}
}

/// A transformation of the IR. It leaves all its decisions in the IR, and the IR is verified after it.
pub trait Pass: Configurable {
    /// Transforms what is under `root`: the module, or the op that the pipeline nests the pass in.
    fn run(&self, root: Op) -> Result<()>;
}

/// A name for a sequence of passes.
pub trait NamedPipeline: Configurable {
    /// The passes, in pipeline syntax and separated by commas.
    fn passes(&self) -> String;
}
