//! Strided reads of one array share their loads, which must stay inside it.

use itertools::{Itertools, iproduct};
use ropt::Array;

use crate::support::run;

#[test]
fn any_channels_of_interleaved_pixels_are_read_exactly() {
    let picks: [(usize, &[usize]); 6] =
        [(2, &[0, 1]), (3, &[0, 1, 2]), (3, &[2, 1]), (4, &[0, 3]), (4, &[1, 2, 3, 4, 6]), (2, &[0, 1, 2])];
    for ((stride, channels), pixels, reversed) in iproduct!(picks, [64, 131], [false, true]) {
        let span = stride * (pixels - 1) + 1;
        let size = span + channels.iter().max().unwrap();
        let terms = channels.iter().enumerate().map(|(n, at)| {
            format!(
                "c{n} = u8[{pixels}] slice(y), slice={{[{at}:{}:{stride}]}}
                 d{n} = u8[{pixels}] add(s{n}, s{n})
                 s{} = u8[{pixels}] add(d{n}, c{n})",
                at + span,
                n + 1
            )
        });
        let source = format!(
            "ENTRY main {{
               x = u8[{size}] parameter(0)
               y = u8[{size}] {}
               zero = u8[] constant(0)
               s0 = u8[{pixels}] broadcast(zero), dimensions={{}}
               {}
             }}",
            if reversed { "reverse(x), dimensions={0}" } else { "copy(x)" },
            terms.format("\n")
        );
        let values = (0..size).map(|at| (at * 37 % 251) as u8).collect_vec();
        let read = |at: usize| values[if reversed { size - 1 - at } else { at }];
        let pixel =
            |n: usize| channels.iter().fold(0u8, |sum, at| sum.wrapping_mul(2).wrapping_add(read(n * stride + at)));
        for target in ["x86", "x86:x86-64", "hvx simulate"] {
            let got = run(&source, target, &[Array::from_slice(&[size], &values).unwrap()]);
            assert_eq!(got[0].as_slice::<u8>().unwrap(), (0..pixels).map(pixel).collect_vec(), "{target}\n{source}");
        }
    }
}
