//! Plain 32-bit arithmetic becomes the instruction that is meant for it, and gives the reference's results.

use itertools::Itertools;
use ropt::{Compiler, Output};

use crate::support::{first_difference, options};

/// HLO for a term such as `u8 minimum add a b 255`: the result's type, and then ops in prefix order, all in `s32`.
/// `a` and `b` are inputs of type `ty`, and `a2` is `a` two columns on.
fn program(ty: &str, term: &str, width: usize) -> String {
    fn add<'t>(words: &mut impl Iterator<Item = &'t str>, lines: &mut Vec<String>, width: usize) -> String {
        let word = words.next().unwrap();
        let instruction = match word.split_at(1) {
            _ if word.parse::<i64>().is_ok() => {
                lines.push(format!("c{} = s32[] constant({word})", lines.len()));
                format!("broadcast(c{}), dimensions={{}}", lines.len() - 1)
            }
            (input @ ("a" | "b"), column) if column.len() < 2 => {
                let start: usize = column.parse().unwrap_or(0);
                format!("slice(wide_{input}), slice={{[0:3], [{start}:{}]}}", start + width)
            }
            _ => {
                let operands = (0..if word == "abs" { 1 } else { 2 }).map(|_| add(words, lines, width)).join(", ");
                format!("{}({operands})", word.replace(">>", "shift-right-arithmetic"))
            }
        };
        lines.push(format!("v{} = s32[3,{width}] {instruction}", lines.len()));
        format!("v{}", lines.len() - 1)
    }
    let (mut words, mut lines, dims) = (term.split(' '), Vec::new(), format!("[3,{}]", width + 4));
    for (number, input) in ["a", "b"].into_iter().enumerate() {
        lines.push(format!("{input} = {ty}{dims} parameter({number})\nwide_{input} = s32{dims} convert({input})"));
    }
    let (result, last) = (words.next().unwrap(), add(&mut words, &mut lines, width));
    format!("ENTRY main {{\n{}\nROOT result = {result}[3,{width}] convert({last})\n}}", lines.join("\n"))
}

/// Checks the results, and returns the assembly.
pub(super) fn check(source: &str, flags: &str) -> String {
    let (compiler, options) = (Compiler::new().unwrap(), options(flags));
    let name = if source.starts_with("func.func") { "test.mlir" } else { "test.hlo" };
    let compile = |options| compiler.compile(compiler.parse(name, source).unwrap(), options).unwrap();
    let mut compiled = compile(&options);
    let (inputs, assembly) = (compiled.signature().random_inputs(1).unwrap(), compiled.emit(Output::Assembly).unwrap());
    let [got, expected] =
        [compiled, compile(&options.for_reference())].map(|mut kernel| kernel.load().unwrap().run(&inputs).unwrap());
    assert_eq!(first_difference(&got[0], &expected[0], true), None, "{flags}\n{source}");
    String::from_utf8(assembly).unwrap()
}

fn check_selection(flags: &str, cases: &[(&str, &str, &str)]) {
    for (ty, term, instruction) in cases {
        let assembly = check(&program(ty, term, 299), flags);
        assert!(assembly.contains(instruction), "no '{instruction}' for {term}:\n{assembly}");
    }
}

