//! Hexagon kernels, run by QEMU's user-mode emulator.
//!
//! The program is the kernel and a driver without a C library. The driver reads each buffer from standard input, calls
//! the kernel, and writes its status, QEMU's counters and the outputs. Each buffer ends within a register's length of a
//! page that cannot be touched, and the inputs cannot be written. The stack is as small as a DSP thread's, and
//! ends at such a page too.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::{Buffers, Error, Executor, Kernel, Measurement, Result, Signature};

const ALIGNMENT: usize = 128;
/// A multiple of every page size.
const FENCE: usize = 64 << 10;
/// Fills the outputs and the rest of their last registers.
const GUARD: u8 = 0x5A;
const STACK_BYTES: usize = 16 << 10;
const COUNTERS: [&str; 3] = ["packets", "instructions", "hvx_instructions"];
const REPORT_BYTES: usize = 16;

/// A Hexagon program that holds a kernel and its [driver](Qemu::driver).
///
/// Its file has no name, so that nothing is left behind if this process is killed.
pub struct Qemu(File);

fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

impl Qemu {
    /// Where the driver starts.
    pub const ENTRY: &'static str = "ropt.start";

    /// The assembly of the driver for the kernel `symbol`.
    pub fn driver(symbol: &str, signature: &Signature) -> Result<String> {
        let (mut before, mut after, mut pointers) = (String::new(), String::new(), String::new());
        let call = |routine: &str, start: usize, length: usize| {
            format!("r0 = add(r16, ##{start})\nr1 = ##{length}\ncall .Lropt.{routine}\n")
        };
        // The stack comes first, just above a fence.
        let mut end = 3 * FENCE;
        for (position, shape) in signature.inputs.iter().chain(&signature.outputs).enumerate() {
            let bytes = shape.bytes().filter(|&bytes| bytes + end < 1 << 31);
            let length = padded(bytes.ok_or_else(|| Error::TooLarge(shape.clone()))?);
            let room = length.next_multiple_of(FENCE);
            let start = end + room - length;
            before += &(call("read", start, length) + &call("forbid", end + room, FENCE));
            match position < signature.inputs.len() {
                true => before += &call("protect", end, room),
                false => after += &call("write", start, length),
            }
            let _ = writeln!(pointers, ".word .Lropt.buffers + {start}");
            end += room + FENCE;
        }
        let words = [
            ("BEFORE", call("forbid", 0, FENCE) + &call("forbid", 2 * FENCE, FENCE) + &before),
            ("STACK", (FENCE + STACK_BYTES).to_string()),
            ("AFTER", after),
            ("POINTERS", pointers),
            ("OUTPUTS", (4 * signature.inputs.len()).to_string()),
            ("BYTES", end.to_string()),
            ("KERNEL", symbol.to_owned()),
        ];
        Ok(words.iter().fold(include_str!("qemu_driver.s").to_owned(), |text, (word, value)| {
            text.replace(&format!("${word}"), value)
        }))
    }

    /// A kernel from the bytes of its program. The emulator is `qemu-hexagon`, or what `QEMU_HEXAGON` names.
    pub fn load(program: &[u8], signature: Signature) -> Result<Kernel> {
        let mut file = tempfile::tempfile()?;
        file.set_permissions(PermissionsExt::from_mode(0o700))?;
        file.write_all(program)?;
        Ok(Kernel::new(Self(file), signature))
    }

    /// Runs the kernel, and returns the [`COUNTERS`].
    fn run(&self, buffers: Buffers) -> Result<Vec<u32>> {
        let mut input = tempfile::tempfile()?;
        for bytes in buffers.inputs {
            input.write_all(bytes)?;
            input.write_all(&[GUARD; ALIGNMENT][..padded(bytes.len()) - bytes.len()])?;
        }
        let output_bytes: usize = buffers.outputs.iter().map(|bytes| padded(bytes.len())).sum();
        input.write_all(&vec![GUARD; output_bytes])?;
        input.rewind()?;
        let emulator = std::env::var_os("QEMU_HEXAGON").unwrap_or("qemu-hexagon".into());
        // QEMU would leave a core file of a program that crashes in its working directory, but nothing can be made here.
        let descriptors = std::fs::canonicalize("/proc/self/fd")?;
        let program = descriptors.join(self.0.as_raw_fd().to_string());
        let outcome =
            Command::new(&emulator).arg(program).current_dir(descriptors).stdin(input).output().map_err(|error| {
                Error::Load(format!("cannot start '{}', which Debian's qemu-user has: {error}", emulator.display()))
            })?;
        if !outcome.status.success() || outcome.stdout.len() != REPORT_BYTES + output_bytes {
            let said = String::from_utf8_lossy(&outcome.stderr);
            return Err(Error::Fault(format!("failed under QEMU ({}) {}", outcome.status, said.trim())));
        }
        let (report, mut rest) = outcome.stdout.split_at(REPORT_BYTES);
        let mut report: Vec<u32> = report.chunks(4).map(bytemuck::pod_read_unaligned).collect();
        if let status @ 1.. = report.remove(0) {
            return Err(Error::from_status(status as i32));
        }
        for (position, bytes) in buffers.outputs.iter_mut().enumerate() {
            let own;
            (own, rest) = rest.split_at(padded(bytes.len()));
            if own[bytes.len()..].iter().any(|&byte| byte != GUARD) {
                return Err(Error::Fault(format!("wrote outside output {position}")));
            }
            bytes.copy_from_slice(&own[..bytes.len()]);
        }
        Ok(report)
    }
}

impl Executor for Qemu {
    fn execute(&self, buffers: Buffers) -> Result<()> {
        self.run(buffers).map(drop)
    }

    fn measure(&self, buffers: Buffers) -> Option<Result<Measurement>> {
        let meaning = "Counted by QEMU. Packets are not cycles: it models no stalls and no caches.";
        let figures = |counts: Vec<u32>| COUNTERS.into_iter().zip(counts.into_iter().map(f64::from)).collect();
        Some(self.run(buffers).map(|counts| Measurement { figures: figures(counts), meaning: meaning.into() }))
    }
}
