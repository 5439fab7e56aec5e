//! `ropt tune`, and the files of schedules that it writes. No test depends on which schedule is faster.

use serde_json::Value;

use crate::support::{Folder, ROPT, ROPT_OPT};

const MATMUL: &str = "ENTRY main {
  a = f32[20,24] parameter(0)
  b = f32[24,40] parameter(1)
  ROOT c = f32[20,40] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}";
/// The stable hash of its kernel. If this changes, all files of schedules that users have are outdated.
const HASH: &str = "4fca37e42e567fd5ad419bfac72f6503";
const HASWELL: &str = "--target x86:haswell --threads 2";

fn with_entry(lines: &str) -> Folder {
    Folder::with(&[("m.hlo", MATMUL), ("s.toml", &format!("[kernel.{HASH}]\n{lines}\n"))])
}

#[test]
fn every_candidate_is_timed_and_can_be_applied() {
    let folder = Folder::with(&[("m.hlo", MATMUL)]);
    let tuned = folder.run(ROPT, "tune m.hlo --seconds 600 --candidates 2 --json").succeeds();
    assert_eq!(tuned.stderr, "", "no candidate may be left out");
    let report: Value = serde_json::from_str(&tuned.stdout).unwrap();
    let [kernel] = &report["kernels"].as_array().unwrap()[..] else { panic!("{report}") };
    let candidates = kernel["candidates"].as_array().unwrap();
    assert_eq!((kernel["hash"].as_str(), kernel["line"].as_u64(), candidates.len()), (Some(HASH), Some(4), 3));

    let chosen = &candidates[kernel["chosen"].as_u64().unwrap() as usize];
    assert!(chosen["seconds"].as_f64() <= candidates[0]["seconds"].as_f64());
    let written = String::from_utf8(folder.read("m.schedules.toml")).unwrap();
    assert!(written.replace("# ", "").contains(chosen["schedule"].as_str().unwrap()), "{written}");
    assert_eq!(folder.run(ROPT, "run m.hlo --schedules m.schedules.toml --check").succeeds().stderr, "");

    let schedules: Vec<&str> = candidates.iter().map(|candidate| candidate["schedule"].as_str().unwrap()).collect();
    assert!(schedules[0] != schedules[1] && schedules[0] != schedules[2] && schedules[1] != schedules[2]);
    with_entry(schedules[2]).run(ROPT, "run m.hlo --schedules s.toml --check").succeeds();
}

#[test]
fn an_entry_decides_the_code() {
    let entry = "# By hand.\r\nsizes = [6, 99]\r\nnests = [{ vector = 1, lanes = 4, unroll = [3, 2, 1], pack = [1] }]";
    let folder = with_entry(entry);
    folder.write("my {file}.toml", ["\u{feff}".as_bytes(), &folder.read("s.toml")].concat());
    let compile = format!("compile m.hlo {HASWELL} --emit asm --schedules 'my {{file}}.toml'");
    let assembly = folder.run(ROPT, &compile).succeeds().stdout;
    let mut multiplies = assembly.lines().filter(|line| line.contains("vfmadd")).peekable();
    assert!(multiplies.peek().is_some() && multiplies.all(|line| line.contains("xmm")), "{assembly}");
    folder.run(ROPT, "run m.hlo --schedules s.toml --check").succeeds();

    let scheduled = folder.run(ROPT_OPT, "m.hlo --ropt-x86-target --ropt-prepare --ropt-optimize=schedules=s.toml");
    let ir = scheduled.succeeds().stdout;
    assert!(ir.contains("unroll = [3, 2, 1]") && ir.contains("sizes = [6, 40]"), "{ir}");
    // Tuning starts from the entry, and keeps it while nothing beats it.
    let again = folder.run(ROPT, "tune m.hlo --schedules s.toml --candidates 0 -o -").succeeds().stdout;
    assert!(again.contains(&format!("\n[kernel.{HASH}]\nsizes = [6, 40]\n")), "{again}");
}

