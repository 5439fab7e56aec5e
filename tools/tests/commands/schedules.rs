//! IR that has been scheduled already, as an input of `ropt`.

use crate::shell::Shell;

fn scheduled(example: &str, passes: &str) -> Shell {
    let shell = Shell::with_files(&[]);
    shell
        .run(&format!(r#"cp "$REPOSITORY"/examples/kernels/{example} . && ropt-opt {example} {passes} -o tuned.mlir"#));
    shell
}

const X86: &str = "--ropt-x86-target='cpu=haswell threads=2' --ropt-prepare --ropt-optimize";
const HASWELL: &str = "--target x86:haswell --threads 2";

#[test]
fn an_unedited_schedule_gives_the_same_code() {
    for example in ["attention.hlo", "blur.hlo", "conv_relu.hlo", "matmul.mlir"] {
        let assembly = |file: &str| format!("<(ropt compile {file} {HASWELL} --emit asm)");
        scheduled(example, X86).run(&format!("cmp {} {}", assembly(example), assembly("tuned.mlir")));
    }
}

#[test]
fn an_edited_schedule_is_followed_or_refused() {
    let shell = scheduled("matmul.mlir", X86);
    shell.run("sed 's/lanes = 8/lanes = 4/' tuned.mlir > narrow.mlir && ropt run narrow.mlir --check");
    let registers = shell.run(&format!("ropt compile narrow.mlir {HASWELL} --emit asm | grep vfmadd"));
    assert!(registers.contains("xmm") && !registers.contains("ymm"), "{registers}");
    let error = shell.run("sed 's/lanes = 8/lanes = 0/' tuned.mlir > bad.mlir; ! ropt run bad.mlir 2>&1");
    assert!(error.contains("illegal 'ropt.schedule'"), "{error}");
}

#[test]
fn a_schedule_for_another_architecture_is_made_anew() {
    let gpu = "--ropt-gpu-target=cpu=sm_90 --ropt-prepare --ropt-simplify --ropt-map-kernels";
    for (passes, target) in [(X86, "nvptx --simulate"), (gpu, "x86")] {
        let said = scheduled("conv_relu.hlo", passes)
            .run(&format!("ropt run tuned.mlir --target {target} --check --remarks 2>&1"));
        assert!(said.contains("this was scheduled for"), "{said}");
    }
}
