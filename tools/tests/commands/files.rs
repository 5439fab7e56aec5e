//! What the commands do to the user's files, and under the user's limits.

use crate::shell::{Shell, after_mkdir};
use crate::support::{Folder, ROPT, ROPT_OPT};

const PAIR: &str = "ENTRY main {
  x = f32[2] parameter(0)
  y = f32[2] negate(x)
  ROOT r = (f32[2], f32[2]) tuple(x, y)
}";

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let folder = Folder::with(&[("k.hlo", PAIR)]);
    folder.save("x.npy", &[2], &[1.0f32, 2.0]);
    folder.run("ln", "-s k.hlo link").succeeds();
    folder.run("ln", "-s . here").succeeds();
    for (tool, arguments, victim) in [
        (ROPT, "import k.hlo -o k.hlo", "an input"),
        (ROPT, "import - -o k.hlo < k.hlo", "an input"),
        (ROPT, "compile k.hlo --emit asm -o ./link", "an input"),
        (ROPT, "compile link --header here/k.hlo", "an input"),
        (ROPT, "explain k.hlo -o k.hlo", "an input"),
        (ROPT, "run k.hlo --output a.npy k.hlo", "an input"),
        (ROPT, "run k.hlo --input x.npy --output a.npy x.npy", "an input"),
        (ROPT, "run k.hlo --output a.npy here/a.npy", "another output"),
        (ROPT_OPT, "k.hlo -o k.hlo", "an input"),
    ] {
        folder.run(tool, arguments).fails(1, &format!("this output would overwrite {victim}"));
        assert!(folder.read("k.hlo") == PAIR.as_bytes() && folder.load::<f32>("x.npy") == [1.0, 2.0], "{arguments}");
        assert!(!folder.path("a.npy").exists());
    }
    folder.run(ROPT, "run k.hlo --output /dev/null /dev/null").succeeds();
}

#[test]
fn a_name_that_would_break_the_header_is_refused() {
    let folder = Folder::with(&[("k.hlo", PAIR)]);
    for name in ["int", "_Bool", "class", "main", "uint8_t", "INT32_MAX", "linux"] {
        folder.run(ROPT, &format!("compile k.hlo --header --name {name}")).fails(1, &format!("'{name}'"));
        assert!(!folder.path("k.h").exists());
    }
    folder.run(ROPT, "compile k.hlo --emit so --name main").succeeds();
    folder.run(ROPT, "compile k.hlo --header --name integer").succeeds();
}

#[test]
fn a_large_splat_constant_is_not_stored_element_by_element() {
    let (tensor, buffer) = ("tensor<2048x2048xf32>", "memref<2048x2048xf32>");
    let source = format!(
        "memref.global \"private\" constant @twos : {buffer} = dense<2.0>
         func.func @main(%x: f32) -> ({tensor}, {tensor}, {buffer}) {{
           %ones = arith.constant dense<1.0> : {tensor}
           %at = arith.constant 1 : index
           %changed = tensor.insert %x into %ones[%at, %at] : {tensor}
           %twos = memref.get_global @twos : {buffer}
           return %ones, %changed, %twos : {tensor}, {tensor}, {buffer}
         }}"
    );
    let folder = Folder::with(&[("k.mlir", &source)]);
    for (target, emit) in [("x86", "so"), ("hvx", "obj"), ("nvptx", "so")] {
        folder.run(ROPT, &format!("compile k.mlir --target {target} --emit {emit} -o k")).succeeds();
        assert!(folder.read("k").len() < 100_000, "{target}");
    }
    folder.save("x.npy", &[], &[7.0f32]);
    folder.run(ROPT, "run k.mlir --input x.npy --output a.npy b.npy c.npy").succeeds();
    let sums = ["a.npy", "b.npy", "c.npy"].map(|name| folder.load::<f32>(name).iter().sum::<f32>());
    assert_eq!(sums, [4194304.0, 4194310.0, 8388608.0]);
}

#[test]
fn the_commands_work_in_a_gigabyte_of_address_space() {
    Shell::with_files(&[]).run(
        r#"ulimit -v 1000000; kernel="$REPOSITORY/examples/kernels/attention.hlo"
           ropt compile "$kernel" --emit so; ropt run "$kernel" --check; ropt-opt "$kernel" --ropt-x86 -o out.mlir"#,
    );
}

/// A stand-in for `mkdir` or for QEMU signals ropt at a time when that has temporary files.
#[test]
fn an_interrupt_leaves_no_temporary_file() {
    let shell = Shell::with_files(&[("k.hlo", PAIR)]);
    let in_linker = |signal| after_mkdir(&format!("kill(getpid(), SIG{signal}); usleep(200000);"));
    let in_qemu = r#"printf '#!/bin/sh\nkill -INT $PPID\nsleep 0.2\nexec %s "$@"\n' "$(command -v qemu-hexagon)" > bin/qemu-hexagon
                     chmod +x bin/qemu-hexagon; preload="#;
    for (stand_in, signal, command) in [
        (in_linker("INT"), "INT", "compile k.hlo --emit so"),
        (in_linker("TERM"), "TERM", "run k.hlo"),
        (in_qemu.to_owned(), "INT", "run k.hlo --target hvx"),
    ] {
        let script = format!(
            r#"rm -rf bin; mkdir -p bin temporary
               {stand_in}
               env --default-signal=INT TMPDIR="$PWD/temporary" PATH="$PWD/bin:$PATH" LD_PRELOAD=$preload ropt {command} --no-cache &
               wait $! || kill -l $?
               sleep 0.4; find . -type f -not -path './bin/*'; ls -A temporary"#
        );
        assert_eq!(shell.run(&script), format!("{signal}\n./k.hlo\n"), "{command}");
    }
}