#[test]
fn a_bad_entry_is_a_located_error() {
    for (lines, message) in [
        ("sizes = [4", "s.toml:2:11: error: this is not TOML"),
        ("size = [4, 8]", "s.toml:2:1: error: 'size' is not one of sizes, order, parallel, nests"),
        ("sizes = [4, 0.5]", "s.toml:2:13: error: a schedule has only integers"),
        ("sizes = [4]", "s.toml:1:9: error: illegal schedule: 'sizes' must be 2 positive integers"),
        ("nests = []", "s.toml:1:9: error: illegal schedule: 'nests' lists 0 loop nests, but the kernel has 1"),
        ("nests = [\n  { vector = 1, lanes = 3 },\n]", "s.toml:3:3: error: illegal schedule: 'lanes' must be a power"),
        ("[kernel.matmul]", "s.toml:2:9: error: a kernel is named by 32 digits"),
    ] {
        with_entry(lines).run(ROPT, "compile m.hlo --emit mlir --schedules s.toml").fails(1, message);
    }
}

#[test]
fn a_stale_file_gives_warnings() {
    let stale = format!("processor = \"znver4\"\nthreads = 64\n[kernel.{}]\nsizes = [1]\n", "a".repeat(32));
    let folder = Folder::with(&[("m.hlo", MATMUL), ("s.toml", &stale)]);
    for command in ["compile m.hlo --emit mlir", "explain m.hlo --emit dot"] {
        let said = folder.run(ROPT, &format!("{command} {HASWELL} --schedules s.toml")).succeeds().stderr;
        for warning in [
            "s.toml:1:1: warning: these schedules were tuned for znver4, and may be slow on haswell",
            "s.toml:2:1: warning: these schedules were tuned with --threads 64",
            "s.toml:3:9: warning: no kernel has this hash",
        ] {
            assert_eq!(said.matches(warning).count(), 1, "{command}: {said}");
        }
    }
}

#[test]
fn what_cannot_be_tuned_is_refused_at_once() {
    let folder = with_entry("");
    for (arguments, status, message) in [
        ("tune m.hlo --target nvptx", 1, "m.hlo: error: cannot tune for nvptx"),
        ("tune m.hlo --target hvx", 1, "m.hlo: error: cannot tune code that does not run on this machine"),
        ("tune m.hlo --seconds 0", 2, "expected a number above 0"),
        ("tune m.hlo -o missing/s.toml", 1, "missing/s.toml: error: cannot write it"),
        ("tune m.hlo --schedules s.toml -o s.toml", 1, "this output would overwrite an input"),
        ("compile m.hlo --emit mlir --target nvptx --schedules s.toml", 1, "a GPU target takes no file of schedules"),
        ("compile m.hlo --emit mlir --schedules missing.toml", 1, "missing.toml: error: cannot read it"),
    ] {
        folder.run(ROPT, arguments).fails(status, message);
    }
}

#[test]
fn the_targets_weights_and_capabilities_steer_the_schedule() {
    let folder = Folder::with(&[("m.hlo", MATMUL)]);
    let described = folder.run(ROPT_OPT, "m.hlo --ropt-x86-target=cpu=haswell --ropt-prepare").succeeds().stdout;
    let optimize = |from: &str, to: &str| {
        folder.write("edited.mlir", described.replace(from, to));
        folder.run(ROPT_OPT, "edited.mlir --ropt-optimize")
    };
    let with = |entry: &str| optimize("ropt.target = {", &format!("ropt.target = {{{entry} "));
    let (smallest, scalar) = ("unroll = [1, 1, 1]", "ropt.schedule = {unroll = [1, 1, 1]}");
    assert!(!with("").succeeds().stdout.contains(smallest));
    assert!(with("weights = {code_size_cycles_per_op = 1.0e6},").succeeds().stdout.contains(smallest));
    assert!(with("lacks = [\"all_lane_types\"],").succeeds().stdout.contains(scalar));
    assert!(optimize("fixed_point = false", "fixed_point = true").succeeds().stdout.contains(scalar));
    with("weights = {fork = 1},").fails(1, "illegal 'ropt.target': there is no weight 'fork'");
    with("weights = {fork_cycles = -1},").fails(1, "the weight 'fork_cycles' must be a number from 0");
    with("lacks = [\"wings\"],").fails(1, "there is no capability 'wings'");
}
