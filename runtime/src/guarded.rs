//! Calling a kernel that may be wrong: in a process of its own, on buffers that lie against unmapped pages.

#![allow(unsafe_code, reason = "processes and page protection have no safe interface")]

use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use memmap2::MmapMut;

use crate::{Array, Error, Kernel, Result};

/// A multiple of every page size.
const FENCE: usize = 64 << 10;
/// Fills the outputs too, so that an element that is never written shows.
const GUARD: u8 = 0x5A;

/// Memory that a child process shares: a fence, an array among guard bytes, and a fence.
struct Fenced {
    map: MmapMut,
    array: Range<usize>,
}

impl Fenced {
    fn new(length: usize, touches_end: bool) -> io::Result<Self> {
        let (file, room) = (tempfile::tempfile()?, length.next_multiple_of(FENCE) + FENCE);
        file.set_len((room + 2 * FENCE) as u64)?;
        // SAFETY: the file has no name, so only this process and its child can change it.
        let map = unsafe { MmapMut::map_mut(&file)? };
        let start = FENCE + if touches_end { room - length } else { 0 };
        let mut fenced = Self { map, array: start..start + length };
        let room = fenced.room();
        fenced.map[room].fill(GUARD);
        Ok(fenced)
    }

    fn room(&self) -> Range<usize> {
        FENCE..self.map.len() - FENCE
    }

    fn guards_are_whole(&self) -> bool {
        let (before, after) = (&self.map[FENCE..self.array.start], &self.map[self.array.end..self.room().end]);
        before.iter().chain(after).all(|&byte| byte == GUARD)
    }

    /// Only for the child, which then touches nothing but the array.
    fn protect(&mut self, access: libc::c_int) -> &mut [u8] {
        let (base, room) = (self.map.as_mut_ptr(), self.room());
        // SAFETY: both ranges are whole pages of this mapping.
        unsafe {
            libc::mprotect(base.cast(), self.map.len(), libc::PROT_NONE);
            libc::mprotect(base.add(room.start).cast(), room.len(), access);
        }
        &mut self.map[self.array.clone()]
    }
}

impl Kernel {
    /// As [`Kernel::run`], but a crash, a run past `limit`, a write to an input and any access just outside an array
    /// are errors, and leave this process unharmed.
    ///
    /// The kernel runs twice, with each array first at the start of a page and then at the end of one. A kernel in
    /// an emulator has that emulator's guards instead, and no limit.
    pub fn run_guarded(&self, inputs: &[Array], limit: Duration) -> Result<Vec<Array>> {
        if !self.is_in_process() {
            return self.run(inputs);
        }
        self.run_in_child(inputs, limit, false).and_then(|_| self.run_in_child(inputs, limit, true))
    }

    fn run_in_child(&self, inputs: &[Array], limit: Duration, touches_end: bool) -> Result<Vec<Array>> {
        let signature = self.signature_for(inputs)?;
        let mut outputs = crate::kernel::zeros(&signature.outputs)?;
        let fenced = inputs.iter().chain(&outputs).map(|array| Fenced::new(array.bytes().len(), touches_end));
        let mut fenced = fenced.collect::<io::Result<Vec<_>>>()?;
        let (read, written) = fenced.split_at_mut(inputs.len());
        for (fenced, array) in read.iter_mut().zip(inputs) {
            fenced.map[fenced.array.clone()].copy_from_slice(array.bytes());
        }
        let mut message = tempfile::tempfile()?;
        let status = in_child(limit, || {
            let read: Vec<&[u8]> = read.iter_mut().map(|fenced| &*fenced.protect(libc::PROT_READ)).collect();
            let written = written.iter_mut().map(|fenced| fenced.protect(libc::PROT_READ | libc::PROT_WRITE));
            let outcome = self.execute(&signature, &read, &mut written.collect::<Vec<_>>());
            outcome.map_err(|error| write!(message, "{error}")).is_ok()
        })?;
        let fault = |what: String| Err(Error::Fault(what));
        match status.signal() {
            Some(libc::SIGALRM) => return fault(format!("did not finish in {} s", limit.as_secs())),
            Some(libc::SIGSEGV | libc::SIGBUS) => return fault("touched memory that is not its own".into()),
            Some(_) => return fault(format!("crashed ({status})")),
            None if !status.success() => {
                return Err(Error::Device(message.rewind().and_then(|()| io::read_to_string(message))?));
            }
            None => {}
        }
        for (position, (fenced, array)) in written.iter().zip(&mut outputs).enumerate() {
            if !fenced.guards_are_whole() {
                return fault(format!("wrote outside output {position}"));
            }
            array.bytes_mut().copy_from_slice(&fenced.map[fenced.array.clone()]);
        }
        Ok(outputs)
    }
}

fn in_child(limit: Duration, work: impl FnOnce() -> bool) -> io::Result<ExitStatus> {
    let mut status = 0;
    // SAFETY: the child takes no lock but the allocator's and the loader's, which glibc resets in it, and it leaves
    // by `_exit`, so that it runs none of the parent's destructors.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::alarm(limit.as_secs().clamp(1, 86_400) as u32);
            libc::_exit((!work()).into());
        }
        while child < 0 || libc::waitpid(child, &mut status, 0) < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
    }
    Ok(ExitStatus::from_raw(status))
}
