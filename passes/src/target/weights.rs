//! The weights of the cost model: what a machine charges for each feature of a schedule.
//!
//! The model counts features, such as the loads in a loop body or the bytes that come from L3, and knows nothing of their
//! cost. The weights turn them into cycles. Halide's `adams2019` autoscheduler makes the same split.

use ropt_ir::Attr;

/// No weight is larger, so that no sum of costs overflows.
const MAX_WEIGHT: f64 = 1e12;

macro_rules! weights {
    ($($(#[doc = $doc:literal])* $name:ident: $default:expr,)*) => {
        /// What a machine charges for each feature of a schedule. Each weight has a name, and a value that is not negative.
        ///
        /// The defaults are those of x86 processors. `docs/tuning.md` says which were fitted to timings.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Weights {
            $($(#[doc = $doc])* pub(crate) $name: f64,)*
        }

        impl Default for Weights {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Weights {
            /// The name and the value of each weight.
            pub fn entries(&self) -> Vec<(&'static str, f64)> {
                vec![$((stringify!($name), self.$name)),*]
            }

            fn named(&mut self, name: &str) -> Option<&mut f64> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }
    };
}

// A name ends in its unit. A share lies between 0 and 1, and a factor multiplies another cost.
weights! {
    /// For each vector op of a loop body whose ops take longer than its loads and stores.
    op_cycles: 0.5,
    /// For each load from L1, likewise.
    load_cycles: 0.5,
    /// For each store to L1, likewise.
    store_cycles: 1.0,
    /// For each instruction in any case, since the other units never hide wholly behind the busiest one.
    instruction_cycles: 0.08,
    /// From one update of a float accumulator to the next. It has a cycle of slack, since a register tile with only just
    /// enough accumulators stalls at every late load.
    float_latency_cycles: 5.0,
    /// From one update of an integer accumulator to the next.
    integer_latency_cycles: 1.0,
    /// For each iteration of an innermost loop.
    iteration_cycles: 0.5,
    /// For entering and leaving an innermost loop.
    loop_cycles: 6.0,
    /// For entering and leaving a loop nest.
    nest_cycles: 30.0,
    /// For starting each row of register tiles.
    row_cycles: 4.0,
    /// For setting an accumulator to its initial value.
    accumulator_cycles: 0.5,
    /// For each halving of a vector whose lanes are combined into one result.
    lane_reduction_cycles: 2.0,
    /// What the last, shorter step of a loop costs at least, as a share of a whole step.
    short_step_share: 0.75,
    /// The part of the work of joining a short vector from one load for each power of two in it. A masked load needs none.
    joined_load_share: 1.0,

    /// For data that a loop body streams from L2.
    stream_cycles_per_byte: 1.0 / 32.0,
    /// The part of that wait which arithmetic never hides.
    stream_exposed_share: 0.1,
    /// For a few streams from beyond L3, which keep more cache lines on their way than one stream does.
    few_streams_factor: 0.9,
    /// For several streams that each have pages of their own.
    many_streams_factor: 1.25,
    /// For streams that share pages, which the hardware prefetcher cannot tell apart.
    shared_page_streams_factor: 2.0,
    /// For a stream that skips to the next row in each iteration.
    skipping_stream_factor: 1.2,
    /// For a stream that several register tiles read, with lanes along the reduction.
    reused_stream_factor: 0.5,
    /// For the operand of a matmul that each row of register tiles reads again. A tile with few rows waits for it.
    panel_stream_factor: 0.9,
    /// The part of the wait for that operand which arithmetic never hides.
    panel_exposed_share: 0.033,
    /// For a load from rows that evict each other from L1.
    conflict_cycles: 4.0,

    /// For data that comes from L2.
    l2_cycles_per_byte: 1.0 / 40.0,
    /// For data that comes from L3.
    l3_cycles_per_byte: 1.0 / 14.0,
    /// For data that comes from memory.
    memory_cycles_per_byte: 0.18,
    /// The part of a cache that data can fill before it starts to be evicted.
    usable_cache_share: 0.7,
    /// A jump to another row costs as much as this many more bytes, until the hardware prefetcher catches up.
    jump_bytes: 330.0,
    /// For writing in place of reading, since a cache line is read before it is written.
    write_factor: 1.65,
    /// For a cache tile's own buffers once they outgrow L2. They are written back, and evict all else on their way.
    evicted_scratch_factor: 2.0,
    /// The part of the cost of jumps through memory that remains when the code prefetches.
    prefetched_jump_share: 0.25,
    /// The part of a wait that arithmetic hides, when the data is in L2 or already on its way.
    hidden_load_share: 0.9,
    /// The part of a matmul's time in which the rows of its unpacked operand can arrive.
    background_share: 0.2,
    /// The part of a wait for memory that is saved when another loop nest prefetches the data.
    prefetched_share: 0.5,
    /// For packing an operand whose lanes are neighbours in memory.
    pack_cycles_per_byte: 0.06,
    /// For packing any other operand.
    transposing_pack_cycles_per_byte: 0.15,
    /// For choosing a vector loop that forces an operand to be packed.
    forced_pack_cycles_per_element: 0.5,

    /// For waking the other threads and waiting for them.
    fork_cycles: 7300.0,
    /// How much the time on eight times as many threads counts, if the number of threads is left to run time.
    larger_machine_share: 0.07,

    /// The slowdown that is worth accepting to generate one op less. It stands for compile time and instruction cache.
    code_size_share_per_op: 2e-4,
    /// The cycles that are worth accepting, on top of that, to generate one op less. They keep cheap loops small.
    code_size_cycles_per_op: 5.0,
}

// No weight is NaN, since `set` refuses it.
impl Eq for Weights {}

impl Weights {
    /// Changes one weight. Fails with the reason if there is none of that name, or if the value is out of range.
    pub fn set(&mut self, name: &str, value: f64) -> Result<(), String> {
        let most = if name.ends_with("_share") { 1.0 } else { MAX_WEIGHT };
        let weight = self.named(name).ok_or_else(|| format!("there is no weight '{name}'"))?;
        if !(0.0..=most).contains(&value) {
            return Err(format!("the weight '{name}' must be a number from 0 to {most}"));
        }
        *weight = value;
        Ok(())
    }

    /// The defaults, with the changes that a dictionary lists.
    pub(super) fn from_attr(attr: &Attr) -> Result<Self, String> {
        let Attr::Dict(entries) = attr else { return Err("'weights' must be a dictionary".into()) };
        let mut weights = Self::default();
        for (name, value) in entries {
            weights.set(name, if let Attr::Number(number) = value { number.to_f64() } else { f64::NAN })?;
        }
        Ok(weights)
    }

    /// The weights that differ from the defaults, if any do.
    pub(super) fn to_attr(&self) -> Option<Attr> {
        let defaults = Self::default();
        let changed = self.entries().into_iter().zip(defaults.entries()).filter(|(own, default)| own != default);
        (*self != defaults).then(|| Attr::dict(changed.map(|((name, value), _)| (name, value.into()))))
    }

    /// What the scheduler minimises: the cycles, and the price of generating so many ops.
    pub(crate) fn score(&self, cycles: f64, code_size: f64) -> f64 {
        cycles + code_size * (self.code_size_share_per_op * cycles + self.code_size_cycles_per_op)
    }
}
