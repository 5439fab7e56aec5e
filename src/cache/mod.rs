//! Compiled code on disk: each kernel's object file, and each [program](programs)'s library.
//!
//! Each entry is one file, named by the hash of its key. It is written under another name and then renamed, so readers
//! see all of it or nothing, and no lock is needed. It starts with a checksum of its key and contents, so a damaged or
//! misplaced file is just a miss.
//!
//! The entries are spread over 64 folders, and each folder keeps its own share of the size limit by dropping the
//! entries that were used longest ago. So a write lists one small folder, and not the whole cache.

pub(crate) mod programs;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::Itertools;
use ropt_ir::{Location, Result};

/// All files are in this folder of the cache's own, so that nothing of the user's is ever removed.
const FOLDER: &str = "ropt-kernels";
const SHARDS: u8 = 64;
const DEFAULT_LIMIT: u64 = 512 << 20;
/// A file takes whole blocks of the disk.
const BLOCK_BYTES: u64 = 4096;

/// A folder of compiled kernels, which any number of processes may use at once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cache {
    folder: PathBuf,
    /// The most bytes that it keeps. The default is 512 MiB.
    pub limit: u64,
}

/// Names an entry. It covers ropt's own build, so no other build's code is ever used.
#[derive(Clone, Copy)]
pub(crate) struct Key(blake3::Hash);

impl Key {
    /// `None` if this program was linked without a build ID.
    pub fn of(description: &[u8]) -> Option<Self> {
        Some(Self(blake3::Hasher::new().update(buildid::build_id()?).update(description).finalize()))
    }

    fn checksum(self, pieces: &[&[u8]]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(self.0.as_bytes());
        pieces.iter().for_each(|piece| _ = hasher.update(piece));
        hasher.finalize()
    }
}

impl Cache {
    /// The cache under a folder. Nothing is created until an entry is stored.
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self { folder: folder.as_ref().join(FOLDER), limit: DEFAULT_LIMIT }
    }

    /// The cache under `ROPT_CACHE_DIR`, or else under the user's cache folder, if there is one.
    pub fn of_user() -> Option<Self> {
        let named = std::env::var_os("ROPT_CACHE_DIR").filter(|folder| !folder.is_empty());
        named.map(PathBuf::from).or_else(dirs::cache_dir).map(Self::at)
    }

    /// The folder that holds the entries.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The number of entries, and the bytes that they take.
    pub fn usage(&self) -> (usize, u64) {
        let entries = (0..SHARDS).flat_map(|shard| entries(&self.shard(shard))).collect_vec();
        (entries.len(), entries.iter().map(|entry| entry.bytes).sum())
    }

    /// Removes all entries.
    pub fn clear(&self) -> Result<()> {
        // The folders stay, since another process may be about to write into one.
        for entry in (0..SHARDS).flat_map(|shard| entries(&self.shard(shard))) {
            remove(&entry.path).map_err(|error| Location::file(entry.path.display()).error(error))?;
        }
        Ok(())
    }

    pub(crate) fn get(&self, key: Key) -> Option<Vec<u8>> {
        let mut file = File::open(self.path(key)).ok()?;
        let (mut checksum, mut contents) = ([0; blake3::OUT_LEN], Vec::new());
        file.read_exact(&mut checksum).and_then(|()| file.read_to_end(&mut contents)).ok()?;
        // The time marks the entry as recently used. A cache that cannot be written is still good to read.
        let _ = file.set_modified(SystemTime::now());
        (key.checksum(&[&contents]) == checksum).then_some(contents)
    }

    /// Stores the pieces as one entry. One that is larger than a folder's share of the limit is not kept.
    pub(crate) fn put(&self, key: Key, pieces: &[&[u8]]) -> io::Result<()> {
        let (path, share) = (self.path(key), self.limit / u64::from(SHARDS));
        let Some(mut room) = share
            .checked_sub(on_disk((blake3::OUT_LEN + pieces.iter().map(|piece| piece.len()).sum::<usize>()) as u64))
        else {
            return Ok(());
        };
        let shard = path.parent().expect("an entry is in a folder");
        fs::create_dir_all(shard)?;
        // This also removes, in time, the temporary files of processes that were killed.
        for entry in entries(shard).sorted_by_key(|entry| entry.used).rev() {
            match room.checked_sub(entry.bytes) {
                Some(left) => room = left,
                None => remove(&entry.path)?,
            }
        }
        let mut file = tempfile::NamedTempFile::new_in(shard)?;
        file.write_all(key.checksum(pieces).as_bytes())?;
        pieces.iter().try_for_each(|piece| file.write_all(piece))?;
        Ok(file.persist(&path).map(drop)?)
    }

    fn shard(&self, number: u8) -> PathBuf {
        self.folder.join(format!("{number:02}"))
    }

    fn path(&self, Key(hash): Key) -> PathBuf {
        self.shard(hash.as_bytes()[0] % SHARDS).join(hash.to_string())
    }
}

struct Entry {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}

/// Leaves out what other processes remove meanwhile.
fn entries(shard: &Path) -> impl Iterator<Item = Entry> + use<> {
    fs::read_dir(shard).into_iter().flatten().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some(Entry { path: entry.path(), bytes: on_disk(metadata.len()), used: metadata.modified().ok()? })
    })
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
