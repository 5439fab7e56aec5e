//! Reading and writing the user's files, with errors that name them.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ropt_ir::{Location, Result};
use tempfile::NamedTempFile;

const MAX_SOURCE_BYTES: u64 = 2 << 30;

/// The bytes of a source file, or of standard input for `-`.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let failed = |error: io::Error| Location::file(path.display()).error(format!("cannot read it: {error}"));
    let too_large = || failed(io::Error::other("a source file may have at most 2 GiB"));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if fs::metadata(path).map_err(failed)?.len() > MAX_SOURCE_BYTES => return Err(too_large()),
        _ => Box::new(fs::File::open(path).map_err(failed)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_SOURCE_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// Writes files, or standard output for `-`. No file changes until all have been written in full beside their place.
pub fn write_files(files: &[(&Path, &[u8])]) -> Result<()> {
    let failed =
        |path: &Path, error: io::Error| Location::file(path.display()).error(format!("cannot write it: {error}"));
    let mut staged = Vec::new();
    for &(path, bytes) in files {
        staged.push(stage(path, bytes).map_err(|error| failed(path, error))?);
    }
    for (&(path, bytes), staged) in files.iter().zip(staged) {
        let outcome = match staged {
            Some(file) => {
                file.persist(fs::canonicalize(path).unwrap_or(path.into())).map(drop).map_err(io::Error::from)
            }
            None if path == Path::new("-") => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            None => fs::write(path, bytes),
        };
        outcome.or_else(
            |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(failed(path, error)) },
        )?;
    }
    Ok(())
}

/// `None` for a stream or a device, which cannot be replaced.
fn stage(path: &Path, bytes: &[u8]) -> io::Result<Option<NamedTempFile>> {
    let permissions = match fs::metadata(path) {
        _ if path == Path::new("-") => return Ok(None),
        Ok(existing) if existing.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) if !existing.is_file() => return Ok(None),
        Ok(existing) => existing.permissions(),
        Err(_) => Permissions::from_mode(0o666),
    };
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = target.parent().unwrap_or(&target);
    fs::metadata(directory)?;
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
    file.write_all(bytes)?;
    Ok(Some(file))
}
