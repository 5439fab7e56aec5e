//! Running commands in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ropt::{Array, Element};

pub const ROPT: &str = env!("CARGO_BIN_EXE_ropt");
pub const ROPT_OPT: &str = env!("CARGO_BIN_EXE_ropt-opt");

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// One of LLVM's tools.
pub fn llvm_tool(name: &str) -> String {
    format!("{}/bin/{name}", env!("MLIR_SYS_220_PREFIX"))
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(message),
            "status {:?}:\n{}",
            self.status,
            self.stderr
        );
        self
    }
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn save<T: Element>(&self, name: &str, dims: &[usize], elements: &[T]) {
        Array::from_slice(dims, elements).unwrap().write_npy(std::fs::File::create(self.path(name)).unwrap()).unwrap();
    }

    pub fn load<T: Element>(&self, name: &str) -> Vec<T> {
        Array::from_npy(&self.read(name)).unwrap().as_slice().unwrap().to_vec()
    }

    /// Runs a program with arguments as a shell would split them. A last `< FILE` gives it its standard input.
    pub fn run(&self, program: &str, arguments: &str) -> Outcome {
        let (arguments, stdin) = match arguments.rsplit_once(" < ") {
            Some((arguments, name)) => (arguments, std::fs::File::open(self.path(name)).unwrap().into()),
            None => (arguments, Stdio::null()),
        };
        let output =
            Command::new(program).args(shlex::split(arguments).unwrap()).current_dir(&self.0).stdin(stdin).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Outcome { status: output.status.code(), stdout, stderr }
    }
}
