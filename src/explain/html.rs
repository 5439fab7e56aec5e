//! The page: fixed markup, style and script, and the record as JSON. The script sets all of that only as text.

use std::time::Duration;

use itertools::Itertools;
use ropt_ir::Attr;
use ropt_passes::{Choice, FlowKernel, FlowOp};
use serde_json::{Value, json};

use super::diff::Listing;
use super::{Explanation, PassRecord, measure};

/// A line that holds a constant may be megabytes long.
const MAX_LINE: usize = 400;
const SCRIPTS: [&str; 4] = [
    include_str!("page/common.js"),
    include_str!("page/kernels.js"),
    include_str!("page/roofline.js"),
    include_str!("page/main.js"),
];

pub(super) fn page(explanation: &Explanation, source: &str, (assembly, emit_time): (&str, Duration)) -> String {
    let Explanation { file, dataflow, roofline, .. } = explanation;
    let lines = source.lines().collect_vec();
    let summaries = explanation.compiler.registry().passes().collect();
    let data = json!({
        "file": file,
        "target": explanation.options.target.to_string(),
        "signature": explanation.compiled.signature().to_string(),
        "ops": dataflow.ops.iter().map(|flow_op| op(flow_op, file, &lines)).collect_vec(),
        "kernels": dataflow.kernels.iter().enumerate().map(|(at, flow)| kernel(flow, at, explanation)).collect_vec(),
        "roofs": roofline.as_ref().and_then(|timings| timings.roofs.as_ref()).map(|roofs| {
            let [_, cache, _, memory] = roofs.bytes_per_second;
            [roofs.flops_per_second, memory, cache]
        }),
        "isMeasured": roofline.is_some(),
        "remarks": explanation.remarks.iter().map(ToString::to_string).collect_vec(),
        "input": explanation.input.packed,
        "passes": explanation.passes.iter().map(|record| pass(record, &summaries)).collect_vec(),
        "assembly": Listing::plain(assembly).packed,
        "emitSeconds": emit_time.as_secs_f64(),
    });
    // Without a `<`, no text can end the element that holds it.
    let data = data.to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("page/style.css"), SCRIPTS.join("\n"));
    format!(include_str!("page/page.html"), style = style, data = data, script = script)
}

fn choices(choices: &[Choice]) -> Value {
    choices.iter().map(|choice| json!([choice.what, choice.why])).collect()
}

fn op(op: &FlowOp, file: &str, lines: &[&str]) -> Value {
    let line = (op.location.line as usize).checked_sub(1).filter(|_| *op.location.file == *file);
    json!({
        "kind": op.kind,
        "arithmetic": op.arithmetic,
        "results": op.results,
        "reduction": op.reduction,
        "line": op.location.line,
        "source": line.and_then(|line| lines.get(line)).map(|text| text.trim().chars().take(MAX_LINE).collect::<String>()),
        "operands": op.operands,
        "isOutput": op.is_output,
        "decisions": op.decisions.iter().map(|(name, value)| format!("{name} = {}", attribute(value))).collect_vec(),
        "choices": choices(&op.choices),
    })
}

fn attribute(attr: &Attr) -> String {
    match attr {
        Attr::Dict(entries) => {
            format!("{{{}}}", entries.iter().map(|(name, value)| format!("{name} = {}", attribute(value))).format(", "))
        }
        Attr::Array(items) => format!("[{}]", items.iter().map(attribute).format(", ")),
        Attr::Number(number) if number.ty() == ropt_ir::Scalar::I1 => (number.bits() == 1).to_string(),
        Attr::Number(number) => number.to_f64().to_string(),
        Attr::String(text) | Attr::Text(text) => text.clone(),
        other => format!("{other:?}"),
    }
}

fn kernel(kernel: &FlowKernel, position: usize, explanation: &Explanation) -> Value {
    let outcome = explanation.roofline.as_ref().map(|roofline| &roofline.kernels[position]);
    let measurement = outcome.and_then(|outcome| outcome.as_ref().ok());
    json!({
        "ops": kernel.ops,
        "flops": kernel.flops,
        "integerOps": kernel.integer_ops,
        "bytes": kernel.bytes,
        "cycles": kernel.cycles,
        "choices": choices(&kernel.choices),
        "seconds": measurement.and_then(measure::seconds),
        "figures": measurement.map(|measurement| &measurement.figures),
        "note": outcome.map(|outcome| outcome.as_ref().map_or_else(ToString::to_string, |found| found.meaning.clone())),
    })
}

fn pass(record: &PassRecord, summaries: &std::collections::HashMap<&str, &str>) -> Value {
    json!({
        "name": record.step.name(),
        "invocation": record.step.to_string(),
        "summary": summaries.get(record.step.name()),
        "seconds": record.time.as_secs_f64(),
        "counters": record.counters,
        "listing": record.listing.as_ref().map(|listing| &listing.packed),
        "lines": record.listing.as_ref().map(|listing| [listing.added, listing.removed]),
    })
}
