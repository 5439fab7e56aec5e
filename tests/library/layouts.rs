//! Random channels-first networks with bound weights give the reference's results, whichever layouts they get.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ropt::{Array, Compiler};

use crate::support::{TIME_LIMIT, first_difference, load, options, transform, whole_numbers};

/// HLO under construction. Each layer is clamped, so that all sums are of small whole numbers, and exact in any order.
struct Network {
    rng: ChaCha8Rng,
    lines: Vec<String>,
    parameters: usize,
    images: Vec<(String, [usize; 4])>,
}

fn shape(dims: &[usize]) -> String {
    format!("f32[{}]", dims.iter().join(","))
}

impl Network {
    fn add(&mut self, dims: &[usize], op: String) -> String {
        let name = format!("v{}", self.lines.len());
        self.lines.push(format!("{name} = {} {op}", shape(dims)));
        name
    }

    fn parameter(&mut self, dims: &[usize]) -> String {
        self.parameters += 1;
        self.add(dims, format!("parameter({})", self.parameters - 1))
    }

    fn layer(&mut self) {
        let (x, [n, c, h, w]) = self.images.last().unwrap().clone();
        let dims = [n, c, h, w];
        let (dims, op) = match self.rng.random_range(0..12) {
            0..6 => {
                let (taps, stride): (usize, usize) =
                    ([1, 3, 3][self.rng.random_range(0..3)], self.rng.random_range(1..3));
                let groups = [1, 1, 1, 1, 2, c][self.rng.random_range(0..6)];
                let groups = if c % groups == 0 { groups } else { 1 };
                let filters = if groups == c { c } else { [42, 64, 96][self.rng.random_range(0..3)] };
                let (kernel, pad) = (self.parameter(&[filters, c / groups, taps, taps]), taps / 2);
                let window = format!("size={taps}x{taps} stride=1x{stride} pad={pad}_{pad}x{pad}_{pad}");
                let rest = format!("dim_labels=bf01_oi01->bf01, feature_group_count={groups}");
                (
                    [n, filters, h, w.div_ceil(stride)],
                    format!("convolution({x}, {kernel}), window={{{window}}}, {rest}"),
                )
            }
            6 => (dims, format!("subtract({x}, {})", self.images.iter().find(|it| it.1 == dims).unwrap().0)),
            7 => {
                let bias = self.parameter(&[c]);
                (dims, format!("add({x}, {})", self.add(&dims, format!("broadcast({bias}), dimensions={{1}}"))))
            }
            8 => (dims, format!("reduce-window({x}, low), window={{size=1x1x2x2 pad=0_0x0_0x0_1x1_0}}, to_apply=max")),
            9 => ([n, c + 3, h + 1, w], format!("pad({x}, high), padding=0_0x1_2x1_0x0_0")),
            10 => ([n, c - 3, h, w], format!("slice({x}), slice={{[0:{n}], [2:{}], [0:{h}], [0:{w}]}}", c - 1)),
            _ if self.rng.random() => ([n, c, w, h], format!("reshape({x})")),
            _ => ([n, c, w, h], format!("transpose({x}), dimensions={{0,1,3,2}}")),
        };
        let raw = self.add(&dims, op);
        let clamped = self.add(&dims, format!("clamp(low, {raw}, high)"));
        self.images.push((clamped, dims));
    }
}

fn network(seed: u64) -> String {
    let mut net =
        Network { rng: ChaCha8Rng::seed_from_u64(seed), lines: Vec::new(), parameters: 0, images: Vec::new() };
    let dims = [net.rng.random_range(1..3), 48, net.rng.random_range(1..8), net.rng.random_range(2..15)];
    let input = net.parameter(&dims);
    net.images.push((input, dims));
    (0..7).for_each(|_| net.layer());
    let (last, [n, c, ..]) = net.images[7].clone();
    let (other, dims) = net.images[net.rng.random_range(1..8)].clone();
    let pooled = net.add(&[n, c], format!("reduce({last}, low), dimensions={{2,3}}, to_apply=max"));
    net.parameter(&[1]);
    format!(
        "HloModule network
         max {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }}
         ENTRY main {{
           low = f32[] constant(-40)
           high = f32[] constant(41)
           {}
           ROOT both = ({}, {}) tuple({pooled}, {other})
         }}",
        net.lines.join("\n"),
        shape(&[n, c]),
        shape(&dims)
    )
}

fn assert_matches_reference(source: &str, flags: &str) {
    let mut tuned = options(flags);
    tuned.weights = vec!["1..".into()];
    let (kernel, reference) = (load(source, &tuned).unwrap(), load(source, &options("x86 reference")).unwrap());
    let inputs: Vec<Array> =
        kernel.signature().inputs.iter().zip(0..).map(|(it, seed)| whole_numbers(it, seed)).collect();
    let got = kernel.bind(&inputs[1..]).unwrap().run_guarded(&inputs[..1], TIME_LIMIT).unwrap();
    for (got, expected) in got.iter().zip_eq(reference.run(&inputs).unwrap()) {
        assert_eq!(first_difference(got, &expected, false), None, "{flags}\n{source}");
    }
}

#[test]
fn networks_keep_their_results() {
    let (compiler, mut changed) = (Compiler::new().unwrap(), 0);
    let before = "ropt-x86-target{cpu=haswell},ropt-select-entry{weights=1..},ropt-prepare,ropt-simplify";
    for seed in 0..30 {
        let source = network(seed);
        let [old, new] =
            ["", ",ropt-choose-layouts"].map(|more| transform(&compiler, &source, &(before.to_owned() + more)));
        changed += usize::from(old.unwrap() != new.unwrap());
        assert_matches_reference(&source, ["x86", "x86:x86-64 threads=3"][seed as usize % 2]);
    }
    assert!(changed >= 12, "only {changed} networks got another layout");
}

/// The weights are larger than L2, and the last panel is not full.
#[test]
fn prefetching_the_next_weights_changes_no_result() {
    let source = "ENTRY main {
        x = f32[37,1100] parameter(0)
        w = f32[701,1100] parameter(1)
        ROOT y = f32[37,701] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
    }";
    let passes = "ropt-x86-target{cpu=haswell threads=2},ropt-select-entry{weights=1},ropt-prepare,ropt-optimize";
    let loops = transform(&Compiler::new().unwrap(), source, &format!("{passes},ropt-generate-loops")).unwrap();
    assert!(loops.contains("memref.prefetch"));
    ["x86", "x86:x86-64 threads=3"].into_iter().for_each(|flags| assert_matches_reference(source, flags));
}
