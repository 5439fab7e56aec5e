//! `ropt explain`.

use serde_json::{Value, json};

use crate::shell::Shell;

const HOSTILE: &str = r#"</script><script>console.error('ran')</script><img src=x onerror=console.error(1)>"#;
const FLAGS: &str = "--target x86:x86-64 --threads 2";

/// Three independent results, of which the first two need equal code.
const REPEATED: &str = "ENTRY main {
  a = f32[4096] parameter(0)
  b = f32[4096] parameter(1)
  c = f32[2048] parameter(2)
  x = f32[4096] multiply(a, a)
  y = f32[4096] multiply(b, b)
  z = f32[2048] subtract(c, c)
  ROOT all = (f32[4096], f32[4096], f32[2048]) tuple(x, y, z)
}";

/// Rewriting folds both transposes into the first matmul, and fusion merges the two sums.
const FUSED: &str = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }
ENTRY main {
  x = f32[8,16] parameter(0)
  w = f32[32,16] parameter(1)
  zero = f32[] constant(0)
  t = f32[16,32] transpose(w), dimensions={1,0}
  d = f32[8,32] dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  u = f32[32,8] transpose(d), dimensions={1,0}
  v = f32[64,64] parameter(2)
  square = f32[64,64] multiply(v, v)
  squares = f32[64] reduce(square, zero), dimensions={1}, to_apply=add
  sums = f32[64] reduce(v, zero), dimensions={1}, to_apply=add
  ROOT all = (f32[32,8], f32[64], f32[64]) tuple(u, squares, sums)
}";

