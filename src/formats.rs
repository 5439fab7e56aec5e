//! Tells the formats of source files apart, and says what to do with one that ropt cannot read.

use ropt_ir::{Error, Location};

pub(crate) const MLIR_BYTECODE: &[u8] = b"ML\xEFR";

const AS_DATA: &str = "it holds arrays and no program; give the program first, and this file with --input";

pub(crate) fn is_hlo(name: &str, source: &[u8]) -> bool {
    let (text, ..) = encoding_rs::UTF_8.decode(&source[..source.len().min(1 << 20)]);
    let first_line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("//"));
    name.ends_with(".hlo") || first_line.is_some_and(|line| line.starts_with("HloModule") || line.starts_with("ENTRY"))
}

fn contains(source: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(source, part).is_some()
}

/// Whether the start of a file has more control characters than text ever has.
fn is_binary(source: &[u8]) -> bool {
    let start = &source[..source.len().min(4096)];
    let controls = start.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count();
    encoding_rs::Encoding::for_bom(source).is_none() && controls > 1 && controls * 32 > start.len()
}

/// Why a file is of no use as a program, and how to get one that is. `None` for text and for bytecode that may be read.
pub(crate) fn refusal(name: &str, source: &[u8]) -> Option<Error> {
    let start = &source[..source.len().min(4096)];
    let (what, hint) = match source {
        [b'M', b'L', 0xEF, b'R', ..] if contains(start, b"StableHLO_v") => (
            "a StableHLO portable artifact",
            python(
                "from jax.interpreters import mlir; from jaxlib.mlir.dialects import stablehlo; \
             print(stablehlo.deserialize_portable_artifact(mlir.make_ir_context(), data))",
            ),
        ),
        [b'M', b'L', 0xEF, b'R', ..] if [&b"\0stablehlo\0"[..], b"\0chlo\0"].iter().any(|it| contains(source, it)) => (
            "StableHLO bytecode",
            python("from jax.interpreters import mlir; print(mlir.ir.Module.parse(data, mlir.make_ir_context()))"),
        ),
        [b'M', b'L', 0xEF, b'R', ..] => return None,
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => ("a NumPy array", AS_DATA.into()),
        [b'P', b'K', 3, 4, ..] if contains(&start[..start.len().min(512)], b".npy") => {
            ("a NumPy archive", AS_DATA.into())
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("a safetensors file", AS_DATA.into()),
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => {
            ("a ZIP archive or a pickle, as PyTorch saves", FROM_PYTORCH.into())
        }
        [b'G', b'G', b'U', b'F', ..] => ("a GGUF file", FROM_GGUF.into()),
        _ if !is_binary(source) => return None,
        _ if contains(source, MLIR_BYTECODE) => (
            "a serialized `jax.export`",
            python("import jax; print(jax.export.deserialize(bytearray(data)).mlir_module())"),
        ),
        // A protocol buffer has no signature, but an HLO module starts with its name.
        [0x0A, ..] if contains(source, b"\x12\x09parameter") => (
            "a serialized HLO module",
            python(
                "from jaxlib import xla_client; print(xla_client.XlaComputation(data).as_hlo_text(print_large_constants=True))",
            ),
        ),
        _ => (
            "a binary file of an unknown format",
            "ropt reads ONNX models, StableHLO and HLO as text, and MLIR and LLVM IR as text or bytecode".into(),
        ),
    };
    let location = Location { file: name.into(), line: 1, column: 1 };
    Some(location.error(format!("this is {what}, which ropt cannot compile")).with_note(hint))
}

/// A command that converts the file to text.
fn python(code: &str) -> String {
    format!(
        "convert it to text with JAX:\n  python -c 'import sys; data = sys.stdin.buffer.read(); {code}' < FILE > model.txt"
    )
}

const FROM_PYTORCH: &str = "load the model in Python, and call torch.compile(model, backend=\"ropt\") or convert it:\n  \
    torch.onnx.export(model, inputs, \"model.onnx\")";

const FROM_GGUF: &str = "it holds weights and no program; export the model from JAX or PyTorch, and give its weights \
    with --input as .safetensors or .npz";
