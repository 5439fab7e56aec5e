//! The description of each GPU.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Configurable, Error, Op, Options, Pass, Result};
use ropt_passes::Device;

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

/// How a matrix unit is reached, and how it lays out its fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatrixUnit {
    Mma,
    Wmma,
    Mfma,
}

/// A GPU that ropt generates code for.
#[derive(Clone, Copy, Debug)]
pub struct Processor {
    name: &'static str,
    pub(super) unit: MatrixUnit,
    /// The number of multiprocessors or compute units in the largest model.
    units: i64,
}

/// The first GPU of each vendor is its default.
const PROCESSORS: [Processor; 4] = [
    Processor { name: "gfx1100", unit: MatrixUnit::Wmma, units: 96 },
    Processor { name: "gfx942", unit: MatrixUnit::Mfma, units: 304 },
    Processor { name: "sm_90", unit: MatrixUnit::Mma, units: 132 },
    Processor { name: "sm_80", unit: MatrixUnit::Mma, units: 108 },
];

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
        if self.unit == MatrixUnit::Mma { Vendor::Nvidia } else { Vendor::Amd }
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
        match self.unit {
            MatrixUnit::Wmma => Device::new(32, self.units, 16, [element * 2 + group, column]),
            MatrixUnit::Mfma => Device::new(64, self.units, 4, [group * 4 + element, column]),
            // Two results of 16 × 8, side by side.
            MatrixUnit::Mma => {
                let row = lane.clone().floor_div(4) + element.clone().floor_div(2).modulo(2) * 8;
                let column = lane.modulo(4) * 2 + element.clone().modulo(2) + element.floor_div(4) * 8;
                let mut device = Device::new(32, self.units, 8, [row, column]);
                device.transposes_fragments = true;
                device
            }
        }
    }
}

#[derive(Default)]
pub(super) struct SetTarget {
    cpu: Option<String>,
}

impl Configurable for SetTarget {
    const NAME: &'static str = "ropt-gpu-target";
    const SUMMARY: &'static str = "Records a GPU on the module, as `ropt.device` and `ropt.machine`.";

    fn options(&mut self, options: &mut Options) {
        options.add("cpu", &mut self.cpu, "`gfx1100`, which is the default, `gfx942`, `sm_80` or `sm_90`.");
    }
}

impl Pass for SetTarget {
    fn run(&self, root: Op) -> Result<()> {
        let processor = find(PROCESSORS.iter(), self.cpu.as_deref())?;
        processor.device().store(root);
        processor.machine().retarget(root)
    }
}
