//! What would be gathers and scatters becomes shuffles, and gives the reference's results.

use itertools::iproduct;

use super::kernels::check;

/// Checks the program for both register lengths.
fn check_both(body: &str, instruction: &str) {
    let source = format!(
        "max {{ a = u8[] parameter(0) b = u8[] parameter(1) ROOT c = u8[] maximum(a, b) }}\nENTRY main {{\n{body}\n}}"
    );
    let assembly = check(&source, "hvx");
    assert!(assembly.contains(instruction), "no '{instruction}' for {body}");
    check(&source, "hvx:v66-64b simulate");
}

#[test]
fn channels_interleave() {
    for (ty, channels) in [("u8", 2), ("u8", 3), ("u8", 4), ("s16", 3), ("s16", 5), ("s32", 8)] {
        let body = format!(
            "x = {ty}[{channels},3,301] parameter(0)\n ROOT y = {ty}[3,301,{channels}] transpose(x), dimensions={{1,2,0}}"
        );
        check_both(&body, if channels % 2 == 0 { "vshuff(" } else { "delta(" });
    }
}

#[test]
fn transposes_are_chains_of_interleaves() {
    for (ty, [rows, columns]) in iproduct!(["u8", "s32"], [[256, 128], [131, 77], [24, 500]]) {
        let body = format!(
            "x = {ty}[2,{rows},{columns}] parameter(0)\n t = {ty}[2,{columns},{rows}] transpose(x), dimensions={{0,2,1}}
             ROOT y = {ty}[2,{columns},{rows}] add(t, t)"
        );
        check_both(&body, "vshuff(");
    }
}

#[test]
fn a_product_transposes_an_operand_that_it_reads_often() {
    let body = "x = u8[40,68] parameter(0)\n w = s8[150,68] parameter(1)
                ROOT y = s32[40,150] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}";
    check_both(body, "vrmpy(");
}

#[test]
fn small_tables_stay_in_registers() {
    for (index, entries) in [("u8", 256), ("u8", 100), ("s8", 17), ("s16", 200), ("s32", 65)] {
        let body = format!(
            "table = u8[{entries}] parameter(0)\n x = {index}[3,300,1] parameter(1)\n at = s32[3,300,1] convert(x)
             ROOT y = u8[3,300] gather(table, at), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, \
             index_vector_dim=2, slice_sizes={{1}}"
        );
        check_both(&body, "vlut32(");
    }
}

#[test]
fn an_upsampling_is_one_loop_that_interleaves() {
    for times in [2, 3, 4] {
        let (height, width) = (40 * times, 150 * times);
        let body = format!(
            "x = u8[40,150] parameter(0)\n b = u8[40,{times},150,{times}] broadcast(x), dimensions={{0,2}}
             r = u8[{height},{width}] reshape(b)\n ROOT y = u8[{height},{width}] add(r, r)"
        );
        check_both(&body, if times == 3 { "delta(" } else { "vshuff(" });
    }
}

#[test]
fn a_loop_over_large_rows_fetches_the_next_ones() {
    let body = "x = u8[90,2048] parameter(0)\n zero = u8[] constant(0)
                ROOT y = u8[88,2046] reduce-window(x, zero), window={size=3x3}, to_apply=max";
    check_both(body, "l2fetch(");
}
