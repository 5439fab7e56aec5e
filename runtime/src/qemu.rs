//! Hexagon kernels, run by QEMU's user-mode emulator.
//!
//! The program is the kernel and a driver without a C library. The driver follows a [script](Script) on standard input:
//! it reads each buffer, calls the kernel, and writes its status, QEMU's counters and the outputs. Each buffer ends within
//! a register's length of a page that cannot be touched, and the inputs cannot be written. The stack is as small as a DSP
//! thread's, and ends at such a page too.
//!
//! Each call is a new process. So it first binds any weights, which the call itself then cannot read.

use std::fs::File;

use crate::emulator::{self, path_of, unnamed_file};
use crate::script::{Access, GUARD, Place, Routine, STACK_TOP, Script, WORKSPACE_END, padded};
use crate::{Buffers, Description, Error, Executor, Kernel, Measurement, Result, Signature};

const COUNTERS: [&str; 3] = ["packets", "instructions", "hvx_instructions"];
const REPORT_BYTES: usize = 16;

/// A Hexagon program that holds a kernel and its [driver](Qemu::driver).
pub struct Qemu {
    file: File,
    weights: Vec<usize>,
    bound_bytes: usize,
    is_plain: bool,
    takes_workspace: bool,
}

fn takes_workspace(description: &Description) -> bool {
    description.is_open() || !description.weights().is_empty()
}

impl Qemu {
    /// Where the driver starts.
    pub const ENTRY: &'static str = "ropt.start";

    /// The assembly of the driver for the kernel `symbol`.
    pub fn driver(symbol: &str, signature: &Signature) -> Result<String> {
        match signature
            .inputs
            .iter()
            .chain(&signature.outputs)
            .find(|shape| shape.bytes().is_none_or(|it| it >= 1 << 31))
        {
            Some(shape) => Err(Error::TooLarge(shape.clone())),
            None => Ok(Self::driver_for(symbol, &signature.into())),
        }
    }

    /// [`Qemu::driver`] for a kernel that may have open sizes, weights or state.
    #[doc(hidden)]
    pub fn driver_for(symbol: &str, description: &Description) -> String {
        let function =
            |exists: bool, suffix: &str| if exists { format!("{symbol}{suffix}") } else { Self::ENTRY.into() };
        let words = [
            ("STACK", STACK_TOP.to_string()),
            ("BIND_INTO", function(!description.weights().is_empty(), "_bind_into")),
            ("WORKSPACE_BYTES", function(takes_workspace(description), "_workspace_bytes")),
            ("SET_WORKSPACE", function(takes_workspace(description), "_set_workspace")),
            ("KERNEL", function(true, if description.is_plain() { "" } else { "_call" })),
        ];
        words.iter().fold(include_str!("qemu_driver.s").to_owned(), |text, (word, value)| {
            text.replace(&format!("${word}"), value)
        })
    }

    /// A kernel from the bytes of its program. The emulator is `qemu-hexagon`, or what `QEMU_HEXAGON` names.
    pub fn load(program: &[u8], signature: Signature) -> Result<Kernel> {
        Self::load_for(program, &(&signature).into())
    }

    /// [`Qemu::load`] for a program with a [`Qemu::driver_for`].
    #[doc(hidden)]
    pub fn load_for(program: &[u8], description: &Description) -> Result<Kernel> {
        let file = unnamed_file(program)?;
        let (weights, bound_bytes, is_plain) = (description.weights(), description.bound_bytes, description.is_plain());
        let qemu = Self { file, weights, bound_bytes, is_plain, takes_workspace: takes_workspace(description) };
        Ok(Kernel::new(qemu, description.typical_signature()).described(description.clone()))
    }

    /// The commands for one call. `None` if the buffers do not fit.
    fn script(&self, buffers: &Buffers) -> Option<Script> {
        let mut script = Script::new();
        let mut outputs = Vec::new();
        for (position, bytes) in buffers.outputs.iter().enumerate() {
            let is_state = buffers.in_place.iter().any(|&(_, output)| output == position);
            outputs.push(script.buffer(bytes.len(), if is_state { bytes } else { &[] })?);
        }
        let mut inputs: Vec<Place> =
            buffers.inputs.iter().map(|it| script.buffer(it.len(), it)).collect::<Option<_>>()?;
        inputs.iter().for_each(|&input| script.restrict(input, Access::Read));
        buffers.in_place.iter().for_each(|&(input, output)| inputs[input] = outputs[output]);
        let lists = [script.pointers(&inputs)?, script.pointers(&outputs)?];
        if self.is_plain {
            script.command(Routine::Call, &lists);
        } else {
            let shapes =
                buffers.input_shapes.iter().map(|dims| script.buffer(8 * dims.len(), bytemuck::cast_slice(dims)));
            let shapes: Vec<Place> = shapes.collect::<Option<_>>()?;
            let (shapes, mut handle) = (script.pointers(&shapes)?, 0);
            if !self.weights.is_empty() {
                let bound = script.buffer(self.bound_bytes, &[])?;
                handle = bound.address;
                script.command(Routine::Bind, &[lists[0], handle]);
                script.restrict(bound, Access::Read);
                self.weights.iter().for_each(|&weight| script.restrict(inputs[weight], Access::None));
            }
            if self.takes_workspace {
                script.command(Routine::Workspace, &[handle, shapes, WORKSPACE_END]);
            }
            script.command(Routine::Call, &[handle, lists[0], lists[1], shapes]);
        }
        outputs.iter().for_each(|output| script.command(Routine::Write, &[output.address, output.length]));
        Some(script)
    }

    /// Runs the kernel, and returns the [`COUNTERS`].
    fn run(&self, buffers: Buffers) -> Result<Vec<u32>> {
        let script = self.script(&buffers).ok_or(Error::Fault("has arrays too large for 32-bit addresses".into()))?;
        let output_bytes: usize = buffers.outputs.iter().map(|bytes| padded(bytes.len())).sum();
        let report_bytes = REPORT_BYTES * if self.weights.is_empty() { 1 } else { 2 };
        let output = emulator::run("hexagon", &[path_of(&self.file)?], &script.bytes, report_bytes + output_bytes)?;
        let (reports, mut rest) = output.split_at(report_bytes);
        let mut report: Vec<u32> = Vec::new();
        for words in reports.chunks(REPORT_BYTES) {
            report = words.chunks(4).map(bytemuck::pod_read_unaligned).collect();
            if let status @ 1.. = report.remove(0) {
                return Err(Error::from_status(status as i32));
            }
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
    fn updates_in_place(&self) -> bool {
        true
    }

    fn execute(&self, buffers: Buffers) -> Result<()> {
        self.run(buffers).map(drop)
    }

    fn measure(&self, buffers: Buffers) -> Option<Result<Measurement>> {
        let meaning = "Counted by QEMU. Packets are not cycles: it models no stalls and no caches.";
        let figures = |counts: Vec<u32>| COUNTERS.into_iter().zip(counts.into_iter().map(f64::from)).collect();
        Some(self.run(buffers).map(|counts| Measurement { figures: figures(counts), meaning: meaning.into() }))
    }
}
