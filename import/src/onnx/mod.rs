//! ONNX models into linalg on tensors.
//!
//! Each node is built from the [array ops](crate::ops), which work out every shape. So the shapes that a file records for
//! values other than its inputs are not read. Initialisers become stored weights.

mod fold;
mod lower;
mod model;
mod proto;
mod signature;
mod tensors;

use std::path::Path;

use bytes::Bytes;
use ropt_ir::{Context, Error, Location, Module, Result};

use self::model::Model;
use self::tensors::{ExternalData, MapFile};

/// Whether a file is an ONNX model. Those have no signature, but start with the version of the format.
pub fn is_onnx(name: &str, source: &[u8]) -> bool {
    name.ends_with(".onnx") || matches!(source, [0x08, 1..=32, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A, ..])
}

/// Reads an ONNX model. `name` is the file name in locations, whose lines count the nodes.
///
/// External data is looked for beside that file. `shapes`, unless it is empty, gives the dimensions of each input. Otherwise
/// each dimension without a size becomes an [open size](ropt_ir::Size). The module's weights share the bytes of `source`,
/// and with `map` those of large files of external data.
pub fn import_onnx(
    context: &Context,
    name: &str,
    source: Bytes,
    shapes: &[Vec<i64>],
    map: Option<MapFile>,
) -> Result<Module> {
    let start = Location { file: name.into(), line: 1, column: 1 };
    let import = || {
        let model = Model::read(name, source, ExternalData::beside(Path::new(name), map))?;
        lower::check_ops(&model)?;
        let (signature, constraints) = signature::of(&model, shapes)?;
        signature.import(context, &start, constraints, |root, signature, constraints| {
            lower::entry_function(root, &model, signature, constraints)?;
            signature::raise_typical_values(root, &mut constraints.borrow_mut());
            Ok(())
        })
    };
    import().map_err(|error| error.or_at(&start))
}

/// Says what an error is about, unless it has a place already.
fn within(subject: &str, error: Error) -> Error {
    match error.diagnostics() {
        [first, notes @ ..] if first.location.file.is_empty() => {
            let error = Error::new(format!("{subject}: {}", first.message));
            notes.iter().fold(error, |error, note| error.with_note(&note.message))
        }
        _ => error,
    }
}
