//! Any permutation of the bytes of several registers. LLVM gets some such shuffles wrong, and does many byte by byte.
//!
//! `vdelta` and `vrdelta` are butterfly networks. They have one stage for each bit of a position, in which a byte may
//! come from the position with that bit flipped. For example, moving byte 5 to position 0 flips bits 0 and 2. Routing
//! is greedy: all bytes whose paths do not conflict take one trip together, and `vmux` merges the trips.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith;
use ropt_dialects::hvx::Kind;
use ropt_ir::{Dense, Number, Scalar, Value};

use super::registers::Registers;

/// A position in the result, and the position among the source registers' bytes that it comes from.
type Move = (i64, i64);

/// One trip through a network.
#[derive(Default)]
struct Trip {
    instruction: &'static str,
    /// For a position and a stage's bit, that bit if the stage flips it.
    switches: HashMap<(i64, i64), i64>,
    /// Which register each position of the network's input comes from.
    inputs: IndexMap<i64, i64>,
    done: Vec<i64>,
    left: Vec<Move>,
}

impl Trip {
    fn new(instruction: &'static str, moves: &[Move], bytes: i64) -> Self {
        let mut trip = Self { instruction, ..Self::default() };
        let bits = (0..bytes.ilog2()).map(|bit| 1i64 << bit);
        let last_first = bits.sorted_by_key(|&bit| if instruction == "vdelta" { bit } else { -bit }).collect_vec();
        for &(target, source) in moves {
            let path = last_first.iter().scan(target, |at, &bit| {
                let switch = ((*at, bit), (*at ^ source) & bit);
                *at ^= switch.1;
                Some(switch)
            });
            let (path, (input, register)) = (path.collect_vec(), (source % bytes, source / bytes));
            let is_free = path.iter().all(|(switch, flip)| trip.switches.get(switch).is_none_or(|set| set == flip));
            if is_free && *trip.inputs.entry(input).or_insert(register) == register {
                trip.switches.extend(path);
                trip.done.push(target);
            } else {
                trip.left.push((target, source));
            }
        }
        trip
    }
}

impl<'m> Registers<'m> {
    /// A register that starts with the bytes of `row` at `sources`. Its other bytes have no particular value.
    pub fn pick(&self, row: &[Value<'m>], sources: &[i64]) -> Value<'m> {
        let (mut moves, mut result) = ((0..).zip(sources.iter().copied()).collect_vec(), None);
        while !moves.is_empty() {
            let trips = ["vdelta", "vrdelta"].map(|instruction| Trip::new(instruction, &moves, self.mode.bytes()));
            let trip = trips.into_iter().min_by_key(|trip| trip.left.len()).expect("there are two");
            let input = trip.inputs.values().unique().fold(None, |input, &register| {
                Some(self.merged(input, row[register as usize], |at| trip.inputs.get(&at) == Some(&register)))
            });
            let control = self.of_bytes(|at| (0..8).filter_map(|bit| trip.switches.get(&(at, 1 << bit))).sum());
            let moved = self.one(trip.instruction, &[input.expect("the first move always fits"), control]);
            result = Some(self.merged(result, moved, |at| trip.done.contains(&at)));
            moves = trip.left;
        }
        result.unwrap_or(row[0])
    }

    fn merged(&self, old: Option<Value<'m>>, new: Value<'m>, is_new: impl Fn(i64) -> bool) -> Value<'m> {
        old.map_or(new, |old| {
            let choice = self.one("vgtb", &[self.of_bytes(|at| is_new(at).into()), self.of_bytes(|_| 0)]);
            self.one("vmux", &[choice, new, old])
        })
    }

    fn of_bytes(&self, byte: impl Fn(i64) -> i64) -> Value<'m> {
        let word = |start: i64| Number::int(Scalar::I32, (0..4).map(|at| byte(start + at) << (8 * at)).sum());
        let words = Dense::new(Scalar::I32, (0..self.mode.bytes()).step_by(4).map(word));
        arith::dense(self.b, &Kind::Vector.ty(self.mode), words)
    }
}
