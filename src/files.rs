//! Reading and writing the user's files, with errors that name them.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ropt_ir::{Location, Result};
use ropt_lowering::uninterrupted;
use tempfile::NamedTempFile;

const MAX_SOURCE_BYTES: u64 = 2 << 30;
const MIN_MAPPED_BYTES: u64 = 16 << 20;

/// The bytes of a source file, or of standard input for `-`.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let failed = |error: io::Error| Location::file(path.display()).error(format!("cannot read it: {error}"));
    let too_large = || failed(io::Error::other("a source file may have at most 2 GiB"));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if fs::metadata(path).map_err(failed)?.len() > MAX_SOURCE_BYTES => return Err(too_large()),
        _ => Box::new(fs::File::open(path).map_err(failed)?),
    };
    let mut bytes = Vec::with_capacity(fs::metadata(path).map_or(0, |file| file.len().min(MAX_SOURCE_BYTES) as usize));
    source.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_SOURCE_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// The bytes that [`read_file`] would give. Those of a large file do not stay in memory, since they are a model's weights.
pub fn source_bytes(path: &Path) -> Result<Bytes> {
    let is_large = |file: fs::Metadata| file.is_file() && (MIN_MAPPED_BYTES..=MAX_SOURCE_BYTES).contains(&file.len());
    if path == Path::new("-") || !fs::metadata(path).is_ok_and(is_large) {
        return read_file(path).map(Bytes::from);
    }
    let mapped = fs::File::open(path).and_then(|file| ropt_runtime::mapped(&file));
    mapped.map_err(|error| Location::file(path.display()).error(format!("cannot read it: {error}")))
}

/// Fails if writing `outputs` would replace one of `inputs`, or one output another, under whatever names.
pub fn check_outputs<'p>(
    inputs: impl IntoIterator<Item = &'p Path>,
    outputs: impl IntoIterator<Item = &'p Path>,
) -> Result<()> {
    let stdin = |input: &'p Path| if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
    let mut taken: HashMap<PathBuf, &str> =
        inputs.into_iter().filter_map(|input| Some((fs::canonicalize(stdin(input)).ok()?, "an input"))).collect();
    for output in outputs.into_iter().filter(|output| !is_stream(output)) {
        if let Some(role) = real_path(output).ok().and_then(|path| taken.insert(path, "another output")) {
            return Err(Location::file(output.display()).error(format!("this output would overwrite {role}")));
        }
    }
    Ok(())
}

/// Whether a path is standard output, a pipe or a device, which is written to and not replaced.
fn is_stream(path: &Path) -> bool {
    path == Path::new("-") || fs::metadata(path).is_ok_and(|existing| !existing.is_file() && !existing.is_dir())
}

/// The path without links, of a file that need not exist yet.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| {
        let path = std::path::absolute(path)?;
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        Ok(fs::canonicalize(directory)?.join(name))
    })
}

/// Writes files, or standard output for `-`. No file changes until all have been written in full beside their place.
pub fn write_files(files: &[(&Path, &[u8])]) -> Result<()> {
    write_in_pieces(&files.iter().map(|&(path, bytes)| (path, vec![bytes])).collect::<Vec<_>>())
}

/// [`write_files`] for contents that are not in one piece.
pub fn write_in_pieces(files: &[(&Path, Vec<&[u8]>)]) -> Result<()> {
    let failed =
        |path: &Path, error: io::Error| Location::file(path.display()).error(format!("cannot write it: {error}"));
    let (streams, files): (Vec<_>, Vec<_>) =
        files.iter().map(|(path, pieces)| (*path, &pieces[..])).partition(|(path, _)| is_stream(path));
    uninterrupted(|| {
        let staged = files.iter().map(|&(path, pieces)| stage(path, pieces).map_err(|error| failed(path, error)));
        let mut staged = staged.collect::<Result<Vec<_>>>()?.into_iter();
        staged.try_for_each(|(file, path)| file.persist(&path).map(drop).map_err(|error| failed(&path, error.into())))
    })?;
    for (path, pieces) in streams {
        let outcome = match path == Path::new("-") {
            true => write_all(io::stdout(), pieces),
            false => fs::File::create(path).and_then(|file| write_all(file, pieces)),
        };
        outcome.or_else(
            |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(failed(path, error)) },
        )?;
    }
    Ok(())
}

fn write_all(mut sink: impl Write, pieces: &[&[u8]]) -> io::Result<()> {
    pieces.iter().try_for_each(|piece| sink.write_all(piece)).and_then(|()| sink.flush())
}

/// A file with the bytes, and the path beside it that it is to replace.
fn stage(path: &Path, pieces: &[&[u8]]) -> io::Result<(NamedTempFile, PathBuf)> {
    let permissions = match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) => existing.permissions(),
        Err(_) => Permissions::from_mode(0o666),
    };
    let target = real_path(path)?;
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(target.parent().unwrap_or(&target))?;
    write_all(&mut file, pieces)?;
    Ok((file, target))
}
