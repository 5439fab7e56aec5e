//! The description of each GPU.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Configurable, Error, Op, Options, Pass, Result};
use ropt_passes::{Device, SumsAsFactor};

use crate::Machine;

/// Who makes a GPU, and so which instruction set and driver it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Vendor {
    /// AMDGCN and HIP.
    Amd,
    /// PTX and CUDA.
    Nvidia,
}

/// A family of GPUs. It fixes the size of a warp, and how the matrix unit is reached and lays out its fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// With `mma.sync` and `cp.async`, as Hopper has too.
    Ampere,
    Rdna2,
    /// With WMMA.
    Rdna3,
    /// With a WMMA in which no lane repeats another's factors.
    Rdna4,
    /// With MFMA.
    Cdna,
}

/// A GPU that ropt generates code for.
#[derive(Clone, Copy, Debug)]
pub struct Processor {
    name: &'static str,
    pub(super) family: Family,
    /// The number of multiprocessors or compute units in the largest model.
    units: i64,
    /// See [`Device::fragment_depths`].
    depths: [i64; 2],
    /// The shared memory of a unit.
    shared_kib: i64,
}

/// The first GPU of each vendor is its default.
const PROCESSORS: [Processor; 8] = [
    Processor { name: "gfx1100", family: Family::Rdna3, units: 96, depths: [16, 16], shared_kib: 128 },
    Processor { name: "gfx1030", family: Family::Rdna2, units: 80, depths: [0, 0], shared_kib: 128 },
    Processor { name: "gfx1200", family: Family::Rdna4, units: 32, depths: [16, 16], shared_kib: 128 },
    Processor { name: FLUSHES_SUBNORMALS, family: Family::Cdna, units: 110, depths: [16, 16], shared_kib: 64 },
    Processor { name: "gfx942", family: Family::Cdna, units: 304, depths: [16, 32], shared_kib: 64 },
    Processor { name: "gfx950", family: Family::Cdna, units: 256, depths: [32, 64], shared_kib: 160 },
    Processor { name: "sm_90", family: Family::Ampere, units: 132, depths: [16, 32], shared_kib: 228 },
    Processor { name: "sm_80", family: Family::Ampere, units: 108, depths: [16, 32], shared_kib: 164 },
];

/// Its matrix unit takes subnormal floats for zeros, so floats use that only under fast math.
const FLUSHES_SUBNORMALS: &str = "gfx90a";

impl Vendor {
    /// Its processor of this name, or its default one.
    pub fn processor(self, name: Option<&str>) -> Result<Processor> {
        find(PROCESSORS.iter().filter(|processor| processor.vendor() == self), name)
    }
}

fn find<'a>(known: impl Iterator<Item = &'a Processor> + Clone, name: Option<&str>) -> Result<Processor> {
    known.clone().find(|known| name.is_none_or(|name| name == known.name)).copied().ok_or_else(|| {
        let names = known.map(|known| known.name).join(", ");
        Error::new(format!("unknown GPU '{}'; choose from {names}", name.unwrap_or_default()))
    })
}

impl Processor {
    /// The GPU of the module that holds `op`.
    pub(super) fn of(op: Op) -> Result<Self> {
        find(PROCESSORS.iter(), Some(&Machine::of(op)?.tune))
            .map_err(|_| op.root().error("the module's machine is no GPU; run ropt-gpu-target first"))
    }

    /// Its name in `--target` and in LLVM.
    pub fn name(self) -> &'static str {
        self.name
    }

    pub(super) fn vendor(self) -> Vendor {
        if self.family == Family::Ampere { Vendor::Nvidia } else { Vendor::Amd }
    }

    /// The most shared memory that a kernel may declare. NVIDIA gives more only to a launch that asks for it.
    pub(super) fn max_shared_bytes(self) -> i64 {
        if self.vendor() == Vendor::Amd { 64 << 10 } else { 48 << 10 }
    }

    fn machine(self) -> Machine {
        match self.vendor() {
            Vendor::Amd => Machine::new("amdgcn-amd-amdhsa", self.name, &[]),
            // The PTX of CUDA 12.0, which is also the oldest driver that the host code accepts.
            Vendor::Nvidia => Machine::new("nvptx64-nvidia-cuda", self.name, &["ptx80"]),
        }
    }

    pub(super) fn device(self) -> Device {
        let (lane, element) = (AffineExpr::dim(0), AffineExpr::dim(1));
        let (group, column) = (lane.clone().floor_div(16), lane.clone().modulo(16));
        let mut device = match self.family {
            Family::Rdna2 | Family::Rdna3 => Device::new(32, self.units, 16, [element * 2 + group, column]),
            Family::Rdna4 => Device::new(32, self.units, 8, [group * 8 + element, column]),
            Family::Cdna => Device::new(64, self.units, 4, [group * 4 + element, column]),
            // Two results of 16 × 8, side by side.
            Family::Ampere => {
                let row = lane.clone().floor_div(4) + element.clone().floor_div(2).modulo(2) * 8;
                let column = lane.modulo(4) * 2 + element.clone().modulo(2) + element.floor_div(4) * 8;
                let mut device = Device::new(32, self.units, 8, [row, column]);
                (device.transposes_fragments, device.copies_asynchronously) = (true, true);
                device
            }
        };
        (device.fragment_depths, device.unit_shared_bytes) = (self.depths, self.shared_kib << 10);
        let row = AffineExpr::dim(0);
        device.sums_as_factor = match self.family {
            Family::Ampere => Some(SumsAsFactor::new(0, row)),
            Family::Rdna2 => None,
            // The lower 16 lanes have the even rows, which come first.
            Family::Rdna3 => Some(SumsAsFactor::new(1, row.clone().modulo(2) * 8 + row.floor_div(2))),
            Family::Cdna if self.depths[0] == 32 => {
                let (fragment, group, element) =
                    row.delinearize(&[2, 4, 4]).into_iter().collect_tuple().expect("there are three");
                Some(SumsAsFactor::new(1, group * 8 + fragment * 4 + element))
            }
            Family::Rdna4 | Family::Cdna => Some(SumsAsFactor::new(1, row)),
        };
        device
    }
}

#[derive(Default)]
pub(super) struct SetTarget {
    cpu: Option<String>,
    fast_math: bool,
}

impl Configurable for SetTarget {
    const NAME: &'static str = "ropt-gpu-target";
    const SUMMARY: &'static str = "Records a GPU on the module, as `ropt.device` and `ropt.machine`.";

    fn options(&mut self, options: &mut Options) {
        options.add("cpu", &mut self.cpu, "A GPU such as `gfx942` or `sm_90`; without it, `gfx1100`.");
        options.add("fast-math", &mut self.fast_math, "Also uses a matrix unit that takes subnormal floats for zeros.");
    }
}

impl Pass for SetTarget {
    fn run(&self, root: Op) -> Result<()> {
        let processor = find(PROCESSORS.iter(), self.cpu.as_deref())?;
        let mut device = processor.device();
        if processor.name == FLUSHES_SUBNORMALS && !self.fast_math {
            device.fragment_depths[0] = 0;
        }
        device.store(root);
        processor.machine().retarget(root)
    }
}
