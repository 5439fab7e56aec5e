//! The command line of an `-opt` tool, with `mlir-opt`'s names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use ropt_ir::{PrintOptions, Registry};

/// Runs passes on MLIR or HLO, and prints the result.
#[derive(Parser)]
#[command(name = "ropt-opt", version)]
#[command(after_help = "Each pass is also a flag: --PASS or --PASS=OPTIONS. --list-passes names them.")]
pub(crate) struct Args {
    /// MLIR text, MLIR bytecode or HLO text; - for standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
    /// Where to write
    #[arg(short, default_value = "-", value_name = "FILE")]
    pub output: PathBuf,
    /// The passes to run, such as 'builtin.module(ropt-x86)'
    #[arg(long, short, value_name = "PIPELINE")]
    pub pass_pipeline: Option<String>,
    /// The names and options of the passes given as flags.
    #[arg(skip)]
    pub pass_flags: Vec<(String, String)>,
    /// Write MLIR bytecode
    #[arg(long)]
    pub emit_bytecode: bool,
    /// Treat each piece between lines of `// -----` as a file of its own
    #[arg(long)]
    pub split_input_file: bool,
    /// Succeed only if the diagnostics are those that `expected-error {{...}}` comments and the like announce
    #[arg(long)]
    pub verify_diagnostics: bool,
    /// Accept ops of unknown dialects
    #[arg(long)]
    pub allow_unregistered_dialect: bool,
    /// Load the dialects that an IRDL file describes
    #[arg(long, value_name = "FILE")]
    pub irdl_file: Option<PathBuf>,
    /// Print the names of all dialects
    #[arg(long)]
    pub show_dialects: bool,
    /// Print the names of all passes
    #[arg(long)]
    pub list_passes: bool,
    /// Print the pipeline, with named pipelines expanded and all options, to standard error
    #[arg(long)]
    pub dump_pass_pipeline: bool,

    /// Execute the IR after every pass, and stop at the first that changes a result
    #[arg(long, help_heading = "Finding a faulty pass")]
    pub check_each: bool,
    /// The seed of the inputs for --check-each
    #[arg(long, default_value_t = 0, help_heading = "Finding a faulty pass")]
    pub seed: u64,
    /// Where --check-each leaves the IR, inputs and pipeline of a failure [default: a new temporary folder]
    #[arg(long, value_name = "FOLDER", help_heading = "Finding a faulty pass")]
    pub check_each_dir: Option<PathBuf>,
    /// If a pass fails or crashes, leave its input and its command line in this file
    #[arg(
        long,
        alias = "mlir-pass-pipeline-crash-reproducer",
        value_name = "FILE",
        help_heading = "Finding a faulty pass"
    )]
    pub reproducer: Option<PathBuf>,
    /// Run the passes that the `// RUN:` line of a reproducer names
    #[arg(long, conflicts_with = "pass_pipeline", help_heading = "Finding a faulty pass")]
    pub run_reproducer: bool,

    /// Print ops in the generic syntax
    #[arg(long, help_heading = "Printing")]
    mlir_print_op_generic: bool,
    /// Print source locations
    #[arg(long, help_heading = "Printing")]
    mlir_print_debuginfo: bool,
    /// Leave out the elements of larger constants
    #[arg(long, value_name = "N", help_heading = "Printing")]
    mlir_elide_elementsattrs_if_larger: Option<u32>,
    /// Print the IR before these passes
    #[arg(long, value_name = "PASS", value_delimiter = ',', help_heading = "Printing")]
    pub mlir_print_ir_before: Vec<String>,
    /// Print the IR after these passes
    #[arg(long, value_name = "PASS", value_delimiter = ',', help_heading = "Printing")]
    pub mlir_print_ir_after: Vec<String>,
    /// Print the IR before each pass
    #[arg(long, help_heading = "Printing")]
    pub mlir_print_ir_before_all: bool,
    /// Print the IR after each pass
    #[arg(long, help_heading = "Printing")]
    pub mlir_print_ir_after_all: bool,
    /// Print the IR after a pass only if the pass changed it
    #[arg(long, help_heading = "Printing")]
    pub mlir_print_ir_after_change: bool,
    /// Report the time of each pass
    #[arg(long, help_heading = "Printing")]
    pub mlir_timing: bool,
    /// Report what each pass counted, such as the rules that fired
    #[arg(long, help_heading = "Printing")]
    pub mlir_pass_statistics: bool,
    /// Run upstream passes on one thread
    #[arg(long)]
    pub mlir_disable_threading: bool,
}

impl Args {
    /// Parses a command line. As in LLVM's tools, one dash is as good as two.
    pub fn from_words(words: impl IntoIterator<Item = OsString>, registry: &Registry) -> Result<Self, clap::Error> {
        let mut words = words.into_iter().peekable();
        let program = words.peek().and_then(|word| Path::new(word).file_name()).unwrap_or_default();
        let mut command = Self::command().bin_name(program.to_string_lossy());
        command.build();
        let passes = || registry.passes().map(|(name, _)| name).chain(Registry::upstream_passes());
        let (mut plain, mut pass_flags) = (Vec::new(), Vec::new());
        for word in words.by_ref().take_while(|word| word != "--") {
            let flag =
                word.to_str().and_then(|word| word.strip_prefix('-')).unwrap_or_default().trim_start_matches('-');
            let (name, options) = flag.split_once('=').unwrap_or((flag, ""));
            let is_own = |arg: &clap::Arg| {
                arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default()).any(|long| long == name)
            };
            if command.get_arguments().any(is_own) {
                plain.push(format!("--{flag}").into());
            } else if passes().any(|pass| pass == name) {
                pass_flags.push((name.to_owned(), options.to_owned()));
            } else if name.len() > 1 {
                let known = command
                    .get_arguments()
                    .filter_map(clap::Arg::get_long)
                    .chain(passes().map(|pass| -> &str { pass }));
                let message =
                    format!("unknown flag or pass '{name}'{}\n--{flag}\n  ^", ropt_ir::suggestion(name, known));
                return Err(command.error(ErrorKind::UnknownArgument, message));
            } else {
                plain.push(word);
            }
        }
        let args = Self { pass_flags, ..Self::try_parse_from(plain.into_iter().chain(["--".into()]).chain(words))? };
        if args.pass_pipeline.is_some() && !args.pass_flags.is_empty() {
            return Err(
                command.error(ErrorKind::ArgumentConflict, "give passes in --pass-pipeline or as flags, not both")
            );
        }
        let mut printed = args.mlir_print_ir_before.iter().chain(&args.mlir_print_ir_after);
        match printed.find(|name| passes().all(|pass| pass != *name)) {
            Some(name) => Err(command.error(
                ErrorKind::InvalidValue,
                format!("unknown pass '{name}'{}", ropt_ir::suggestion(name, passes())),
            )),
            None => Ok(args),
        }
    }

    pub fn print_options(&self) -> PrintOptions {
        let mut options = PrintOptions::default();
        options.generic = self.mlir_print_op_generic;
        options.locations = self.mlir_print_debuginfo;
        options.max_elements = self.mlir_elide_elementsattrs_if_larger;
        options
    }
}
