//! `ropt explain`.

use serde_json::{Value, json};

use crate::shell::Shell;

const HOSTILE: &str = r#"</script><script>console.error('ran')</script><img src=x onerror=console.error(1)>"#;
const FLAGS: &str = "--target x86:x86-64 --threads 2";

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
    Shell::with_files(&[("layer.hlo", &layer), ("<b>.hlo", &layer)])
}

fn record(page: &str) -> Value {
    serde_json::from_str(page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn the_record_has_kernels_with_costs_and_reasons_and_every_pass() {
    let shell = shell();
    let record = record(&shell.run(&format!("ropt explain layer.hlo {FLAGS}; cat layer.html")));
    let kernels = record["kernels"].as_array().unwrap();
    assert_eq!(kernels.len(), 1);
    assert_eq!(kernels[0]["flops"], json!(f64::from(2 * 64 * 96 * 80 + 64 * 80)));
    assert_eq!(kernels[0]["bytes"], json!(f64::from(4 * (64 * 96 + 80 * 96 + 64 * 80))));
    assert_eq!(kernels[0]["choices"][0][0], "2 ops run together, tile by tile");
    let contraction = &record["ops"][kernels[0]["ops"][0].as_u64().unwrap() as usize];
    assert_eq!((&contraction["kind"], &contraction["line"]), (&json!("contraction"), &json!(5)));
    assert!(contraction["choices"][0][0].as_str().unwrap().contains("4 lanes"));

    let passes = record["passes"].as_array().unwrap();
    let listed = passes.iter().map(|pass| pass["invocation"].as_str().unwrap()).collect::<Vec<_>>().join(",");
    let pipeline = "ropt-opt layer.hlo -p 'ropt-x86{cpu=x86-64 threads=2}' --dump-pass-pipeline 2>&1 >/dev/null";
    // Upstream's driver spells out the options that have their defaults.
    let spelt_out = format!("ropt-opt layer.hlo -p '{listed}' --dump-pass-pipeline 2>&1 >/dev/null");
    assert_eq!(shell.run(&spelt_out), shell.run(pipeline));
    assert!(passes.iter().any(|pass| pass["name"] == "ropt-rewrite-tensors" && pass["counters"] != json!([])));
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
fn every_view_opens_in_a_browser_and_shows_markup_as_text() {
    let shell = shell();
    let page = shell.run("ropt explain '<b>.hlo' --measure -o page.html; cat page.html");
    assert!(!page.contains("<img") && !page.contains("<b>"));
    assert!(record(&page)["kernels"][0]["seconds"].is_f64());
    if !shell.has("chromium --version") {
        return;
    }
    let as_text = HOSTILE.replace('<', "&lt;").replace('>', "&gt;");
    for (view, expected) in [
        ("kernels", as_text.as_str()),
        ("roofline", "<circle"),
        ("rewrites", ">ropt-rewrite-tensors</a>"),
        ("passes/1", r#"<div class="added">+module attributes"#),
        ("assembly", "ropt_main:"),
    ] {
        let dom = shell.run(&format!(
            "chromium --headless $([ $UID != 0 ] || echo --no-sandbox) --disable-gpu --disable-background-networking \
             --disable-component-update --no-first-run --user-data-dir=profile --enable-logging=stderr --virtual-time-budget=20000 \
             --dump-dom file://$PWD/page.html#{view} 2>log"
        ));
        assert_eq!(shell.run("grep CONSOLE log || true"), "", "in {view}");
        let shown = dom.split_once("<header>").unwrap().1.split_once("</main>").unwrap().0;
        assert!(shown.contains("<h1>&lt;b&gt;.hlo</h1>") && shown.contains(expected), "in {view}: {shown}");
    }
}
