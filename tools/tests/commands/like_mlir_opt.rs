//! `ropt-opt` stands in for `mlir-opt`: the same command gives the same bytes and the same exit status.

use std::collections::BTreeSet;

use ropt::ir::Registry;

use crate::support::{Folder, ROPT_OPT, llvm_tool, repository};

const PIECES: &str =
    "func.func @a() { return }\n// -----\nfunc.func @b() { return %x : i32 }\n// -----\nfunc.func @c() { return }\n";
const ANNOUNCED: &str = "func.func @a() -> i32 {
  // expected-error @below {{use of undeclared SSA value}}
  return %x : i32
}
// -----
func.func @b(%x: i64) -> i32 {
  return %x : i64 // expected-error-re {{type of return operand {{[0-9]+}} ('i64')}}
}
// -----
func.func @c() { return } // expected-note {{see existing symbol}}
// expected-error@+1 {{redefinition}}
func.func @c() { return }
// -----
func.func @fine() { return }
";
const IRDL: &str =
    "irdl.dialect @toy { irdl.operation @id { %t = irdl.is i32 irdl.operands(x: %t) irdl.results(y: %t) } }";

const LARGE: &str = r#"module attributes {a.b = dense<[1, 2, 3]> : tensor<3xi8>, a.c = dense_resource<blob> : tensor<3xi8>} {}
{-# dialect_resources: { builtin: { blob: "0x01000000010203" } } #-}"#;

fn folder() -> Folder {
    Folder::with(&[
        ("in.mlir", include_str!("mixed.mlir")),
        ("pieces.mlir", PIECES),
        ("announced.mlir", ANNOUNCED),
        ("unmet.mlir", "// expected-warning {{never}}\n"),
        ("empty.mlir", ""),
        ("invalid.mlir", "\"func.return\"() : () -> ()"),
        ("function.mlir", "func.func @f(%x: i32 loc(\"named\")) { %y = arith.addi %x, %x : i32  return }"),
        ("large.mlir", LARGE),
        ("toy.irdl", IRDL),
        ("toy.mlir", "func.func @f(%x: i32) { %y = \"toy.id\"(%x) : (i32) -> i32\n return }"),
    ])
}

fn compare(folder: &Folder, arguments: &str, status: i32) {
    let (ours, theirs) = (folder.run(ROPT_OPT, arguments), folder.run(&llvm_tool("mlir-opt"), arguments));
    assert_eq!(
        (ours.status, theirs.status),
        (Some(status), Some(status)),
        "{arguments}\n{}{}",
        ours.stderr,
        theirs.stderr
    );
    assert_eq!(ours.stdout, theirs.stdout, "{arguments}");
}

#[test]
fn pipelines_give_the_same_output() {
    let folder = folder();
    for passes in [
        "",
        "cse",
        "canonicalize",
        "canonicalize{ top-down=false  max-iterations=1 }, cse",
        "inline,symbol-dce",
        "inline{default-pipeline=cse}",
        "func.func(cse)",
        "any(canonicalize)",
        "builtin.module(func.func(canonicalize))",
        " func.func( loop-invariant-code-motion ,\n cse ) , sccp ",
        "func.func(affine-loop-tile{tile-sizes=8,4})",
        "func.func(affine-loop-tile{tile-sizes={16,2}},affine-loop-unroll{unroll-factor=2})",
        "func.func(affine-super-vectorize{virtual-vector-size=8})",
        "func.func(affine-parallelize),lower-affine",
        "lower-affine,convert-scf-to-cf",
        "arith-expand,int-range-optimizations",
        "linalg-generalize-named-ops,convert-elementwise-to-linalg,linalg-fuse-elementwise-ops",
        "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries},convert-linalg-to-affine-loops",
        "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries},buffer-deallocation-pipeline",
        "convert-math-to-libm",
        "linalg-generalize-named-ops,convert-arith-to-llvm{index-bitwidth=32}",
        "symbol-privatize{exclude=scalars,loops},symbol-dce",
        "composite-fixed-point-pass{name=\"tidy\" pipeline=\"any(canonicalize,cse)\"}",
        "strip-debuginfo",
    ] {
        compare(&folder, &format!("in.mlir '--pass-pipeline=builtin.module({passes})'"), 0);
    }
}

#[test]
fn bad_pipelines_fail_alike() {
    let folder = folder();
    for passes in [
        "no-such-pass",
        "cse{what=1}",
        "canonicalize{max-iterations=many}",
        "func.func(cse",
        "affine-loop-tile",
        "one-shot-bufferize",
    ] {
        compare(&folder, &format!("in.mlir '--pass-pipeline=builtin.module({passes})'"), 1);
    }
}

/// Command lines with the status that they end in.
const COMMANDS: &[(&str, i32)] = &[
    ("in.mlir", 0),
    ("- --cse -o - < in.mlir", 0),
    ("-canonicalize -symbol-dce in.mlir", 0),
    ("in.mlir --affine-loop-tile='tile-size=8 separate' --lower-affine", 0),
    ("in.mlir --pass-pipeline='builtin.module(cse)' --verify-each --verify-roundtrip", 0),
    ("in.mlir --cse --verify-each=false --mlir-disable-threading --color=false", 0),
    ("in.mlir --mlir-print-op-generic", 0),
    ("in.mlir -mlir-print-local-scope", 0),
    ("in.mlir --mlir-print-skip-regions", 0),
    ("in.mlir --mlir-print-unique-ssa-ids --mlir-print-value-users", 0),
    ("in.mlir --inline --mlir-print-debuginfo", 0),
    ("in.mlir --mlir-print-debuginfo --mlir-pretty-debuginfo", 0),
    ("function.mlir --mlir-use-nameloc-as-prefix", 0),
    ("large.mlir --mlir-elide-elementsattrs-if-larger=2", 0),
    ("large.mlir --mlir-elide-resource-strings-if-larger=2", 0),
    ("large.mlir --mlir-print-elementsattrs-with-hex-if-larger=2", 0),
    ("in.mlir --cse --emit-bytecode", 0),
    ("in.mlir --emit-bytecode --emit-bytecode-version=5", 0),
    ("large.mlir --emit-bytecode --elide-resource-data-from-bytecode", 0),
    ("function.mlir --no-implicit-module --pass-pipeline='func.func(cse)'", 0),
    ("empty.mlir", 0),
    ("missing.mlir", 1),
    ("pieces.mlir --split-input-file", 1),
    ("pieces.mlir --split-input-file --output-split-marker=//next", 1),
    ("announced.mlir --split-input-file --verify-diagnostics", 0),
    ("pieces.mlir --split-input-file --verify-diagnostics", 1),
    ("pieces.mlir --split-input-file --verify-diagnostics=only-expected", 0),
    ("unmet.mlir --verify-diagnostics", 1),
    ("toy.mlir", 1),
    ("toy.mlir -allow-unregistered-dialect=true", 0),
    ("toy.mlir --irdl-file=toy.irdl", 0),
    ("invalid.mlir", 1),
    ("invalid.mlir --mlir-very-unsafe-disable-verifier-on-parsing --mlir-print-op-generic", 0),
    ("in.mlir --cse --mlir-debug-counter=pass-execution-skip=1 --mlir-print-debug-counter", 0),
    ("in.mlir --cse --log-actions-to=- --log-mlir-actions-filter=absent.mlir:1", 0),
    ("in.mlir --cse --mlir-print-stacktrace-on-diagnostic", 0),
    ("in.mlir --remarks-filter=.* --remark-format=emitRemark --remark-policy=all", 0),
    (
        "in.mlir --remarks-filter-analyse=a --remarks-filter-failed=b --remarks-filter-missed=c --remarks-filter-passed=d",
        0,
    ),
];

/// Command lines whose point is what they write to standard error.
const REPORTS: &[&str] = &[
    "in.mlir --cse --canonicalize --mlir-print-ir-before=cse --mlir-print-ir-after=canonicalize",
    "in.mlir --cse --mlir-print-ir-before-all --mlir-print-ir-after-all",
    "in.mlir --cse --cse --mlir-print-ir-after-all --mlir-print-ir-after-change",
    "in.mlir --one-shot-bufferize --mlir-print-ir-after-failure",
    "in.mlir --affine-loop-tile --mlir-print-ir-after-all --mlir-print-ir-module-scope",
    "invalid.mlir --mlir-print-op-on-diagnostic=false",
    "invalid.mlir --mlir-disable-diagnostic-notes --mlir-diagnostic-verbosity-level=errors",
];

/// Command lines that write a file, and its path.
const FILES: &[(&str, &str)] = &[
    (
        "in.mlir --cse --mlir-print-ir-after-all --mlir-print-ir-tree-dir=tree",
        "tree/builtin_module_no-symbol-name/0_cse.mlir",
    ),
    ("in.mlir --cse --mlir-generate-reproducer=r.mlir", "r.mlir"),
    ("in.mlir --cse --one-shot-bufferize --mlir-pass-pipeline-crash-reproducer=r.mlir", "r.mlir"),
    (
        "in.mlir --cse --one-shot-bufferize --mlir-pass-pipeline-crash-reproducer=r.mlir --mlir-pass-pipeline-local-reproducer",
        "r.mlir",
    ),
    ("in.mlir --remarks-filter=.* --remark-format=yaml --remarks-output-file=r.yaml", "r.yaml"),
];

/// Command lines that print times or the tool's own names, and a part of what they print.
const LISTS: &[(&str, &str)] = &[
    ("--help", "--allow-unregistered-dialect"),
    ("--help-list", "--allow-unregistered-dialect"),
    ("--version", "."),
    ("--list-passes", "--canonicalize"),
    ("--show-dialects", "linalg,llvm"),
    ("in.mlir --cse --dump-pass-pipeline", "cse"),
    ("in.mlir --cse --mlir-pass-statistics", "Pass statistics report"),
    ("in.mlir --cse --mlir-timing --mlir-timing-display=list --mlir-output-format=json", r#""name": "CSE"#),
    ("in.mlir --cse --profile-actions-to=-", r#""name": "pass-execution""#),
];

#[test]
fn flags_give_the_same_output() {
    let folder = folder();
    COMMANDS.iter().for_each(|(arguments, status)| compare(&folder, arguments, *status));
    folder.run(&llvm_tool("mlir-opt"), "in.mlir --emit-bytecode -o in.mlirbc").succeeds();
    compare(&folder, "in.mlirbc --canonicalize", 0);
}

#[test]
fn flags_give_the_same_reports_and_files() {
    let tools = [ROPT_OPT.to_owned(), llvm_tool("mlir-opt")];
    let run = |tool: &str, folder: &Folder, arguments: &str| {
        folder.run(tool, &format!("{arguments} --mlir-disable-threading"))
    };
    for arguments in REPORTS {
        let [ours, theirs] = tools.each_ref().map(|tool| run(tool, &folder(), arguments).stderr);
        assert!(!ours.is_empty() && ours == theirs, "{arguments}\n{ours}\n{theirs}");
    }
    for (arguments, path) in FILES {
        let [ours, theirs] = tools.each_ref().map(|tool| {
            let folder = folder();
            (run(tool, &folder, arguments).status, String::from_utf8(folder.read(path)).unwrap())
        });
        assert_eq!(ours, theirs, "{arguments}");
    }
    for ((arguments, part), tool) in LISTS.iter().flat_map(|list| tools.iter().map(move |tool| (list, tool))) {
        let outcome = run(tool, &folder(), arguments).succeeds();
        assert!(outcome.stdout.contains(part) || outcome.stderr.contains(part), "{tool} {arguments}: {outcome:?}");
    }
}

#[test]
fn upstreams_reproducer_runs() {
    let folder = folder();
    folder.run(&llvm_tool("mlir-opt"), "in.mlir --canonicalize --mlir-generate-reproducer=r.mlir").succeeds();
    compare(&folder, "r.mlir --run-reproducer", 0);
}

#[test]
fn every_flag_is_tested_here_or_is_in_the_manuals_list() {
    let flags = |tool: &str, help: &str| -> BTreeSet<String> {
        let text = folder().run(tool, help).stdout;
        let lines = text.lines().filter(|line| line.starts_with("  -"));
        lines.map(|line| line.trim().split([' ', '=', '[']).next().unwrap().trim_matches('-').to_owned()).collect()
    };
    let commands = COMMANDS.iter().map(|it| it.0).chain(REPORTS.iter().copied());
    let commands = commands.chain(FILES.iter().chain(LISTS).map(|it| it.0)).chain(["--run-reproducer"]);
    let tested: BTreeSet<&str> =
        commands.flat_map(|it| it.split([' ', '='])).map(|word| word.trim_matches('-')).collect();
    // These come with LLVM's libraries, and reach the same code in every program that links those.
    let llvms = &flags(&llvm_tool("opt"), "--help-hidden") & &flags(ROPT_OPT, "--help-hidden");
    let manual = std::fs::read_to_string(repository("docs/tools.md")).unwrap();
    let list = manual.split("### Flags that differ").nth(1).unwrap().split("\n#").next().unwrap();
    let is_listed = |flag: &str| {
        let mut names = list.split('`').filter_map(|code| code.strip_prefix("--"));
        names.any(|name| name.strip_suffix('*').map_or(name == flag, |start| flag.starts_with(start)))
    };
    let mut others = flags(&llvm_tool("mlir-opt"), "--help");
    assert!(others.contains("verify-each"));
    others.retain(|flag| !tested.contains(&**flag) && !llvms.contains(flag) && !is_listed(flag));
    assert!(others.is_empty(), "{others:?}");
}

#[test]
fn the_lists_of_upstream_names_are_true() {
    let (folder, compiler) = (Folder::with(&[]), ropt::Compiler::new().unwrap());
    let help = folder.run(&llvm_tool("mlir-opt"), "--help").stdout;
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    let is_linked =
        |name: &&str| compiler.pipeline(name).err().is_none_or(|error| !error.to_string().contains("unknown pass"));
    let mut linked: Vec<&str> = flags.filter(is_linked).collect();
    linked.sort_unstable();
    assert_eq!(linked, Registry::upstream_passes().collect::<Vec<_>>());

    let shown = folder.run(&llvm_tool("mlir-opt"), "--show-dialects").stdout;
    let dialects = shown.trim().rsplit(' ').next().unwrap().split(',').filter(|name| !name.starts_with("test"));
    assert!(dialects.eq(Registry::upstream_dialects()));
}
