//! The flags that say how to call a function that is given as LLVM IR.

use std::path::{Path, PathBuf};

use clap::Args;
use ropt::ir::Module;
use ropt::llvm::{Argument, Call};
use ropt::{Compiler, Error, Result, Shape};

#[derive(Args)]
#[command(next_help_heading = "LLVM IR")]
pub struct CallFlags {
    /// Each argument, in order: f32[2,3], out:f32[2,3], inout:f32[2,3], a constant such as 1.5 or 1,0, or local:BYTES
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true, conflicts_with = "shape")]
    arg: Vec<Argument>,
    /// The number of an OpenCL kernel's work-items in each dimension
    #[arg(long, value_name = "X,Y,Z", value_delimiter = ',')]
    global_size: Vec<u32>,
    /// The number in each work-group [default: the kernel's required size, or one that divides the global size]
    #[arg(long, value_name = "X,Y,Z", value_delimiter = ',')]
    local_size: Vec<u32>,
    /// LLVM IR that defines functions which FILE calls
    #[arg(long, value_name = "FILE")]
    link: Vec<PathBuf>,
}

impl CallFlags {
    /// All files that [`CallFlags::read`] reads.
    pub fn files<'a>(&'a self, file: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.link.iter().map(PathBuf::as_path).chain([file])
    }

    /// Reads a file of any format. LLVM IR uses up `shapes`, each of which is short for an `--arg`.
    pub fn read(
        &self,
        compiler: &Compiler,
        file: &Path,
        entry: Option<&String>,
        shapes: &mut Vec<Shape>,
    ) -> Result<Module> {
        self.read_then(compiler, file, entry, shapes, |_| Ok(()))
    }

    /// As [`Self::read`]. If the file is LLVM IR, `finish` then gets the module.
    pub fn read_then(
        &self,
        compiler: &Compiler,
        file: &Path,
        entry: Option<&String>,
        shapes: &mut Vec<Shape>,
        finish: impl FnOnce(&mut Module) -> Result<()>,
    ) -> Result<Module> {
        let mut call = Call::default();
        (call.function, call.arguments) = (entry.cloned(), self.arg.clone());
        (call.global_size, call.local_size) = (self.global_size.clone(), self.local_size.clone());
        for path in &self.link {
            call.libraries.push((path.display().to_string(), ropt::read_file(path)?));
        }
        let name = if file == Path::new("-") { "<stdin>".into() } else { file.display().to_string() };
        ropt::with_source(file, |source| {
            if !ropt::llvm::is_llvm(&name, source) {
                let is_plain =
                    self.arg.is_empty() && self.link.is_empty() && self.global_size.len() + self.local_size.len() == 0;
                let misplaced = || {
                    ropt::ir::Location::file(&name)
                        .error("--arg, --global-size, --local-size and --link are only for LLVM IR")
                };
                return if is_plain { compiler.parse(&name, source) } else { Err(misplaced()) };
            }
            for shape in shapes.drain(..) {
                call.arguments.push(shape.to_string().parse().map_err(Error::new)?);
            }
            let mut module = ropt::llvm::import_llvm(compiler.context(), &name, source, &call)?;
            finish(&mut module).map(|()| module)
        })
    }
}