#[test]
fn idioms_become_hvx_instructions() {
    check_selection(
        "hvx",
        &[
            ("u8", "u8 minimum add a b 255", ".ub):sat"),
            ("u8", "u8 maximum subtract a b 0", ".ub = vsub("),
            ("s16", "s16 minimum maximum add a b -32768 32767", ".h):sat"),
            ("u8", "u8 >> add a b 1", ".ub = vavg("),
            ("u8", "u8 >> add add a b 1 1", ".ub):rnd"),
            ("u8", "u8 abs subtract a b", ".ub = vabsdiff("),
            ("u8", "u8 maximum a maximum a1 a2", "valign("),
            ("u8", "s16 add multiply a 3 multiply b -5", "vmpa("),
            ("u8", "s16 add multiply a 3 multiply a1 -5", "vdmpy("),
            ("u8", "s16 add add multiply a 3 multiply a1 -5 a2", "vtmpy("),
            ("u8", "s32 add add multiply a 127 multiply a1 -128 add multiply a2 99 multiply a3 100", "vrmpy("),
            ("s16", "s32 multiply a b", ".w = vmpy("),
            ("s16", "u8 minimum maximum >> add a 8 4 0 255", ":rnd:sat"),
            ("u8", "u8 divide add add a a1 a2 3", "vmpy"),
        ],
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn idioms_become_x86_instructions() {
    for flags in ["x86:x86-64-v2", "x86"] {
        check_selection(
            flags,
            &[
                ("u8", "u8 >> add add a b 1 1", "pavgb"),
                ("u16", "u16 >> add add a b 1 1", "pavgw"),
                ("s16", "u8 minimum maximum >> a 4 0 255", "packuswb"),
                ("s16", "s8 minimum maximum >> a 4 -128 127", "packsswb"),
                ("s32", "u16 minimum maximum >> a 14 0 65535", "packusdw"),
                ("s32", "u8 minimum maximum >> a 14 0 255", "packssdw"),
                ("s16", "s32 add multiply a 300 multiply b -500", "wd"),
            ],
        );
    }
}

#[test]
fn a_filter_works_at_any_width() {
    for width in [1, 7, 8, 63, 124, 125, 127, 128, 129, 252, 256, 383, 385, 900] {
        let source = program("u8", "u8 >> add add a multiply a1 6 add a4 b2 3", width);
        check(&source, "hvx");
        check(&source, "hvx:v66-64b simulate");
    }
}

#[test]
fn totals_of_bytes_use_vrmpy() {
    let terms = [
        ("u8", "s32 a"),
        ("s8", "s32 a"),
        ("u8", "s32 abs subtract a b"),
        ("u8", "s32 multiply a b"),
        ("s8", "s32 multiply a b"),
    ];
    for (ty, term) in terms {
        let sum = "zero = s32[] constant(0)\nROOT sums = s32[3] reduce(result, zero), dimensions={1}, to_apply=add\n}";
        let source = program(ty, term, 1000).replace("ROOT ", "");
        let add = "add {\nx = s32[] parameter(0)\ny = s32[] parameter(1)\nROOT z = s32[] add(x, y)\n}\n";
        let source = [add, source.trim_end_matches('}'), sum].concat();
        assert!(check(&source, "hvx").contains("vrmpy("), "{source}");
    }
}

#[test]
fn unaligned_rows_are_not_read_past_their_end() {
    let source = "ENTRY main {
      x = s32[65] parameter(0)
      y = s32[47,65] parameter(1)
      ROOT z = s32[47] dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={1}
    }";
    assert!(check(source, "hvx").contains("vmemu("));
}

#[test]
fn rows_are_read_at_small_strides_and_in_reverse() {
    for (ty, length) in itertools::iproduct!(["u8", "s16", "s32"], [25, 160]) {
        let slices = (1..=4).map(|stride| {
            format!("x{stride} = {ty}[2,{length}] slice(x), slice={{[0:2], [1:{}:{stride}]}}\n", 1 + stride * length)
        });
        let source = format!(
            "ENTRY main {{
               x = {ty}[2,{}] parameter(0)
               {}
               reversed = {ty}[2,{length}] reverse(x1), dimensions={{1}}
               p = {ty}[2,{length}] subtract(x2, x3)
               q = {ty}[2,{length}] xor(x4, reversed)
               ROOT r = {ty}[2,{length}] add(p, q)
             }}",
            4 * length + 1,
            slices.format("")
        );
        let assembly = check(&source, "hvx");
        assert!(assembly.contains("delta(") && !assembly.contains("vinsert("), "{source}");
    }
}

#[test]
fn byte_matrices_of_each_sign_use_vrmpy() {
    for (left, right) in itertools::iproduct!(["u8", "s8"], ["u8", "s8"]) {
        let source = format!(
            "ENTRY main {{
               a = {left}[19,67] parameter(0)
               b = {right}[67,133] parameter(1)
               x = s32[19,67] convert(a)
               y = s32[67,133] convert(b)
               p = s32[19,133] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
               ROOT r = s16[19,133] convert(p)
             }}"
        );
        assert!(check(&source, "hvx").contains("+= vrmpy("), "{source}");
    }
}