fn shell() -> Shell {
    let layer = format!(
        r#"ENTRY main {{
          x = f32[64,96] parameter(0)
          w = f32[80,96] parameter(1)
          t = f32[96,80] transpose(w), dimensions={{1,0}}
          p = f32[64,80] dot(x, t), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, metadata={{op_name="{HOSTILE}"}}
          ROOT y = f32[64,80] add(p, p)
        }}"#
    );
    let hostile = REPEATED.replace("multiply(a, a)", &format!(r#"add(a, a), metadata={{op_name="{HOSTILE}"}}"#));
    Shell::with_files(&[("layer.hlo", &layer), ("<b>.hlo", &hostile), ("repeated.hlo", REPEATED), ("fused.hlo", FUSED)])
}

fn report(shell: &Shell, arguments: &str) -> Value {
    serde_json::from_str(&shell.run(&format!("ropt explain {arguments} --json"))).unwrap()
}

fn data_of(page: &str) -> Value {
    serde_json::from_str(page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn field_of_each(list: &Value, field: &str) -> Value {
    items(list).map(|item| item[field].clone()).collect()
}

/// The kind and the source lines of each op that is in a kernel.
fn source_lines(report: &Value) -> Value {
    let line = |position: &Value| report["sources"][position.as_u64().unwrap() as usize]["line"].clone();
    let ops = items(&report["ops"]).filter(|op| op["sources"] != json!([]));
    ops.map(|op| json!([op["kind"], items(&op["sources"]).map(line).collect::<Value>()])).collect()
}

#[test]
fn json_has_kernels_with_costs_and_reasons_and_every_pass() {
    let shell = shell();
    let report = report(&shell, &format!("layer.hlo {FLAGS}"));
    assert_eq!(field_of_each(&report["kernels"], "time_share"), json!([1.0]));
    let kernel = &report["kernels"][0];
    assert_eq!(kernel["flops"], json!(f64::from(2 * 64 * 96 * 80 + 64 * 80)));
    assert_eq!(kernel["bytes"], json!(f64::from(4 * (64 * 96 + 80 * 96 + 64 * 80))));
    assert_eq!(kernel["choices"][0]["what"], "2 ops run together, tile by tile");
    let runners_up: Vec<_> = items(&kernel["runners_up"]).collect();
    assert!(runners_up.len() >= 3 && runners_up.is_sorted_by_key(|other| other["cycles"].as_f64().unwrap()));
    assert!(runners_up.iter().all(|other| other["change"] != ""), "{runners_up:?}");
    let contraction = &report["ops"][report["calls"][0]["ops"][0].as_u64().unwrap() as usize];
    assert_eq!(contraction["attributes"]["ropt.schedule"]["lanes"], 4);
    assert!(contraction["choices"][0]["what"].as_str().unwrap().contains("4 lanes"));

    let passes = &report["passes"];
    let listed = items(passes).map(|pass| pass["invocation"].as_str().unwrap()).collect::<Vec<_>>().join(",");
    let pipeline = "ropt-opt layer.hlo -p 'ropt-x86{cpu=x86-64 threads=2}' --dump-pass-pipeline 2>&1 >/dev/null";
    // Upstream's driver spells out the options that have their defaults.
    let spelt_out = format!("ropt-opt layer.hlo -p '{listed}' --dump-pass-pipeline 2>&1 >/dev/null");
    assert_eq!(shell.run(&spelt_out), shell.run(pipeline));
    assert!(items(passes).any(|pass| pass["name"] == "ropt-rewrite-tensors" && pass["counters"] != json!({})));
}

#[test]
fn kernels_have_the_numbers_and_the_code_of_their_functions() {
    let shell = shell();
    for (flags, name, subtraction) in [(FLAGS, "ropt.kernel1", "subps"), ("--target nvptx", "kernel1", "sub.")] {
        let data = data_of(&shell.run(&format!("ropt explain repeated.hlo {flags} -o -")));
        assert_eq!(field_of_each(&data["calls"], "kernel"), json!([0, 0, 1]));
        assert_eq!(field_of_each(&data["kernels"], "calls"), json!([[0, 1], [2]]));
        assert_eq!(data["kernels"][1]["name"], name);
        let listing = |level: &str| {
            let packed = data["listings"][format!("kernels/1/{level}")].as_str().unwrap();
            shell.run(&format!("base64 -d <<< {packed} | gunzip | cut -c2-"))
        };
        for ir in [listing("tensors"), listing("loops")] {
            assert!(ir.contains("arith.subf") && !ir.contains("mulf"), "{ir}");
        }
        let assembly = listing("assembly");
        assert!(assembly.contains(name) && assembly.contains(subtraction) && !assembly.contains("kernel0"));
        assert!(shell.run(&format!("ropt compile repeated.hlo {flags} --emit asm")).contains(&assembly), "{assembly}");
    }
}

#[test]
fn a_fused_op_keeps_all_its_source_lines() {
    let report = report(&shell(), &format!("fused.hlo {FLAGS}"));
    assert_eq!(source_lines(&report), json!([["contraction", [6, 7, 8]], ["reduction", [10, 11, 12]]]));
}

#[test]
fn an_error_in_a_fused_op_is_at_the_op_that_gave_its_result() {
    let message = shell().run(
        "ropt-opt fused.hlo -p ropt-x86-target,ropt-prepare,ropt-optimize --mlir-print-debuginfo -o fused.mlir
         grep -q 'loc(fused' fused.mlir
         sed 's/unroll =/unrolled =/' fused.mlir | { ropt-opt -p ropt-generate-loops 2>&1 || true; }",
    );
    assert!(message.starts_with("fused.hlo:8:"), "{message}");
}

#[test]
fn a_long_chain_with_many_readers_is_listed_whole_only_once() {
    const LENGTH: usize = 200;
    let mut lines = vec!["ENTRY main {".to_owned(), "t0 = f32[4,4] parameter(0)".to_owned()];
    lines.extend((0..LENGTH).map(|at| format!("t{} = f32[4,4] transpose(t{at}), dimensions={{1,0}}", at + 1)));
    let readers = ["negate", "abs", "floor", "ceil"];
    lines.extend(readers.map(|op| format!("{op} = f32[4,4] {op}(t{LENGTH})")));
    lines.push(format!("ROOT all = ({}) tuple({})\n}}", ["f32[4,4]"; 4].join(", "), readers.join(", ")));
    let report = report(&Shell::with_files(&[("chain.hlo", &lines.join("\n"))]), &format!("chain.hlo {FLAGS}"));
    assert_eq!(items(&report["sources"]).count(), LENGTH + readers.len());
    let mentions: usize = items(&report["ops"]).map(|op| items(&op["sources"]).count()).sum();
    assert!(mentions < 2 * LENGTH, "{mentions}");
}

#[test]
fn a_gpu_kernel_has_the_sizes_of_its_launch() {
    let shell = shell();
    let report = report(&shell, "repeated.hlo --target amdgpu");
    let kernel = &report["kernels"][0];
    let width = &report["ops"][report["calls"][0]["ops"][0].as_u64().unwrap() as usize]["attributes"]["ropt.mapping"];
    let [blocks, threads, width] = [&kernel["grid"][0], &kernel["block"][0], &width["width"]].map(Value::as_i64);
    assert_eq!(blocks.unwrap() * threads.unwrap() * width.unwrap(), 4096);
}

#[test]
fn measuring_a_gpu_target_fails_only_where_running_it_does() {
    let shell = shell();
    let outcome =
        |command: &str| shell.run(&format!("ropt {command} repeated.hlo --target nvptx 2>&1 >/dev/null || true"));
    assert_eq!(outcome("explain --measure --json"), outcome("bench"));
    assert!(outcome("explain --measure --simulate").contains("a simulation's time says nothing of the target"));
}

#[test]
fn the_graph_alone_is_for_graphviz() {
    let expected = r#"digraph dataflow {
  node [shape=box, style=rounded];
  op0 [label="argument 0 f32[64,96]"];
  op1 [label="argument 1 f32[80,96]"];
  op2 [label="contraction f32[64,80]\nmulf addf"];
  op0 -> op2;
  op1 -> op2;
  op3 [label="map f32[64,80]\naddf", peripheries=2];
  op2 -> op3;
  subgraph cluster0 { label="kernel 0"; op2; op3; }
}
"#;
    assert_eq!(shell().run(&format!("ropt explain - --emit=dot {FLAGS} < layer.hlo")), expected);
}

#[test]
fn the_page_works_in_a_browser_and_shows_markup_as_text() {
    let shell = shell();
    let page = shell.run("ropt explain '<b>.hlo' --measure -o page.html; cat page.html");
    assert!(!page.contains("<img") && !page.contains("<b>"));
    let kernels = &data_of(&page)["kernels"];
    assert!((items(kernels).map(|kernel| kernel["time_share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-9);
    let measurement = &kernels[0]["measurement"];
    assert!(measurement["roof_share"].is_f64() && measurement["bound"].is_string() && measurement["spread"].is_f64());
    if !shell.has("chromium --version") {
        return;
    }
    let dom = shell.run(
        "{ cat page.html; echo '<script>'; cat $REPOSITORY/tools/tests/commands/explain.js; echo '</script>'; } > tour.html
         chromium --headless $([ $UID != 0 ] || echo --no-sandbox) --disable-gpu --disable-background-networking \
           --disable-component-update --no-first-run --user-data-dir=profile --enable-logging=stderr \
           --virtual-time-budget=60000 --window-size=920,700 --dump-dom file://$PWD/tour.html 2>log",
    );
    assert_eq!(shell.run("grep CONSOLE log || true"), "");
    assert!(dom.contains("<title>The tour is complete</title>") && dom.contains("<h1>&lt;b&gt;.hlo</h1>"));
}
