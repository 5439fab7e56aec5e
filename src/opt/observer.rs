//! What the tool does between passes: `--check-each` and `--mlir-pass-statistics`.

use std::collections::VecDeque;

use itertools::Itertools;
use ropt_ir::driver::{BETWEEN_PASSES, Observer};
use ropt_ir::{Context, Error, Module, Result, Step};

use super::{CheckEach, CheckOptions};
use crate::{Compiler, print_message};

pub(super) struct ToolObserver<'c> {
    /// Present if there is anything to do between passes. The IR is copied into its context.
    compiler: Option<&'c Compiler>,
    check_options: Option<CheckOptions>,
    counts: bool,
    dumps_pipeline: bool,
    import_failures: VecDeque<Option<Error>>,
    piece: Option<Piece<'c>>,
}

/// How far the pipeline has come on one piece of the input.
#[derive(Default)]
struct Piece<'c> {
    pending: VecDeque<Step>,
    /// The number of ops before the first pending step; `None` until the input has been seen.
    ops: Option<usize>,
    check: Option<CheckEach<'c>>,
    statistics: Vec<String>,
}

impl<'c> ToolObserver<'c> {
    pub fn new(
        compiler: Option<&'c Compiler>,
        check_options: Option<CheckOptions>,
        counts: bool,
        dumps_pipeline: bool,
        import_failures: VecDeque<Option<Error>>,
    ) -> Self {
        let compiler = compiler.filter(|_| check_options.is_some() || counts);
        Self { compiler, check_options, counts, dumps_pipeline, import_failures, piece: None }
    }

    /// Whether any piece of the input has been parsed.
    pub fn has_started(&self) -> bool {
        self.piece.is_some()
    }
}

impl Observer for ToolObserver<'_> {
    fn before_pipeline(&mut self, _: &Context, pipeline: &str) -> Result<Option<String>> {
        self.import_failures.pop_front().flatten().map_or(Ok(()), Err)?;
        if self.dumps_pipeline && !self.has_started() {
            print_message(pipeline);
        }
        let piece = self.piece.insert(Piece::default());
        let Some(compiler) = self.compiler else { return Ok(None) };
        if !pipeline.starts_with("builtin.module(") {
            return Err(Error::new("--check-each and --mlir-pass-statistics need a builtin.module around the IR"));
        }
        piece.pending = compiler.pipeline(pipeline)?.steps().iter().cloned().collect();
        let observed = piece.pending.iter().map(|step| format!(",{step},{BETWEEN_PASSES}")).join("");
        Ok(Some(format!("builtin.module({BETWEEN_PASSES}{observed})")))
    }

    fn between_passes(&mut self, module: &mut Module, counters: Vec<(String, u64)>) -> Result<()> {
        let (Some(compiler), Some(piece)) = (self.compiler, &mut self.piece) else { return Ok(()) };
        let ops = module.edit(|root| Ok(root.walk().len()))?;
        let finished = piece.ops.replace(ops).and_then(|before| Some((piece.pending.pop_front()?, before)));
        if let Some((step, before)) = &finished {
            let counters = counters.into_iter().into_grouping_map().sum().into_iter().sorted();
            let counters = counters.map(|(counter, count)| format!("\n  (S) {count:>6} {counter}")).join("");
            piece.statistics.push(format!("{}: {before} ops before, {ops} after{counters}", step.name()));
        }
        if let Some(options) = &self.check_options {
            let copy = Module::parse(compiler.context(), &options.file, &module.try_to_bytecode()?)?;
            match (&mut piece.check, finished) {
                (Some(check), Some((step, _))) => check.after(&step, copy)?,
                _ => piece.check = Some(CheckEach::new(compiler, options.clone(), copy)?),
            }
        }
        if piece.pending.is_empty() {
            piece.check.take().map_or(Ok(()), CheckEach::finish)?;
            if self.counts {
                print_message(format_args!("Pass statistics report\n{}", piece.statistics.join("\n")));
            }
        }
        Ok(())
    }
}
