//! The report as JSON. `docs/explain.md` describes its fields, and scripts rely on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use ropt_ir::{Attr, Location, Result, Scalar};
use ropt_passes::{Choice, FlowKernel, FlowOp};
use serde_json::{Value, json};

use super::kernels::{DistinctKernel, distinct_kernels};
use super::measure::KernelTiming;
use super::{Explanation, PassRecord, Roofline};

/// A line that holds a constant may be megabytes long.
const MAX_LINE: usize = 400;

/// A file's name and a line number.
type SourceLine<'a> = (&'a str, u32);

/// `source` is the text of the input file, or empty.
pub(super) fn record(explanation: &Explanation, source: &str) -> Value {
    let Explanation { file, dataflow, timings, .. } = explanation;
    let lines: BTreeSet<SourceLine> = dataflow.ops.iter().flat_map(|op| &op.sources).map(line_of).collect();
    let line_positions: HashMap<SourceLine, usize> = lines.iter().copied().zip(0..).collect();
    let texts = source.lines().collect_vec();
    let sources = lines.into_iter().map(|(name, line)| {
        let text = (line as usize).checked_sub(1).filter(|_| name == file).and_then(|at| texts.get(at));
        let text = text.map(|text| text.trim().chars().take(MAX_LINE).collect::<String>());
        json!({ "file": name, "line": line, "text": text })
    });

    let distinct = distinct_kernels(dataflow);
    let numbers = distinct.iter().flat_map(|kernel| kernel.calls.iter().map(|&call| (call, kernel.number)));
    let calls = numbers.sorted().map(|(call, number)| {
        let FlowKernel { ops, binds_weights, joins_previous, .. } = &dataflow.kernels[call];
        json!({ "kernel": number, "ops": ops, "binds_weights": binds_weights, "joins_previous": joins_previous })
    });
    let roofs = timings.as_ref().and_then(|timings| timings.roofs.as_ref());
    let kernels = distinct.iter().zip(time_shares(explanation, &distinct)).enumerate().map(|(at, (of, share))| {
        kernel(of, share, timings.as_ref().map(|timings| measurement(&timings.kernels[at], of.first, roofs)))
    });
    let summaries = explanation.compiler.registry().passes().collect();
    json!({
        "file": file,
        "target": explanation.options.target.to_string(),
        "signature": explanation.compiled.description().to_string(),
        "kernels": kernels.collect_vec(),
        "calls": calls.collect_vec(),
        "ops": dataflow.ops.iter().map(|flow_op| op(flow_op, &line_positions)).collect_vec(),
        "sources": sources.collect_vec(),
        "is_measured": timings.is_some(),
        "roofs": roofs.map(|roofs| json!({
            "peak_flops_per_second": roofs.flops_per_second,
            "bytes_per_second": roofs.bytes_per_second,
        })),
        "warnings": timings.iter().flat_map(|timings| &timings.warnings).map(|warning| &warning.message).collect_vec(),
        "remarks": explanation.remarks.iter().map(ToString::to_string).collect_vec(),
        "passes": explanation.passes.iter().map(|record| pass(record, &summaries)).collect_vec(),
    })
}

fn line_of(location: &Location) -> SourceLine<'_> {
    (&location.file, location.line)
}

/// The share of each kernel, with all its calls, in the time of all: as measured, or else by the cost model.
fn time_shares(explanation: &Explanation, distinct: &[DistinctKernel]) -> Vec<Option<f64>> {
    let costs = distinct.iter().enumerate().map(|(at, kernel)| {
        let cost = match &explanation.timings {
            Some(timings) => timings.kernels[at].as_ref().ok()?.cost()?,
            None => kernel.first.cycles?,
        };
        let calls = kernel.calls.iter().filter(|&&call| !explanation.dataflow.kernels[call].binds_weights);
        Some(cost * calls.count() as f64)
    });
    let total: f64 = costs.clone().flatten().sum();
    costs.map(|cost| Some(cost? / total)).collect()
}

fn kernel(kernel: &DistinctKernel, time_share: Option<f64>, measurement: Option<Value>) -> Value {
    let DistinctKernel { number, first, calls } = kernel;
    let runners_up = first.runners_up.iter().map(|(change, cycles)| json!({ "change": change, "cycles": cycles }));
    json!({
        "number": number,
        "name": first.name,
        "calls": calls,
        "flops": first.flops,
        "integer_ops": first.integer_ops,
        "bytes": first.bytes,
        "cycles": first.cycles,
        "time_share": time_share,
        "grid": first.launch_sizes.as_ref().map(|sizes| &sizes[..3]),
        "block": first.launch_sizes.as_ref().map(|sizes| &sizes[3..]),
        "choices": choices(&first.choices),
        "runners_up": runners_up.collect_vec(),
        "measurement": measurement,
    })
}

fn measurement(timing: &Result<KernelTiming>, kernel: &FlowKernel, roofs: Option<&Roofline>) -> Value {
    let timing = match timing {
        Ok(timing) => timing,
        Err(error) => return json!({ "error": error.to_string() }),
    };
    let (noise, floor) = (timing.noise.as_ref(), roofs.map(|roofs| roofs.floor_of(kernel.flops, kernel.bytes)));
    json!({
        "seconds": timing.seconds(),
        "min_seconds": noise.map(|noise| noise.fastest_seconds),
        "spread": noise.map(|noise| noise.spread),
        "is_noisy": noise.map(|noise| noise.is_high),
        "roof_share": floor.as_ref().zip(timing.seconds()).map(|(floor, seconds)| floor.seconds / seconds),
        "bound": floor.map(|floor| floor.bound),
        "figures": timing.measurement.figures.iter().copied().collect::<BTreeMap<_, _>>(),
        "note": timing.measurement.meaning,
    })
}

fn choices(choices: &[Choice]) -> Value {
    choices.iter().map(|choice| json!({ "what": choice.what, "why": choice.why })).collect()
}

fn op(op: &FlowOp, line_positions: &HashMap<SourceLine, usize>) -> Value {
    json!({
        "kind": op.kind,
        "arithmetic": op.arithmetic,
        "results": op.results,
        "reduction": op.reduction,
        "sources": op.sources.iter().map(|at| line_positions[&line_of(at)]).dedup().collect_vec(),
        "operands": op.operands,
        "is_output": op.is_output,
        "attributes": op.decisions.iter().map(|(name, value)| (name, attribute(value))).collect::<BTreeMap<_, _>>(),
        "choices": choices(&op.choices),
    })
}

fn attribute(attr: &Attr) -> Value {
    match attr {
        Attr::Dict(entries) => entries.iter().map(|(name, value)| (name.clone(), attribute(value))).collect(),
        Attr::Array(items) => items.iter().map(attribute).collect(),
        Attr::Number(number) if number.ty() == Scalar::I1 => (number.bits() == 1).into(),
        Attr::Number(number) if number.ty().is_float() => number.to_f64().into(),
        Attr::Number(number) => number.signed().into(),
        Attr::String(text) | Attr::Text(text) => text.clone().into(),
        other => format!("{other:?}").into(),
    }
}

fn pass(record: &PassRecord, summaries: &HashMap<&str, &str>) -> Value {
    json!({
        "name": record.step.name(),
        "invocation": record.step.to_string(),
        "summary": summaries.get(record.step.name()),
        "seconds": record.time.as_secs_f64(),
        "counters": record.counters.iter().cloned().collect::<BTreeMap<_, _>>(),
        "has_changed": record.has_changed,
        "lines_added": record.difference.as_ref().map(|listing| listing.added),
        "lines_removed": record.difference.as_ref().map(|listing| listing.removed),
    })
}
