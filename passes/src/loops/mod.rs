//! Level 2: each kernel as a function of affine loops and vector ops on flat buffers.
//!
//! [`outline`] replaces the fusion groups by the calls of [`call`]. The generator then writes each kernel's function, and makes no
//! choices: all come from the schedule. From the outside in, [`function`] loops over cache tiles, with the buffers of
//! [`scratch`]; [`nest`] loops over blocks and register tiles, with the loops of [`emitter`] and [`remainders`]; and [`tile`] evaluates a
//! body over one register tile, with the loads and stores of [`access`].

mod access;
mod accumulate;
mod call;
mod emitter;
mod function;
mod nest;
mod outline;
mod pack;
mod pad;
mod prefetch;
mod remainders;
mod scratch;
mod tile;
mod upcoming;
mod variables;

use std::collections::HashMap;

use ropt_dialects::func;
use ropt_ir::{Configurable, Op, Pass, Result};

pub(crate) use self::outline::cut;
pub use self::outline::{ScheduledKernel, outline_kernels};

#[derive(Default)]
pub(crate) struct GenerateLoops;

impl Configurable for GenerateLoops {
    const NAME: &'static str = "ropt-generate-loops";
    const SUMMARY: &'static str = "Turns each group into a function of affine loops and vector ops, as its schedule says. Equal groups share one.";
}

impl Pass for GenerateLoops {
    fn run(&self, root: Op) -> Result<()> {
        let kernels = outline_kernels(root)?;
        let module = root.ancestors().find(|op| op.name() == "builtin.module").unwrap_or(root);
        let functions: HashMap<String, Op> = module.body().ops().into_iter().map(|op| (func::name(op), op)).collect();
        kernels.iter().for_each(|kernel| function::generate(functions[kernel.name()], kernel));
        Ok(())
    }
}
