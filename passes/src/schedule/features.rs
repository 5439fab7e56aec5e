//! What one cache tile does, as counts, and the cycles that a target's weights make of them.

use crate::{Target, Weights};

/// The place in the memory hierarchy that data comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    L1,
    L2,
    L3,
    Memory,
}

impl Level {
    /// Where data is found if it is used again after `bytes` of other data. That is its reuse distance.
    pub fn after(bytes: f64, target: &Target) -> Self {
        let fits = |cache: usize| bytes <= target.weights.usable_cache_share * target.cache_bytes[cache] as f64;
        (0..3).find(|&cache| fits(cache)).map_or(Self::Memory, |cache| [Self::L1, Self::L2, Self::L3][cache])
    }

    /// The loads from L1 are already in the price of the register tile.
    pub fn cycles_per_byte(self, weights: &Weights) -> f64 {
        match self {
            Self::L1 => 0.0,
            Self::L2 => weights.l2_cycles_per_byte,
            Self::L3 => weights.l3_cycles_per_byte,
            Self::Memory => weights.memory_cycles_per_byte,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Movement {
    Read,
    /// A read that arrives during this many cycles of a matmul's arithmetic.
    BackgroundRead(f64),
    /// A further pass over an operand, by the next register tile.
    RepeatedRead,
    Write,
    /// A copy into a packed buffer, of lanes that are neighbours or that are not.
    Pack,
    TransposingPack,
}

/// Data that moves between the core and one level.
pub(super) struct Transfer {
    pub movement: Movement,
    pub level: Level,
    pub bytes: f64,
    /// How often the addresses jump to another row.
    pub jumps: f64,
    /// Whether the code prefetches the data, and so hides most of each jump.
    pub is_prefetched: bool,
    /// Whether the data is in one of the tile's own buffers.
    pub is_scratch: bool,
    /// How many tiles in a row need the same data. Only the first on each thread pays.
    pub tiles_served: f64,
}

impl Transfer {
    pub fn new(movement: Movement, level: Level, bytes: f64) -> Self {
        Self { movement, level, bytes, jumps: 0.0, is_prefetched: false, is_scratch: false, tiles_served: 1.0 }
    }

    pub fn of_scratch(movement: Movement, level: Level, bytes: f64) -> Self {
        Self { is_scratch: true, ..Self::new(movement, level, bytes) }
    }

    fn cycles(&self, weights: &Weights, tiles_on_a_thread: f64) -> f64 {
        let jumps = match (self.is_prefetched, self.level) {
            (false, _) => self.jumps,
            (true, Level::Memory) => self.jumps * weights.prefetched_jump_share,
            (true, _) => 0.0,
        };
        let bytes = (self.bytes + jumps * weights.jump_bytes) / self.tiles_served.min(tiles_on_a_thread);
        let eviction = if self.is_scratch && self.level > Level::L2 { weights.evicted_scratch_factor } else { 1.0 };
        let wait = bytes * self.level.cycles_per_byte(weights) * eviction;
        match self.movement {
            Movement::Read => wait,
            Movement::BackgroundRead(arithmetic) => {
                wait - weights.hidden_load_share * wait.min(weights.background_share * arithmetic)
            }
            // Arithmetic hides loads from L2, but not from further away.
            Movement::RepeatedRead => (wait - weights.hidden_load_share * bytes * weights.l2_cycles_per_byte).max(0.0),
            Movement::Write => wait * weights.write_factor,
            Movement::Pack => bytes * weights.pack_cycles_per_byte,
            Movement::TransposingPack => bytes * weights.transposing_pack_cycles_per_byte,
        }
    }
}

/// The computation of one loop nest in one cache tile.
#[derive(Default)]
pub(super) struct NestFeatures {
    /// From the price of the register tile.
    pub register_tile_cycles: f64,
    /// The rows of register tiles.
    pub rows: f64,
    pub epilogue_ops: f64,
}

impl NestFeatures {
    pub fn cycles(&self, weights: &Weights) -> f64 {
        weights.nest_cycles
            + self.register_tile_cycles
            + self.rows * weights.row_cycles
            + self.epilogue_ops * weights.op_cycles
    }
}

/// One cache tile.
#[derive(Default)]
pub(super) struct TileFeatures {
    /// The [cycles](NestFeatures::cycles) of each loop nest.
    pub arithmetic: Vec<f64>,
    pub transfers: Vec<Transfer>,
    /// The loads and stores of accumulators between the blocks of a reduction.
    pub accumulator_moves: f64,
    /// The cycles of waiting for memory that one loop nest prefetches for the others.
    pub prefetched_wait: f64,
}

impl TileFeatures {
    /// The cycles until the busiest of `threads` has done its share of `tiles`.
    pub fn cycles(&self, weights: &Weights, tiles: f64, threads: i64) -> f64 {
        let own_tiles = (tiles / threads as f64).ceil();
        let transfers: f64 = self.transfers.iter().map(|transfer| transfer.cycles(weights, own_tiles)).sum();
        let computation = self.arithmetic.iter().sum::<f64>() + self.accumulator_moves * weights.store_cycles;
        own_tiles * (computation + transfers - self.prefetched_wait * weights.prefetched_share)
    }
}
