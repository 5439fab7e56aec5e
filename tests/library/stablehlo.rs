//! What the StableHLO importer refuses, and the files that are no program. tests/python compares its results with JAX's.

use ropt::{Array, Compiler};

use crate::support::{assert_contains, run};

fn program(ops: &str) -> String {
    format!(
        "func.func @main(%x: tensor<4xf32>, %n: tensor<1xi32>, %open: tensor<?xf32>) {{
           %first = stablehlo.negate %x : tensor<4xf32>\n{ops}\n return\n}}"
    )
}

#[test]
fn bad_ops_get_located_errors() {
    let compiler = Compiler::new().unwrap();
    let constant = |value: &str, ty: &str| format!("%y = stablehlo.constant {value} : tensor<{ty}>");
    for (ops, message) in [
        ("%y = stablehlo.tangent %x : tensor<4xf32>", "'stablehlo.tangent' is not known"),
        ("%y = stablehlo.log_plus_on %x : tensor<4xf32>", "did you mean 'log_plus_one'?"),
        ("%y = arith.negf %x : tensor<4xf32>", "cannot be mixed with StableHLO"),
        ("%y = stablehlo.fft %x, type = FFT : tensor<4xf32>", "this FFT cannot take f32"),
        ("%y = stablehlo.abs %x {exact = true} : tensor<4xf32>", "attribute 'exact' of stablehlo.abs is not known"),
        ("%y = stablehlo.abs %z : tensor<4xf32>", "%z is not defined"),
        ("%x = stablehlo.abs %x : tensor<4xf32>", "%x is defined twice"),
        ("%y:2 = stablehlo.abs %x : tensor<4xf32>", "has 1 results, but 2 are named"),
        ("%y = stablehlo.abs %x : tensor<5xf32>", "gives (f32[4]), but is declared with (f32[5])"),
        ("%y = stablehlo.abs %x : (tensor<5xf32>) -> tensor<4xf32>", "not the types of the operands"),
        ("%y = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xf6E3M2FN>", "'f6E3M2FN' is not supported"),
        ("%y = stablehlo.slice %x [2:5] : (tensor<4xf32>) -> tensor<3xf32>", "does not lie within f32[4]"),
        ("%y = stablehlo.transpose %x, dims = [1] : tensor<4xf32>", "distinct dimensions of an array of rank 1"),
        ("%y = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>", "must follow from constants"),
        ("stablehlo.custom_call @lapack_sgetrf_ffi(%x) : (tensor<4xf32>) -> ()", "expected matrices"),
        ("call @main(%x, %n, %open) : (tensor<4xf32>, tensor<1xi32>, tensor<?xf32>) -> ()", "nest more than 128"),
        ("call @other() : () -> ()", "there is no function @other"),
        (&constant("dense<[1.0, 2.0]>", "3xf32"), "must have 3 elements, but has 2"),
        (&constant("dense<256>", "ui8"), "expected a value of type u8"),
        (&constant("dense<\"0x0000803F00\">", "2xf32"), "has 8 bytes, but 5 are given"),
        (&constant("dense<\"0xZZ\">", "i8"), "hexadecimal digits"),
        (&constant("dense_resource<__elided__>", "3xf32"), "printed without its elements"),
        (&constant("dense<0>", "1099511627776x2xi8"), "at most 2^40 elements"),
        (&"\"stablehlo.case\"(%n) ({".repeat(100), "nest more than 64 deep"),
    ] {
        let error = compiler.parse("t.mlir", program(ops)).err().expect(ops).to_string();
        assert!(error.starts_with("t.mlir:3:"), "{error}");
        assert_contains(&error, message);
    }
}

#[test]
fn sizes_that_contradict_each_other_are_refused() {
    let ops = "%a = stablehlo.add %x, %open : (tensor<4xf32>, tensor<?xf32>) -> tensor<4xf32>
               %b = stablehlo.slice %open [0:5] : (tensor<?xf32>) -> tensor<5xf32>";
    let error = Compiler::new().unwrap().parse("t.mlir", program(ops)).err().unwrap().to_string();
    assert!(error.starts_with("t.mlir:4:") && error.contains("does not lie within f32[4]"), "{error}");
}

#[test]
fn constants_are_read_in_every_form() {
    let source = "\u{feff}func.func @main() -> (tensor<9xi1>, tensor<2xf32>, tensor<2xi16>) { // a comment\r
      %bits = stablehlo.constant dense<\"0x0501\"> : tensor<9xi1> // stablehlo.abs {\r
      %floats = stablehlo.constant dense<[0xFF800000, -1.5e+00]> : tensor<2xf32>\r
      %blob = stablehlo.constant dense_resource<blob> : tensor<2xi16>\r
      return %bits, %floats, %blob : tensor<9xi1>, tensor<2xf32>, tensor<2xi16>\r
    }\r
    {-# dialect_resources: { builtin: { blob: \"0x020000000100FFFF\" } } #-}";
    let results: Vec<Array> = run(source, "x86", &[]);
    assert_eq!(results[0].bytes(), [1, 0, 1, 0, 0, 0, 0, 0, 1]);
    assert_eq!(results[1].as_slice(), Some(&[f32::NEG_INFINITY, -1.5][..]));
    assert_eq!(results[2].as_slice(), Some(&[1i16, -1][..]));
}

#[test]
fn a_constant_of_megabytes_stays_a_blob_and_keeps_its_values() {
    let elements: Vec<i32> = (0..300_000).collect();
    let digits: String = elements.iter().map(|number| format!("{:08X}", number.swap_bytes())).collect();
    let source = format!(
        "func.func @main(%x: tensor<300000xi32>) -> tensor<300000xi32> {{
           %w = stablehlo.constant dense<\"0x{digits}\"> : tensor<300000xi32>
           %y = stablehlo.add %x, %w : tensor<300000xi32>
           return %y : tensor<300000xi32>
         }}"
    );
    let printed = Compiler::new().unwrap().parse("t.mlir", &source).unwrap().to_string();
    assert!(printed.contains("dense_resource<"));
    let doubled: Vec<i32> = elements.iter().map(|number| 2 * number).collect();
    for (source, target) in [(&source, "x86"), (&printed, "x86"), (&source, "hvx"), (&source, "nvptx simulate")] {
        let results = run(source, target, &[Array::from_slice(&[300_000], &elements).unwrap()]);
        assert!(results[0].as_slice() == Some(&doubled[..]), "{target}");
    }
}

#[test]
fn files_that_are_no_program_are_recognised() {
    let compiler = Compiler::new().unwrap();
    let files: [(&[u8], &str, &str); 7] = [
        (b"PK\x03\x04\0\0\x08\x08model/data.pkl", "as PyTorch saves", "torch.onnx.export"),
        (b"PK\x03\x04\0\0\0\0arr_0.npy", "a NumPy archive", "--input"),
        (b"\x93NUMPY\x01\0v\0{'descr'", "a NumPy array", "--input"),
        (b"\x40\0\0\0\0\0\0\0{\"w\":{\"dtype\"", "a safetensors file", "--input"),
        (b"GGUF\x03\0\0\0", "a GGUF file", "no program"),
        (b"\x10\0\0\0\0\0\0\0\x20\0ML\xEFR", "a serialized `jax.export`", "jax.export.deserialize"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "a binary file of an unknown format", "ropt reads"),
    ];
    for (bytes, what, hint) in files {
        let error = compiler.parse("model", bytes).err().unwrap().to_string();
        assert!(error.starts_with("model:1:1: error: ") && error.contains(what) && error.contains(hint), "{error}");
    }
}
