//! The passes and dialects that a tool knows, beyond upstream's.

use std::any::Any;
use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::{Context, Dialect, NamedPipeline, Op, Options, Pass, Result};

pub(crate) type RunPass = Rc<dyn Fn(Op) -> Result<()>>;

pub(crate) enum Instance {
    Pass(RunPass),
    Pipeline(String),
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub summary: &'static str,
    pub instantiate: fn(&mut Options) -> Instance,
}

/// Passes, named pipelines and dialects by name. Upstream's are always known.
#[derive(Clone, Default)]
pub struct Registry {
    pub(crate) entries: IndexMap<&'static str, Entry>,
    dialects: Vec<&'static Dialect>,
    pub(crate) extensions: Extensions,
}

/// The values cannot be changed through the registry, so a panic leaves none half changed.
#[derive(Default)]
pub(crate) struct Extensions(pub AssertUnwindSafe<Vec<Arc<dyn Any + Send + Sync>>>);

impl Clone for Extensions {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.0.clone()))
    }
}

impl Registry {
    /// Adds a pass.
    pub fn pass<P: Pass>(&mut self) -> &mut Self {
        let instantiate = |options: &mut Options| {
            let mut pass = P::default();
            pass.options(options);
            Instance::Pass(Rc::new(move |root| pass.run(root)))
        };
        self.entries.insert(P::NAME, Entry { summary: P::SUMMARY, instantiate });
        self
    }

    /// Adds a named pipeline.
    pub fn pipeline<P: NamedPipeline>(&mut self) -> &mut Self {
        let instantiate = |options: &mut Options| {
            let mut pipeline = P::default();
            pipeline.options(options);
            Instance::Pipeline(pipeline.passes())
        };
        self.entries.insert(P::NAME, Entry { summary: P::SUMMARY, instantiate });
        self
    }

    /// Adds a dialect.
    pub fn dialect(&mut self, dialect: &'static Dialect) -> &mut Self {
        self.dialects.push(dialect);
        self
    }

    /// Adds a value that passes find through [`Context::extensions`], such as a rewrite rule.
    pub fn extend(&mut self, extension: impl Any + Send + Sync) -> &mut Self {
        self.extensions.0.push(Arc::new(extension));
        self
    }

    /// A new context that knows upstream's dialects and these.
    pub fn context(&self) -> Result<Context> {
        let context = Context::new();
        self.load_into(&context).map(|()| context)
    }

    /// Gives a context the dialects that it lacks, and these extensions.
    pub fn load_into(&self, context: &Context) -> Result<()> {
        context.set_extensions(self);
        self.dialects.iter().try_for_each(|dialect| context.load_dialect(dialect))
    }

    /// The name and summary of each pass and named pipeline.
    pub fn passes(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.entries.iter().map(|(name, entry)| (*name, entry.summary))
    }

    /// The names of upstream's passes and pipelines. MLIR's C API cannot list them, so a test keeps this list true.
    pub fn upstream_passes() -> impl Iterator<Item = &'static str> {
        include_str!("pipeline/upstream_passes.txt").lines()
    }

    /// The names of upstream's dialects.
    pub fn upstream_dialects() -> impl Iterator<Item = &'static str> {
        include_str!("upstream_dialects.txt").lines()
    }

    /// The dialects added.
    pub fn dialects(&self) -> &[&'static Dialect] {
        &self.dialects
    }

    /// A section of Markdown for each dialect, with its ops.
    pub fn dialect_reference(&self) -> String {
        self.dialects.iter().map(|dialect| format!("\n{}", dialect.reference())).collect()
    }

    /// A section of Markdown for each pass, with its options.
    pub fn pass_reference(&self) -> String {
        let mut page = String::new();
        for (name, entry) in &self.entries {
            let mut options = Options::default();
            (entry.instantiate)(&mut options);
            let _ = write!(page, "\n## `{name}`\n\n{}\n{}", entry.summary, options.reference());
        }
        page
    }
}

/// `; did you mean 'x'?` if one of the names is close to `wrong`.
pub fn suggestion<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> String {
    let nearest = names.map(|name| (strsim::damerau_levenshtein(wrong, name), name)).min();
    let close = nearest.filter(|(distance, _)| *distance <= 2.max(wrong.len() / 2));
    close.map(|(_, name)| format!("; did you mean '{name}'?")).unwrap_or_default()
}
