//! How the commands behave in a shell: completions, pipes, progress, and `ropt doctor`.

use crate::shell::{Shell, after_mkdir};

const NEGATE: (&str, &str) = ("k.hlo", "ENTRY main {\n x = f32[9] parameter(0)\n ROOT y = f32[9] negate(x)\n}");

#[test]
fn bash_completes_commands_and_values() {
    let complete = |words: &str, previous: &str, word: &str| {
        Shell::with_files(&[]).run(&format!(
            "set +eu; source <(ropt completions bash); COMP_WORDS=({words} {word}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _ropt ropt {word} {previous}; echo ${{COMPREPLY[*]}}"
        ))
    };
    assert_eq!(complete("ropt", "ropt", "exp"), "explain\n");
    assert_eq!(complete("ropt compile --emit", "--emit", "a"), "asm\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let shell = Shell::with_files(&[NEGATE]);
    let closed = "exec 3> >(true); wait $!";
    for command in ["ropt import k.hlo", "ropt run k.hlo", "ropt completions zsh", "ropt --help", "ropt-opt k.hlo"] {
        assert_eq!(shell.run(&format!("{closed}; {command} 2>&1 >&3")), "", "{command}");
    }
    shell.run(&format!("{closed}; ropt-opt k.hlo --cse --mlir-print-ir-after-all 2>&3"));
    assert_eq!(shell.run(&format!("{closed}; ropt run missing.hlo 2>&3 || echo $?")), "1\n");
}

#[test]
fn long_work_shows_progress_only_on_a_terminal() {
    // A linker that takes its time makes any kernel long work.
    let shell = Shell::with_files(&[NEGATE]);
    shell.run(&after_mkdir("sleep(1);"));
    let compile = "LD_PRELOAD=$PWD/bin/mkdir.so TERM=xterm ropt compile k.hlo --emit so --no-cache";
    assert_eq!(shell.run(&format!("{compile} 2>&1")), "");
    let screen = shell.run(&format!("script --quiet --return --command '{compile}' /dev/null"));
    assert!(screen.contains("linking") && screen.ends_with("\r\x1B[2K"), "{screen:?}");
}

#[test]
fn the_doctor_says_what_is_missing() {
    let shell = Shell::with_files(&[]);
    let rows = |report: &str| {
        [1, 2].map(|row| report.lines().nth(row).unwrap().split_whitespace().collect::<Vec<_>>().join(" "))
    };
    assert_eq!(rows(&shell.run("ropt doctor")), ["x86 yes yes yes", "hvx yes yes yes"]);
    let report = shell.run(r#"ropt=$(command -v ropt); PATH=$PWD "$ropt" doctor"#);
    assert_eq!(rows(&report), ["x86 yes yes yes", "hvx yes yes no"]);
    assert!(report.contains("hvx cannot run: ") && report.contains("apt install qemu-user"), "{report}");
}
