//! The machine as LLVM sees it.

use ropt_ir::{Attr, Error, Op, Result};

use crate::llvm::host;

const ATTRIBUTE: &str = "ropt.machine";
const REQUIRED: &str = "ropt.needs_machine";

/// What LLVM generates code for. It is stored on the module as `ropt.machine`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub(crate) triple: String,
    /// The processor to schedule for. It adds no instructions.
    pub(crate) tune: String,
    /// The instruction sets beyond the architecture's baseline, by LLVM's names.
    pub(crate) features: Vec<String>,
}

impl Machine {
    /// A machine by LLVM's names: its triple, the processor to schedule for, and its instruction sets.
    pub fn new(triple: &str, tune: &str, features: &[&str]) -> Self {
        Self { triple: triple.into(), tune: tune.into(), features: features.iter().map(|&name| name.into()).collect() }
    }

    /// The name of the processor that the code is tuned for.
    pub fn processor(&self) -> &str {
        &self.tune
    }

    /// The machine of the module that holds `op`; this one, if it names none.
    pub fn of(op: Op) -> Result<Self> {
        let Some(attr) = op.root().attr(ATTRIBUTE) else { return Ok(Self::host()) };
        let text = |name: &str| {
            attr.get(name)
                .and_then(Attr::as_str)
                .ok_or_else(|| op.root().error(format!("'{ATTRIBUTE}' needs the string '{name}'")))
        };
        let features = text("features")?.split_terminator(',').map(str::to_owned).collect();
        Ok(Self { triple: text("triple")?.to_owned(), tune: text("tune")?.to_owned(), features })
    }

    pub(crate) fn host() -> Self {
        let mut machine = Self { triple: host::triple(), tune: host::cpu(), features: host::features() };
        if machine.is_x86() {
            machine.features = crate::x86::usable_features(&machine.features);
        } else if machine.is_aarch64() {
            machine.features.retain(|feature| crate::aarch64::is_used(feature));
        }
        machine
    }

    /// Records this machine on the module that holds `op`. Schedules that were made for another architecture go.
    pub fn store(&self, op: Op) {
        let before = op.root().attr(ATTRIBUTE).and_then(|_| Self::of(op).ok());
        if let Some(before) = before.filter(|before| before.architecture() != self.architecture()) {
            ropt_passes::graph::forget_decisions(
                op.root(),
                &format!("this was scheduled for {}", before.architecture()),
            );
        }
        let entries = [("triple", &self.triple), ("tune", &self.tune), ("features", &self.features.join(","))];
        op.root().set_attr(ATTRIBUTE, Attr::dict(entries.map(|(name, text)| (name, Attr::String(text.clone())))));
    }

    /// As [`Machine::store`], but fails if the module holds instructions that this machine lacks.
    pub fn retarget(&self, op: Op) -> Result<()> {
        let before = Self::of(op)?;
        let has_all = before.baseline() == self.baseline()
            && before.architecture() == self.architecture()
            && before.features.iter().all(|feature| self.has(feature));
        if !has_all && op.root().attr(ATTRIBUTE).is_some() && Self::is_required(op.root()) {
            let Self { triple, tune, .. } = before;
            return Err(op.root().error(format!("this IR is already code for {tune} ({triple}); give that target")));
        }
        self.store(op);
        Ok(())
    }

    /// LLVM's name for the processor that the instruction sets are added to.
    pub(crate) fn baseline(&self) -> &str {
        match () {
            () if self.is_x86() => "x86-64",
            // LLVM has no processor for these that all others extend.
            () if self.is_hexagon() || self.is_gpu() => &self.tune,
            () => "generic",
        }
    }

    fn architecture(&self) -> &str {
        self.triple.split('-').next().unwrap_or_default()
    }

    pub(crate) fn has_host_architecture(&self) -> bool {
        host::triple().starts_with(self.architecture())
    }

    pub(crate) fn is_x86(&self) -> bool {
        self.triple.starts_with("x86_64")
    }

    pub(crate) fn is_aarch64(&self) -> bool {
        self.triple.starts_with("aarch64")
    }

    /// Whether this is a Hexagon.
    pub fn is_hexagon(&self) -> bool {
        self.triple.starts_with("hexagon")
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.triple.starts_with("nvptx") || self.triple.starts_with("amdgcn")
    }

    /// Records that the module holding `op` now means what it should only on its own machine.
    pub(crate) fn require(op: Op) {
        op.root().set_attr(REQUIRED, Attr::Unit);
    }

    /// Whether the module under `root` can be executed only on its own machine. An intrinsic has no reference expansion.
    pub fn is_required(root: Op) -> bool {
        root.attr(REQUIRED).is_some() || !root.find("llvm.call_intrinsic").is_empty()
    }

    pub(crate) fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|own| own == feature)
    }

    /// Whether instructions convert exactly between `f16` and `f32`.
    pub(crate) fn converts_f16(&self) -> bool {
        self.has("f16c") || self.is_gpu() || self.is_aarch64()
    }

    /// Whether an instruction rounds `f32` to `bf16` exactly, subnormals included.
    pub(crate) fn rounds_to_bf16(&self) -> bool {
        self.triple.starts_with("nvptx")
    }

    /// Whether instructions round floats to whole numbers. Without them, LLVM would call libm.
    pub(crate) fn rounds_floats(&self) -> bool {
        self.has("sse4.2") || self.is_gpu() || self.is_aarch64()
    }

    /// Whether this process can execute the machine's code.
    pub fn check_runs_here(&self) -> Result<()> {
        if self.is_gpu() {
            // Its host code is for this machine, and looks for the device itself.
            return Ok(());
        }
        let (features, architecture) = (host::features(), self.architecture());
        let missing = match self.has_host_architecture() {
            true => self.features.iter().find(|feature| !features.contains(feature)).map(String::as_str),
            false => Some(architecture),
        };
        missing.map_or(Ok(()), |name| {
            Err(Error::new(format!("code for {} cannot run here: this processor lacks {name}", self.tune)))
        })
    }
}
