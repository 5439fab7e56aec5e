//! A shell in an empty folder, with the commands under test on its path.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

pub struct Shell(TempDir);

/// Commands that set `$preload` to a library which runs the C `statements` whenever a folder has been made. The linker
/// makes one for its files.
pub fn after_mkdir(statements: &str) -> String {
    let headers = "-include signal.h -include unistd.h -include fcntl.h -include sys/stat.h";
    format!(
        "mkdir -p bin; preload=$PWD/bin/mkdir.so
         echo 'int mkdir(const char *path, mode_t mode) {{ int made = mkdirat(AT_FDCWD, path, mode); {statements} return made; }}' |
             cc -shared -fPIC {headers} -x c - -o $preload"
    )
}

impl Shell {
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let shell = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| fs::write(shell.0.path().join(name), text).unwrap());
        shell
    }

    /// What a script prints. Panics if one of its commands fails. `$REPOSITORY` is the checkout.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let commands = Path::new(env!("CARGO_BIN_EXE_ropt")).parent().unwrap();
        let output = Command::new("bash")
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(&self.0)
            .env("PATH", format!("{}:{}", commands.display(), std::env::var("PATH").unwrap()))
            .env("REPOSITORY", concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
            .output()
            .unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success(), "{script}\n{}\n{out}{err}", output.status);
        out
    }

    /// Whether a command succeeds here. If not, the test that needs it is skipped, unless `CI` is set.
    pub fn has(&self, command: &str) -> bool {
        let works = self.run(&format!("if {command} >/dev/null 2>&1; then echo yes; fi")) == "yes\n";
        assert!(works || std::env::var_os("CI").is_none(), "`{command}` must work in CI");
        if !works {
            eprintln!("skipped, since `{command}` fails");
        }
        works
    }
}
