//! Loops that are hot enough to be scheduled into packets give the reference's results.

use itertools::iproduct;

use super::kernels::check;
use crate::support::assembly;

const COMBINERS: &str = "add { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = s32[] add(a, b) }
                         max { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = s32[] maximum(a, b) }";

fn program(body: &str) -> String {
    format!("{COMBINERS}\nENTRY main {{\n zero = s32[] constant(0)\n{body}\n}}")
}

/// Checks the program, and returns its assembly.
fn check_scheduled(body: &str) -> String {
    let code = check(&program(body), "hvx");
    assert!(code.contains("InlineAsm Start"), "no loop is scheduled in {body}");
    code
}

fn window(combiner: &str, [rows, columns]: [usize; 2], pitch: usize) -> String {
    format!(
        "x = u8[{},{pitch}] parameter(0)\n wide = s32[{0},{pitch}] convert(x)
         part = s32[{0},{}] slice(wide), slice={{[0:{0}], [0:{1}]}}
         w = s32[{rows},{columns}] reduce-window(part, zero), window={{size=3x3}}, to_apply={combiner}
         ROOT y = s16[{rows},{columns}] convert(w)",
        rows + 2,
        columns + 2
    )
}

#[test]
fn stencils_with_whole_unrolled_and_left_over_iterations() {
    let shapes = [([61, 640], 768), ([60, 640], 642), ([13, 128 * 67], 128 * 68)];
    for (combiner, (shape, pitch)) in iproduct!(["add", "max"], shapes) {
        check_scheduled(&window(combiner, shape, pitch));
    }
}

#[test]
fn a_scheduled_loop_assembles_for_each_processor() {
    for target in ["hvx:v66-64b", "hvx:v73"] {
        assert!(assembly(&program(&window("add", [61, 640], 768)), target).contains("InlineAsm Start"), "{target}");
    }
}

#[test]
fn sums_stay_in_their_registers() {
    check_scheduled(
        "x = u8[36,260] parameter(0)\n w = s8[260,128] parameter(1)
         ROOT y = s32[36,128] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    );
}

#[test]
fn a_depthwise_layer_sums_several_products_at_once() {
    for ([image, filter], taps) in [(["u8", "s8"], 3), (["s8", "s8"], 3), (["s8", "u8"], 2), (["u8", "u8"], 5)] {
        let code = check_scheduled(&format!(
            "x = {image}[1,{0},{0},128] parameter(0)\n k = {filter}[{taps},{taps},1,128] parameter(1)
             xs = s32[1,{0},{0},128] convert(x)\n ks = s32[{taps},{taps},1,128] convert(k)
             ROOT y = s32[1,14,14,128] convolution(xs, ks), window={{size={taps}x{taps}}}, dim_labels=b01f_01io->b01f, \
             feature_group_count=128",
            13 + taps
        ));
        assert!(code.contains("vrmpy("), "{image} by {filter}");
    }
}

#[test]
fn a_load_waits_for_the_store_that_it_reads() {
    // The length also leaves the copies of the buffer some bytes after their last register.
    let source = "func.func @main(%x: memref<76803xi16>) {
          affine.for %i = 64 to 76800 step 64 {
            %before = affine.vector_load %x[%i - 64] : memref<76803xi16>, vector<64xi16>
            %own = affine.vector_load %x[%i] : memref<76803xi16>, vector<64xi16>
            %sum = arith.addi %before, %own : vector<64xi16>
            affine.vector_store %sum, %x[%i] : memref<76803xi16>, vector<64xi16>
          }
          return
        }";
    assert!(check(source, "hvx").contains("InlineAsm Start"));
}
