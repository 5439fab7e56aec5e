//! The description of each Hexagon processor.

use std::num::NonZeroU32;

use itertools::Itertools;
use ropt_dialects::fixed::PACKED_DOTS;
use ropt_dialects::hvx::Mode;
use ropt_ir::{Configurable, Error, Op, Options, Pass, Result};
use ropt_passes::{Capabilities, Target};

use crate::Machine;

/// The first is the default.
const PROCESSORS: [(&str, Mode); 5] = [
    ("v66", Mode::Bytes128),
    ("v66-64b", Mode::Bytes64),
    ("v68", Mode::Bytes128),
    ("v69", Mode::Bytes128),
    ("v73", Mode::Bytes128),
];
/// Vector loads go straight to L2, so that is the only level of cache.
const CACHE_BYTES: i64 = 512 << 10;
/// The weights of the cost model that differ from the defaults. None is fitted to timings. The first three were chosen
/// by counting packets under QEMU. That models no stalls and no caches, so the others are estimates.
const WEIGHTS: [(&str, f64); 7] = [
    ("instruction_cycles", 0.04),
    ("code_size_share_per_op", 1.5e-4),
    ("code_size_cycles_per_op", 0.6),
    ("memory_cycles_per_byte", 0.2),
    ("jump_bytes", 384.0),
    ("write_factor", 1.5),
    ("evicted_scratch_factor", 1.0),
];

fn feature(mode: Mode) -> String {
    format!("hvx-length{}b", mode.bytes())
}

/// The register length of the machine that the module holding `op` is compiled for. Fails if that has no HVX.
pub fn mode(op: Op) -> Result<Mode> {
    let machine = Machine::of(op)?;
    let mode = Mode::ALL.into_iter().find(|&mode| machine.has(&feature(mode)));
    mode.ok_or_else(|| op.error("the module is not for Hexagon; run ropt-hvx-target first"))
}

#[derive(Default)]
pub(crate) struct SetTarget {
    cpu: Option<String>,
    threads: Option<NonZeroU32>,
}

impl Configurable for SetTarget {
    const NAME: &'static str = "ropt-hvx-target";
    const SUMMARY: &'static str =
        "Describes a Hexagon on the module, as `ropt.target` for the passes and `ropt.machine` for LLVM.";

    fn options(&mut self, options: &mut Options) {
        options.add(
            "cpu",
            &mut self.cpu,
            "`v66`, which is the default, `v66-64b` for 64-byte vectors, `v68`, `v69` or `v73`.",
        );
        options.add("threads", &mut self.threads, "The number of threads, which the host provides. The default is 1.");
    }
}

impl Pass for SetTarget {
    fn run(&self, root: Op) -> Result<()> {
        let name = self.cpu.as_deref().unwrap_or(PROCESSORS[0].0);
        let &(_, mode) = PROCESSORS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            let known = PROCESSORS.iter().map(|(name, _)| name).join(", ");
            Error::new(format!("unknown Hexagon processor '{name}'; choose from {known}"))
        })?;
        let mut target = Target::default();
        (target.vector_bytes, target.registers, target.capabilities) = (mode.bytes(), 32, Capabilities::NONE);
        (target.cache_bytes, target.threads, target.threads_are_fixed) = ([CACHE_BYTES; 3], 1, true);
        crate::cpu::fix_threads(&mut target, self.threads)?;
        // `vrmpy` takes either sign in its scalar, and runs at half the rate with two vectors.
        let [_, (_, mixed), (_, unsigned)] = PACKED_DOTS;
        target.dots = vec![mixed, unsigned];
        WEIGHTS.iter().try_for_each(|&(name, value)| target.weights.set(name, value)).map_err(Error::new)?;
        let version = &name[..3];
        (target.float_lanes, target.counts_bytes) = (version >= "v68", true);
        target.store(root);
        let mut features = vec![format!("hvx{version}"), feature(mode)];
        features.extend(target.float_lanes.then(|| super::floats::FEATURE.into()));
        Machine { triple: "hexagon-unknown-linux-musl".into(), tune: format!("hexagon{version}"), features }
            .retarget(root)
    }
}
