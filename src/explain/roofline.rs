//! What this machine can do at best, and the least time that this leaves a kernel.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use itertools::{Itertools, izip};
use ropt_ir::{Error, Module, Result};
use ropt_passes::{Dataflow, Target};
use ropt_runtime::{Array, Signature};

use super::scheduled::Scheduled;
use crate::{Compiler, Options};

const BUDGET: Duration = Duration::from_millis(40);
const LEVELS: [&str; 4] = ["L1", "L2", "L3", "memory"];
/// A matmul whose operands stay in L1: its rows for each thread, its columns and depth, and how often it is repeated.
const MATMUL: [i64; 4] = [168, 96, 48, 64];
const ADD: &str = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }";

/// The peak rates of this machine's processor, on all the threads that a kernel may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Roofline {
    /// Of `f32` multiply-adds in registers, each of which counts twice.
    pub flops_per_second: f64,
    /// Of reading from L1, L2, L3 and memory.
    pub bytes_per_second: [f64; 4],
    /// What L1, L2 and L3 hold, for all threads together.
    capacities: [f64; 3],
}

/// The work of a kernel, and the least time that a [`Roofline`] allows for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Floor {
    /// Float operations, after rewriting. A math function counts as one.
    pub flops: f64,
    /// Those of the arguments and results, each once.
    pub bytes: f64,
    /// The longer of the times for the two.
    pub seconds: f64,
    /// `arithmetic`, or the nearest level that holds the bytes, such as `L2` or `memory`.
    pub bound: &'static str,
}

impl Roofline {
    /// Compiles and times a kernel for each rate. `options` name the processor and the threads.
    pub fn measure(compiler: &Compiler, options: &Options) -> Result<Self> {
        let options = Options { target: options.target.clone(), threads: options.threads, ..Options::default() };
        compiler.context().quietly(|| {
            let mut module = Scheduled::of(compiler, compiler.parse("roof.hlo", sum(1))?, &options)?.module;
            let Target { cache_bytes: [l1, l2, l3], threads, .. } = module.edit(Target::of)?;
            let alone = Options { threads: Some(NonZeroU32::MIN), ..options.clone() };
            // Waking threads would take longer than reading a core's own caches, so one core stands for each.
            let call = fastest(compiler, &sum(1), &alone)?;
            let private = |bytes: i64| {
                let seconds = fastest(compiler, &sum(bytes / 4), &alone)?;
                Ok::<_, Error>((bytes * threads) as f64 / (seconds - call).max(seconds / 4.0))
            };
            let shared = |bytes: i64| Ok::<_, Error>(bytes as f64 / fastest(compiler, &sum(bytes / 4), &options)?);
            let flops = (2 * MATMUL.iter().product::<i64>() * threads) as f64;
            Ok(Self {
                flops_per_second: flops / fastest(compiler, &multiply_adds(threads), &options)?,
                bytes_per_second: [private(l1 * 3 / 4)?, private(l2 / 2)?, shared(l3 / 4)?, shared(l3 * 6)?],
                capacities: [l1 * threads, l2 * threads, l3].map(|bytes| bytes as f64),
            })
        })
    }

    /// The floor of the kernel that `module` is compiled to. The body of a loop such as `while` counts once.
    pub fn floor(
        &self,
        compiler: &Compiler,
        module: Module,
        options: &Options,
        signature: &Signature,
    ) -> Result<Floor> {
        let Dataflow { kernels, nest_work: [nest_flops, nest_bytes], .. } =
            compiler.context().quietly(|| Dataflow::of(&Scheduled::of(compiler, module, options)?.module))?;
        let flops = kernels.iter().fold(nest_flops, |sum, kernel| sum + kernel.flops);
        let arrays = signature.inputs.iter().chain(&signature.outputs).filter_map(|shape| shape.bytes());
        // A slice or a gather leaves part of an argument untouched.
        let bytes = kernels.iter().fold(nest_bytes, |sum, kernel| sum + kernel.bytes).min(arrays.sum::<usize>() as f64);
        Ok(self.floor_of(flops, bytes))
    }

    pub(super) fn floor_of(&self, flops: f64, bytes: f64) -> Floor {
        let level = self.capacities.iter().take_while(|&&capacity| capacity < bytes).count();
        let (arithmetic, traffic) = (flops / self.flops_per_second, bytes / self.bytes_per_second[level]);
        let bound = if arithmetic > traffic { "arithmetic" } else { LEVELS[level] };
        Floor { flops, bytes, seconds: arithmetic.max(traffic), bound }
    }
}

impl fmt::Display for Roofline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels = izip!(LEVELS, self.bytes_per_second).map(|(name, rate)| format!("{name} {:.0}", rate / 1e9));
        write!(f, "{:.0} GFLOP/s; {} GB/s", self.flops_per_second / 1e9, levels.format(", "))
    }
}

fn sum(length: i64) -> String {
    format!(
        "{ADD}
         ENTRY main {{
           x = f32[{length}] parameter(0)
           zero = f32[] constant(0)
           sum = f32[] reduce(x, zero), dimensions={{0}}, to_apply=add
         }}"
    )
}

/// The repeats are a loop of the reduction, so the accumulators stay in registers throughout.
fn multiply_adds(threads: i64) -> String {
    let [rows, columns, depth, repeats] = MATMUL;
    let rows = rows * threads;
    format!(
        "ENTRY main {{
           a = f32[{rows},{depth}] parameter(0)
           b = f32[{depth},{columns}] parameter(1)
           left = f32[{rows},{repeats},{depth}] broadcast(a), dimensions={{0,2}}
           right = f32[{repeats},{depth},{columns}] broadcast(b), dimensions={{1,2}}
           c = f32[{rows},{columns}] dot(left, right), lhs_contracting_dims={{1,2}}, rhs_contracting_dims={{0,1}}
         }}"
    )
}

fn fastest(compiler: &Compiler, hlo: &str, options: &Options) -> Result<f64> {
    let kernel = compiler.compile(compiler.parse("roof.hlo", hlo)?, options)?.load()?;
    let inputs: Vec<Array> = kernel.signature().inputs.iter().map(Array::zeros).try_collect().map_err(Error::new)?;
    Ok(kernel.time(&inputs, BUDGET).map_err(Error::new)?.fastest.as_secs_f64())
}
