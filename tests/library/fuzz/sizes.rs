//! Open sizes in random programs. The HLO has each as a formula in quotes, such as `f32["2 * a + 1",3]`. With numbers in
//! their place, the same text is the program for the reference.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use ropt::ir::{Size, SizeSymbol};

use super::choices::Choices;

/// The values that a symbol takes: the least, and those around vectors, warps and tiles.
const VALUES: [i64; 30] =
    [0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 127, 128, 129, 200, 256, 257, 301];
/// What a symbol counts as while the generator keeps a program small.
const NOMINAL: i64 = 12;

/// A size as it is written.
pub fn text(size: i64) -> String {
    Size(size).constant().map_or_else(|| format!("\"{:#}\"", Size(size)), |number| number.to_string())
}

pub fn joined(sizes: &[i64]) -> String {
    sizes.iter().map(|&size| text(size)).join(",")
}

pub fn nominal(size: impl Into<Size>) -> i64 {
    size.into().evaluate(&|_| NOMINAL).unwrap().max(1)
}

/// No run has a greater value.
pub fn greatest(size: Size) -> i64 {
    size.substitute(&|symbol| symbol.clone().within(0, VALUES[VALUES.len() - 1]).into()).unwrap().bounds().max.max(1)
}

pub fn symbol(choices: &mut Choices, name: &str) -> SizeSymbol {
    let max = choices.pick(&[SizeSymbol::DEFAULT_MAX, SizeSymbol::DEFAULT_MAX, 4096, 257, 40]);
    let mut symbol = SizeSymbol::new(name).within(choices.pick(&[0, 1, 0, 1, 5, 9]), max);
    symbol.typical = choices.pick(&[None, None, Some(64), Some(20), Some(1), Some(3000), Some(100_000)]);
    symbol.typical = symbol.typical.map(|typical| typical.clamp(symbol.min, max));
    symbol
}

/// A value for each symbol.
#[derive(Debug, PartialEq)]
pub struct Values(Vec<(String, i64)>);

impl Values {
    /// Random values. The largest are lowered until none of the `counts` exceeds `limit`, or none can be.
    pub fn draw(symbols: &[SizeSymbol], counts: &[Size], limit: i64, rng: &mut ChaCha8Rng) -> Self {
        let any = |symbol: &SizeSymbol| (symbol.name.clone(), *VALUES.choose(rng).unwrap());
        let mut values = Self(symbols.iter().map(any).collect());
        for (symbol, (_, value)) in symbols.iter().zip(&mut values.0) {
            *value = (*value).clamp(symbol.min, symbol.max);
        }
        while let Some(count) = counts.iter().find(|&&count| values.of(count) > limit) {
            let can_shrink = |&at: &usize| count.symbols().contains(&&symbols[at]) && values.0[at].1 > symbols[at].min;
            let Some(&at) = (0..symbols.len()).filter(can_shrink).collect_vec().choose(rng) else { break };
            values.0[at].1 = (values.0[at].1 * 2 / 3).max(symbols[at].min);
        }
        values
    }

    pub fn of(&self, size: Size) -> i64 {
        size.evaluate(&|symbol| self.0.iter().find(|(name, _)| *name == symbol.name).unwrap().1).unwrap()
    }
}
