//! What AArch64 processors have, and the run-time check that this one has it.

use std::num::NonZeroU32;

use itertools::Itertools;
use ropt_dialects::fixed::Integer;
use ropt_dialects::llvm::{self, Predicate, Symbols};
use ropt_ir::{Builder, Configurable, Error, Op, Options, Pass, Result, Scalar, Value};
use ropt_passes::Target;

use crate::{Machine, cpu};

/// The extensions that ropt uses, of which each needs those before it. Linux reports each as one bit of `AT_HWCAP` (16) or
/// `AT_HWCAP2` (26).
const EXTENSIONS: [(&str, i64, u32); 2] = [("dotprod", 16, 20), ("i8mm", 26, 13)];

/// Each processor's name, its number of [`EXTENSIONS`], and its L1 and L2 in KiB. The first is the default on another
/// architecture.
const PROCESSORS: [(&str, usize, i64, i64); 11] = [
    ("neoverse-n1", 1, 64, 1024),
    ("neoverse-n2", 2, 64, 1024),
    ("neoverse-v1", 2, 64, 1024),
    ("neoverse-v2", 2, 64, 1024),
    ("generic", 0, 32, 256),
    ("cortex-a53", 0, 32, 256),
    ("cortex-a55", 1, 32, 128),
    ("cortex-a72", 0, 32, 256),
    ("cortex-a76", 1, 64, 512),
    ("apple-m1", 1, 128, 3072),
    ("apple-m2", 2, 128, 4096),
];

pub(crate) fn is_used(feature: &str) -> bool {
    EXTENSIONS.iter().any(|(name, ..)| *name == feature)
}

#[derive(Default)]
pub(super) struct SetTarget {
    cpu: Option<String>,
    threads: Option<NonZeroU32>,
}

impl Configurable for SetTarget {
    const NAME: &'static str = "ropt-aarch64-target";
    const SUMMARY: &'static str =
        "Describes an AArch64 processor on the module, as `ropt.target` for the passes and `ropt.machine` for LLVM.";

    fn options(&mut self, options: &mut Options) {
        options.add(
            "cpu",
            &mut self.cpu,
            "A processor such as `cortex-a72`; without it, this machine's or `neoverse-n1`.",
        );
        options.add("threads", &mut self.threads, "The number of threads; without it, the code asks at run time.");
    }
}

impl Pass for SetTarget {
    fn run(&self, root: Op) -> Result<()> {
        let mut target = Target::default();
        let machine = match self.cpu.as_deref() {
            None | Some("native") if cfg!(target_arch = "aarch64") => {
                cpu::describe_host(&mut target);
                Machine::host()
            }
            name => {
                let found = PROCESSORS.iter().find(|(known, ..)| name.is_none_or(|name| name == *known));
                let &(name, extensions, l1, l2) = found.ok_or_else(|| {
                    let known = PROCESSORS.iter().map(|(name, ..)| name).join(", ");
                    Error::new(format!("unknown AArch64 processor '{}'; choose from {known}", name.unwrap_or_default()))
                })?;
                target.cache_bytes[..2].copy_from_slice(&[l1 << 10, l2 << 10]);
                let features = EXTENSIONS[..extensions].iter().map(|(name, ..)| *name).collect_vec();
                Machine::new("aarch64-unknown-linux-gnu", name, &features)
            }
        };
        cpu::fix_threads(&mut target, self.threads)?;
        (target.vector_bytes, target.registers, target.fma) = (16, 32, true);
        let [unsigned, signed] = [Integer::unsigned(Scalar::I8), Integer::signed(Scalar::I8)];
        if machine.has("dotprod") {
            target.dots.extend([[signed; 2], [unsigned; 2]]);
        }
        if machine.has("i8mm") {
            target.dots.extend([[unsigned, signed], [signed, unsigned]]);
        }
        target.store(root);
        machine.retarget(root)
    }
}

/// Whether the machine has an extension that not every AArch64 has. Another back end's machine may have no C library to ask.
pub(crate) fn needs_check(machine: &Machine) -> bool {
    machine.is_aarch64() && !machine.features.is_empty() && machine.features.iter().all(|feature| is_used(feature))
}

/// Builds a test whose result is the `i8` 1 if the processor can run the machine's code, and 0 if not.
pub(crate) fn check_processor<'m>(symbols: &Symbols<'m>, b: Builder<'m>, machine: &Machine) -> Value<'m> {
    let has = |&(_, word, bit): &(&str, i64, u32)| {
        let bits = symbols.call_external(b, "getauxval", &[llvm::i64(b, word)], Some(Scalar::I64.into())).result();
        llvm::compare(b, Predicate::NotEqual, llvm::and(b, bits, llvm::i64(b, 1 << bit)), llvm::i64(b, 0))
    };
    let all =
        EXTENSIONS.iter().filter(|(name, ..)| machine.has(name)).map(has).reduce(|all, one| llvm::and(b, all, one));
    b.op("llvm.zext").operands(&[all.expect("the machine needs a check")]).value(Scalar::I8)
}
