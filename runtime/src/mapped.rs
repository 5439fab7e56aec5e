//! Reading a large file without keeping it in memory.

#![allow(unsafe_code, reason = "a file cannot be mapped without it")]

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use memmap2::{Mmap, UncheckedAdvice};

/// Maps a file, and lends its bytes. Meanwhile a thread keeps giving back the pages that have been read, so a reader may
/// pass over them any number of times. No one may change the file until this returns.
pub fn with_mapped<T>(file: &File, read: impl FnOnce(&[u8]) -> T) -> std::io::Result<T> {
    // SAFETY: like other compilers, ropt takes it that no one changes a source file while it is being read.
    let map = &unsafe { Mmap::map(file) }?;
    let (is_reading, has_ended) = mpsc::channel::<()>();
    let release_pages = move || {
        while has_ended.recv_timeout(Duration::from_millis(4)) == Err(RecvTimeoutError::Timeout) {
            // SAFETY: the mapping is never written, so a page that is read again comes back the same from the file.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    };
    Ok(std::thread::scope(move |scope| {
        // Without the thread, the pages only stay longer.
        let _ = std::thread::Builder::new().spawn_scoped(scope, release_pages);
        let _until_return = is_reading;
        read(map)
    }))
}
