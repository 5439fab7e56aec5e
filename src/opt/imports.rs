//! What upstream's driver is given to read. It knows only MLIR, so the other formats are imported first.

use std::borrow::Cow;
use std::collections::VecDeque;

use itertools::Itertools;
use ropt_ir::driver::Settings;
use ropt_ir::{Error, PrintOptions, Result};

use crate::{Compiler, formats};

pub(super) struct Input<'s> {
    pub name: String,
    pub bytes: Cow<'s, [u8]>,
    /// For each piece of the input in turn, the error of its import.
    pub failures: VecDeque<Option<Error>>,
}

pub(super) fn is_imported(name: &str, source: &[u8]) -> bool {
    let is_foreign =
        || formats::is_hlo(name, source) || crate::llvm::is_llvm(name, source) || ropt_import::is_stablehlo(source);
    is_binary(name, source) || !source.starts_with(formats::MLIR_BYTECODE) && is_foreign()
}

fn is_binary(name: &str, source: &[u8]) -> bool {
    ropt_import::is_onnx(name, source) || formats::refusal(name, source).is_some()
}

impl<'s> Input<'s> {
    /// `importer` is given if the source is to be imported.
    pub fn new(name: &str, source: &'s [u8], settings: &Settings, importer: Option<&Compiler>) -> Result<Self> {
        let whole = |name: &str, bytes| Ok(Self { name: name.into(), bytes, failures: VecDeque::new() });
        let text = || encoding_rs::UTF_8.decode(source).0;
        let Some(importer) = importer else {
            return whole(
                name,
                if source.starts_with(b"ML\xEFR") { source.into() } else { text().into_owned().into_bytes().into() },
            );
        };
        // Under another name, diagnostics quote their lines from the user's file and not from these bytes.
        let other_name = "<imported>";
        if source.starts_with(b"BC")
            || is_binary(name, source)
            || !(settings.split_marker.is_some() || settings.verifies_diagnostics)
        {
            return whole(other_name, importer.parse(name, source)?.try_to_bytecode()?.into());
        }
        let (text, mut lines_before) = (text(), 0);
        let pieces = settings.split_marker.as_ref().map_or(vec![&*text], |marker| text.split(marker).collect());
        let imported = pieces.into_iter().map(|piece| {
            // Blank lines stand for the earlier pieces, so that locations are the file's.
            let padded = "\n".repeat(lines_before) + piece;
            lines_before += piece.matches('\n').count();
            stand_in(piece, importer.parse(name, padded))
        });
        let (texts, failures): (Vec<_>, _) = imported.unzip();
        let bytes = texts.join(settings.split_marker.as_deref().unwrap_or_default()).into_bytes().into();
        Ok(Self { name: if settings.verifies_diagnostics { name } else { other_name }.into(), bytes, failures })
    }
}

/// MLIR text with the piece's comments on their lines, where `--verify-diagnostics` finds them, and the module on the last.
fn stand_in(piece: &str, imported: Result<ropt_ir::Module>) -> (String, Option<Error>) {
    let mut options = PrintOptions::default();
    (options.generic, options.locations) = (true, true);
    let module = imported.as_ref().map(|module| module.print(options).replace('\n', " ")).unwrap_or_default();
    let mut lines = piece.split('\n').map(|line| line.find("//").map_or("", |start| &line[start..])).collect_vec();
    let last = lines.pop().unwrap_or_default();
    (lines.into_iter().chain([&*format!("{module}{last}")]).join("\n"), imported.err())
}
