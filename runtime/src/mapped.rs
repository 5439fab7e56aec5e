//! Reading a large file without keeping it in memory.

#![allow(unsafe_code, reason = "a file cannot be mapped without it")]

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};

struct Mapped {
    map: Arc<Mmap>,
    /// The thread that gives pages back. It ends when the sender is dropped.
    releaser: Option<(Sender<()>, JoinHandle<()>)>,
}

/// The bytes of a file. While any of them are in use, a thread keeps giving back the pages that have been read, so a
/// reader may pass over them any number of times. No one may change the file meanwhile.
pub fn mapped(file: &File) -> std::io::Result<Bytes> {
    // SAFETY: like other compilers, ropt takes it that no one changes a source file while it is being read.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    let (pages, (is_in_use, has_ended)) = (Arc::clone(&map), mpsc::channel());
    let release_pages = move || {
        while has_ended.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
            // SAFETY: the mapping is never written, so a page that is read again comes back the same from the file.
            let _ = unsafe { pages.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    };
    // Without the thread, the pages only stay longer.
    let releaser = std::thread::Builder::new().spawn(release_pages).ok().map(|thread| (is_in_use, thread));
    Ok(Bytes::from_owner(Mapped { map, releaser }))
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        if let Some((is_in_use, thread)) = self.releaser.take() {
            drop(is_in_use);
            let _ = thread.join();
        }
    }
}
