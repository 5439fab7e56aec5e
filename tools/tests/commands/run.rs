//! `ropt import`, `run`, `compile` and `bench`.

use crate::support::{Folder, ROPT, llvm_tool};

const SUBTRACT: &str = "HloModule m\n\nENTRY main {\n  x = f32[2,3] parameter(0)\n  y = f32[2,3] parameter(1)\n  ROOT z = f32[2,3] subtract(x, y)\n}\n";

fn folder() -> Folder {
    let folder = Folder::with(&[("k.hlo", SUBTRACT)]);
    folder.save("x.npy", &[2, 3], &[1f32, 2., 3., 4., 5., 6.]);
    folder.save("y.npy", &[2, 3], &[1f32; 6]);
    folder
}

#[test]
fn tuned_reference_and_imported_code_agree() {
    let folder = folder();
    folder.run(ROPT, "import k.hlo -o k.mlir").succeeds();
    for source in ["k.hlo", "k.hlo --reference", "k.mlir --target x86:x86-64 --threads=1"] {
        folder.run(ROPT, &format!("run {source} --input x.npy --input=y.npy --output z.npy")).succeeds();
        assert_eq!(folder.load::<f32>("z.npy"), [0., 1., 2., 3., 4., 5.]);
    }
}

#[test]
fn stablehlo_is_told_by_its_ops_and_not_by_its_name() {
    let text = "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n  %y = stablehlo.negate %x : tensor<f32>\n  return %y : tensor<f32>\n}";
    for name in ["f.hlo", "f.mlir"] {
        let folder = Folder::with(&[(name, text)]);
        folder.save("x.npy", &[], &[2f32]);
        folder.run(ROPT, &format!("run {name} --input x.npy --output y.npy")).succeeds();
        assert_eq!(folder.load::<f32>("y.npy"), [-2.]);
    }
}

#[test]
fn arrays_load_in_fortran_order_and_either_byte_order() {
    let folder = folder();
    let header = format!("{:<117}\n", "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3), }");
    let elements = [1f32, 4., 2., 5., 3., 6.].map(f32::to_be_bytes).concat();
    folder.write("x.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &elements].concat());
    folder.run(ROPT, "run k.hlo --input x.npy y.npy --output z.npy").succeeds();
    assert_eq!(folder.load::<f32>("z.npy"), [0., 1., 2., 3., 4., 5.]);
}

#[test]
fn a_wrong_input_is_named_and_no_output_is_lost() {
    let folder = folder();
    folder.save("ints.npy", &[3, 2], &[0i32; 6]);
    folder.write("z.npy", "precious");
    folder.write("short.npy", &folder.read("y.npy")[..130]);
    folder
        .run(ROPT, "run k.hlo -i x.npy ints.npy -o z.npy")
        .fails(1, "ints.npy: error: input 1 (y) must be f32[2,3], but is s32[3,2]");
    folder.run(ROPT, "run k.hlo -i x.npy -o z.npy").fails(1, "the kernel has 2 inputs, but 1 was given");
    folder.run(ROPT, "run k.hlo -i x.npy short.npy -o z.npy").fails(1, "short.npy: error: not a readable .npy file");
    folder.run(ROPT, "run k.hlo --target x86:z80 -o z.npy").fails(1, "unknown x86 processor 'z80'");
    folder.run(ROPT, "run k.hlo --threads 0").fails(2, "--threads");
    assert_eq!(folder.read("z.npy"), b"precious");
}

#[test]
fn files_as_people_save_them_give_the_same_code() {
    let folder = folder();
    let expected = folder.run(ROPT, "import k.hlo").succeeds().stdout;
    let decorated = format!("\u{feff}// by hand\n{}", SUBTRACT.replace("(x, y)", "(x, /*index=1*/y) // done"))
        .replace('\n', "\r\n");
    let utf16: Vec<u8> = decorated.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [decorated.as_bytes(), &utf16] {
        folder.write("saved.txt", bytes);
        assert_eq!(folder.run(ROPT, "import saved.txt").succeeds().stdout, expected);
    }
}

#[test]
fn a_library_exports_one_symbol_and_is_the_same_each_time() {
    let folder = folder();
    for name in ["a.so", "b.so"] {
        folder.run(ROPT, &format!("compile k.hlo --emit so --name subtract -o {name}")).succeeds();
    }
    assert!(folder.read("a.so") == folder.read("b.so"));
    assert_eq!(folder.run(&llvm_tool("llvm-nm"), "-D --defined-only -j a.so").stdout, "subtract\n");
    folder.run(ROPT, "compile k.hlo --emit so --name 'a b'").fails(1, "must be a C identifier");
}

#[test]
fn each_processor_gets_its_own_registers() {
    let folder = Folder::with(&[("k.hlo", &SUBTRACT.replace("2,3", "64,64"))]);
    let uses = |cpu: &str| {
        let assembly = folder.run(ROPT, &format!("compile k.hlo --emit asm --target x86:{cpu}")).succeeds().stdout;
        ["zmm", "ymm", "xmm"].into_iter().find(|register| assembly.contains(register))
    };
    assert_eq!(["znver4", "haswell", "x86-64"].map(uses), [Some("zmm"), Some("ymm"), Some("xmm")]);
}

#[test]
fn bench_reports_json() {
    let report = folder().run(ROPT, "bench k.hlo --json --check").succeeds().stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["signature"], "(f32[2,3], f32[2,3]) -> (f32[2,3])");
    assert!(report["checked"] == true && report["median_seconds"].is_f64());
    let roofline = &report["roofline"];
    assert!(
        roofline["flops"] == 6.0 && roofline["bytes"] == 72.0 && roofline["share"].as_f64() > Some(0.0),
        "{roofline}"
    );
    assert_eq!(roofline["bytes_per_second"].as_array().unwrap().len(), 4);
}
