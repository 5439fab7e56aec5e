//! What x86 processors have.

use std::num::NonZeroU32;

use itertools::Itertools;
use ropt_dialects::fixed::PACKED_DOTS;
use ropt_ir::{Configurable, Error, Op, Options, Pass, Result};
use ropt_passes::Target;

use super::amx;
use crate::Machine;

/// The instruction sets that ropt uses, in levels that each need all before them. The first three are those of
/// `x86-64-v2` to `-v4`.
pub(super) const LEVELS: [&[&str]; 6] = [
    &["sse4.2", "popcnt"],
    &["avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"],
    &["avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"],
    &["avx512vnni"],
    &["avx512vbmi"],
    &["avx512bf16"],
];

/// `vpdpbusd` on a processor without AVX-512.
pub(super) const AVX_VNNI: &str = "avxvnni";
/// After a processor's name, it asks for AMX. No code with AMX has run on a processor yet, so it is off by default.
const WITH_AMX: &str = "+amx";

/// Each processor's name, its number of [`LEVELS`], and its L1 and L2 in KiB.
const PROCESSORS: [(&str, usize, i64, i64); 22] = [
    ("x86-64", 0, 32, 256),
    ("x86-64-v2", 1, 32, 256),
    ("x86-64-v3", 2, 32, 256),
    ("x86-64-v4", 3, 32, 1024),
    ("nehalem", 1, 32, 256),
    ("sandybridge", 1, 32, 256),
    ("ivybridge", 1, 32, 256),
    ("haswell", 2, 32, 256),
    ("broadwell", 2, 32, 256),
    ("skylake", 2, 32, 256),
    ("alderlake", 2, 48, 1280),
    ("skylake-avx512", 3, 32, 1024),
    ("cascadelake", 4, 32, 1024),
    ("icelake-server", 5, 48, 1280),
    ("sapphirerapids", 6, 48, 2048),
    ("emeraldrapids", 6, 48, 2048),
    ("graniterapids", 6, 48, 2048),
    ("znver1", 2, 32, 512),
    ("znver2", 2, 32, 512),
    ("znver3", 2, 32, 512),
    ("znver4", 6, 32, 1024),
    ("znver5", 6, 48, 1024),
];

fn features_of(levels: usize, has_avx_vnni: bool) -> Vec<String> {
    let vnni = Some(AVX_VNNI).filter(|_| has_avx_vnni && levels == 2);
    LEVELS[..levels].concat().into_iter().chain(vnni).map(str::to_owned).collect()
}

pub(super) fn has_byte_dots(machine: &Machine) -> bool {
    machine.has("avx512vnni") || machine.has(AVX_VNNI)
}

/// The whole levels among the features that a processor reports.
pub(crate) fn usable_features(reported: &[String]) -> Vec<String> {
    let is_whole = |level: &&&[&str]| level.iter().all(|feature| reported.iter().any(|has| has == feature));
    features_of(LEVELS.iter().take_while(is_whole).count(), reported.iter().any(|has| has == AVX_VNNI))
}

#[derive(Default)]
pub(crate) struct SetTarget {
    cpu: Option<String>,
    threads: Option<NonZeroU32>,
}

impl Configurable for SetTarget {
    const NAME: &'static str = "ropt-x86-target";
    const SUMMARY: &'static str =
        "Describes a processor on the module, as `ropt.target` for the passes and `ropt.machine` for LLVM.";

    fn options(&mut self, options: &mut Options) {
        options.add("cpu", &mut self.cpu, "A processor such as `haswell` or `znver4`; without it, this machine's.");
        options.add("threads", &mut self.threads, "The number of threads; without it, the code asks at run time.");
    }
}

impl Pass for SetTarget {
    fn run(&self, root: Op) -> Result<()> {
        let mut target = Target::default();
        let with_amx = self.cpu.as_deref().and_then(|name| name.strip_suffix(WITH_AMX));
        let mut machine = match with_amx.or(self.cpu.as_deref()) {
            None | Some("native") => {
                crate::cpu::describe_host(&mut target);
                Machine::host()
            }
            Some(name) => {
                let known = || PROCESSORS.iter().map(|(name, ..)| name).join(", ");
                let found = PROCESSORS.iter().find(|(known, ..)| *known == name);
                let (_, levels, l1, l2) = found
                    .ok_or_else(|| Error::new(format!("unknown x86 processor '{name}'; choose from {}", known())))?;
                target.cache_bytes[..2].copy_from_slice(&[l1 << 10, l2 << 10]);
                Machine {
                    triple: "x86_64-unknown-linux-gnu".into(),
                    tune: name.to_owned(),
                    features: features_of(*levels, name == "alderlake"),
                }
            }
        };
        if with_amx.is_some() {
            if !machine.tune.ends_with("rapids") {
                return Err(Error::new(format!("{} has no AMX; sapphirerapids is the first that has", machine.tune)));
            }
            machine.features.extend(amx::FEATURES.map(str::to_owned));
        }
        crate::cpu::fix_threads(&mut target, self.threads)?;
        (target.vector_bytes, target.registers) = match () {
            () if machine.has("avx512f") => (64, 32),
            () if machine.has("avx2") => (32, 16),
            () => (16, 16),
        };
        target.fma = machine.has("fma");
        // The default weights are those of x86, but for this: AVX-512 loads a short vector under a mask.
        if machine.has("avx512bw") {
            target.weights.set("joined_load_share", 0.0).map_err(Error::new)?;
        }
        let [(_, halves), (_, [unsigned, signed]), _] = PACKED_DOTS;
        target.dots.extend(machine.is_x86().then_some(halves));
        if has_byte_dots(&machine) {
            target.dots.extend([[unsigned, signed], [signed, unsigned]]);
        }
        // Intel's cores have the instruction too, but it has been seen to be faster than two multiply-adds only on AMD's.
        target.bf16_dots = machine.has("avx512bf16") && (machine.tune.starts_with("znver") || with_amx.is_some());
        target.matrix_unit = with_amx.is_some();
        target.store(root);
        machine.retarget(root)
    }
}
