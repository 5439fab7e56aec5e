//! Reading the source, with the flags that say how to call a function that is given as LLVM IR.

use std::path::{Path, PathBuf};

use bytes::Bytes;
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
    /// All files that [`CallFlags::read_then`] reads.
    pub fn files<'a>(&'a self, file: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.link.iter().map(PathBuf::as_path).chain([file])
    }

    /// Reads a file of any format, or the contents that stand for it. ONNX and LLVM IR use up `shapes`, each of which is
    /// short for an `--arg` there. If the file is LLVM IR, `finish` then gets the module.
    pub fn read_then(
        &self,
        compiler: &Compiler,
        (file, contents): (&Path, Option<&Bytes>),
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
        let read = |source: &[u8]| {
            if !ropt::llvm::is_llvm(&name, source) {
                let is_plain =
                    self.arg.is_empty() && self.link.is_empty() && self.global_size.len() + self.local_size.len() == 0;
                let misplaced = || {
                    ropt::ir::Location::file(&name)
                        .error("--arg, --global-size, --local-size and --link are only for LLVM IR")
                };
                is_plain.then_some(()).ok_or_else(misplaced)?;
                if !ropt::is_onnx(&name, source) {
                    return compiler.parse(&name, source);
                }
                let size = |&size: &usize| i64::try_from(size).unwrap_or(i64::MAX);
                let shapes: Vec<_> = shapes.drain(..).map(|shape| shape.dims.iter().map(size).collect()).collect();
                return match contents {
                    Some(shared) => {
                        ropt::import_onnx(compiler.context(), &name, shared.clone(), &shapes, Some(ropt::mapped))
                    }
                    // A command may go on to time the program, which a mapped file's thread would disturb.
                    None => ropt::import_onnx(compiler.context(), &name, source.to_vec().into(), &shapes, None),
                };
            }
            for shape in shapes.drain(..) {
                call.arguments.push(shape.to_string().parse().map_err(Error::new)?);
            }
            let mut module = ropt::llvm::import_llvm(compiler.context(), &name, source, &call)?;
            finish(&mut module).map(|()| module)
        };
        match contents {
            Some(contents) => read(contents),
            None => read(&ropt::source_bytes(file)?),
        }
    }
}
