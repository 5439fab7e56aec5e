//! The matrix unit of each chip, in the simulator.

use itertools::iproduct;

use crate::support::{first_difference, load, options, run, whole_numbers};

const CHIPS: [&str; 8] = [
    "amdgpu:gfx1030",
    "amdgpu:gfx1100",
    "amdgpu:gfx1200",
    "amdgpu:gfx90a",
    "amdgpu:gfx942",
    "amdgpu:gfx950",
    "nvptx:sm_80",
    "nvptx:sm_90",
];

#[test]
fn products_with_edges_are_right_on_each_chip() {
    for ((factor, sum), (right, along)) in iproduct!([("f16", "f32"), ("s8", "s32")], [("208,72", 0), ("72,208", 1)]) {
        let source = format!(
            "ENTRY main {{\n x = {factor}[70,208] parameter(0)\n y = {factor}[{right}] parameter(1)
             ROOT p = {sum}[70,72] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{along}}}\n}}"
        );
        let reference = load(&source, &options("x86 reference")).unwrap();
        let shapes = reference.signature().inputs.iter().zip(0..);
        let inputs: Vec<_> = shapes.map(|(shape, seed)| whole_numbers(shape, seed)).collect();
        let expected = reference.run(&inputs).unwrap();
        for chip in CHIPS {
            let got = run(&source, &format!("{chip} simulate fast-math"), &inputs);
            assert_eq!(first_difference(&got[0], &expected[0], false), None, "{chip}\n{source}");
        }
    }
}
