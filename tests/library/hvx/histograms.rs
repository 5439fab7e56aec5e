//! Scatters that count into a few bins use `vhist`, and give the reference's results.

use super::kernels::check;
use crate::support::assembly;

/// `starts` computes the `s32` `at` from `wide`, which is the input as `s32`.
fn histogram(input: &str, length: usize, starts: &str, (ty, bins): (&str, usize)) -> String {
    format!(
        "add {{ a = {ty}[] parameter(0) b = {ty}[] parameter(1) ROOT c = {ty}[] add(a, b) }}
         ENTRY main {{
           x = {input}[{length},1] parameter(0)\n before = {ty}[{bins}] parameter(1)\n wide = s32[{length},1] convert(x)
           at = s32[{length},1] {starts}\n three = {ty}[] constant(3)\n weights = {ty}[{length}] broadcast(three), dimensions={{}}
           ROOT y = {ty}[{bins}] scatter(before, at, weights), update_window_dims={{}}, inserted_window_dims={{0}}, \
           scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add
         }}"
    )
}

#[test]
fn starts_inside_and_outside_the_bins() {
    for (input, starts, target) in [
        ("u8", "copy(wide)", ("s32", 256)),
        ("s8", "copy(wide)", ("s16", 100)),
        ("u8", "add(wide, wide)", ("u32", 256)),
    ] {
        let source = histogram(input, 5003, starts, target);
        assert!(check(&source, "hvx").contains("vhist"), "{source}");
        check(&source, "hvx:v66-64b simulate");
        assert!(assembly(&source, "hvx:v66-64b").contains("vhist"));
    }
}

#[test]
fn one_bin_gets_more_than_a_counter_holds() {
    // Nearly all of these are outside the bins, and so are first counted as zeros.
    assert!(check(&histogram("s16", 1_100_000, "abs(wide)", ("s32", 2)), "hvx").contains("vhist"));
    let zeros = histogram("u8", 1_100_000, "shift-right-logical(wide, wide)", ("s32", 256));
    assert!(check(&zeros, "hvx").contains("vhist"));
}
