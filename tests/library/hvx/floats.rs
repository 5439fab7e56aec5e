//! Vectors of floats on v68. QEMU has no such instructions, so they run as their reference expansions.

use itertools::Itertools;

use super::kernels::check;
use super::scalar_core::{self, FLOAT_OPS, float_edges};
use crate::support::{assembly, load, options};

const SIMULATED: &str = "hvx:v68 simulate";

#[test]
fn arithmetic_on_bits_is_correctly_rounded() {
    // A root or a remainder would keep the whole loop on the scalar core.
    let ops = FLOAT_OPS.into_iter().filter(|op| !op.starts_with("sqrt") && !op.starts_with("remainder")).collect_vec();
    ops.chunks(4).for_each(|ops| scalar_core::check(SIMULATED, "f32", &float_edges(8, 23), ops));
}

#[test]
fn conversions_go_both_ways() {
    for ty in ["s8", "u8", "s16", "u16", "s32", "u32"] {
        let to_float = format!("ENTRY main {{\n x = {ty}[3,333] parameter(0)\n ROOT y = f32[3,333] convert(x)\n}}");
        let back = format!(
            "ENTRY main {{\n x = s32[3,333] parameter(0)\n f = f32[3,333] bitcast-convert(x)
             ROOT y = {ty}[3,333] convert(f)\n}}"
        );
        for source in [to_float, back] {
            check(&source, SIMULATED);
            assert!(!assembly(&source, "hvx:v68").contains("convert_"), "{source}");
        }
    }
}

#[test]
fn each_processor_with_floats_has_them_in_vectors_and_cannot_run_here() {
    let source = "ENTRY main {
      x = f32[20,100] parameter(0)
      w = f32[100,70] parameter(1)
      p = f32[20,70] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT y = f32[20,70] tanh(p)
    }";
    for target in ["hvx:v68", "hvx:v69", "hvx:v73"] {
        let code = assembly(source, target);
        assert!([".sf = vadd(", ".sf = vsub(", ".sf = vmpy("].iter().all(|it| code.contains(it)), "{code}");
        assert!(!code.contains("sfmpy") && !code.contains("qf32"), "{code}");
        assert!(load(source, &options(target)).err().unwrap().to_string().contains("use --simulate"));
    }
}
