// The graph beside the details of one kernel. The address is #kernels/3 for kernel 3, #kernels/3.2 for its second
// call, and #kernels/3/assembly for its code.

// From here on, calls, kernels and ops refer to each other directly.
for (const kernel of data.kernels) {
  kernel.calls = kernel.calls.map((position) => data.calls[position]);
  kernel.calls.forEach((call) => (call.kernel = kernel));
  kernel.seconds = kernel.measurement?.seconds;
}
data.calls.forEach((call) => call.ops.forEach((id) => (data.ops[id].call = call)));

const LEVELS = new Map([["schedule", "Schedule"], ["tensors", "Tensor IR"], ["loops", "Loop IR"], ["assembly", "Assembly"]]);
const greatestCallShare = greatest(data.kernels.map((kernel) => kernel.time_share / kernel.calls.length));
const operations = (kernel) => kernel.flops + kernel.integer_ops;
const ordinal = (call) => call.kernel.calls.indexOf(call) + 1;
const whichCall = (call) => call.kernel.calls.length > 1 && `call ${ordinal(call)} of ${call.kernel.calls.length}`;
const boundName = (bound) => (bound === "arithmetic" ? bound : `${bound} bandwidth`);
const figuresOf = ({ figures }) => Object.entries(figures).map(([name, value]) => `${value} ${name.replaceAll("_", " ")}`);

function callAddress(call, level = "schedule") {
  return `kernels/${call.kernel.number}${ordinal(call) > 1 ? `.${ordinal(call)}` : ""}${level === "schedule" ? "" : `/${level}`}`;
}

function workOf({ flops, integer_ops, bytes, seconds }) {
  return dotted([flops && amount(flops, "FLOP"), integer_ops && amount(integer_ops, "op"), amount(bytes, "B"), seconds && amount(seconds, "s")]);
}

function factsTable(kernel) {
  const { measurement, time_share, seconds, grid, block, calls } = kernel;
  const share = time_share !== null && `${percent(time_share)} of all kernels${calls.length > 1 ? `, in ${calls.length} calls` : ""}`;
  const sizes = (sizes) => sizes.slice(0, Math.max(1, sizes.findLastIndex((size) => size > 1) + 1)).join(" × ");
  const noise = measurement?.is_noisy && html("span", { class: "warning" },
    `The batches of calls differ by ${percent(measurement.spread)}, and the fastest call took ${amount(measurement.min_seconds, "s")}.`);
  const facts = [
    ["Time", seconds && `${amount(seconds, "s")} a call; ${share}`],
    ["Counts", !seconds && measurement?.figures && `${figuresOf(measurement).join(", ")}; ${share}`],
    ["Not measured", measurement?.error],
    ["Noisy", noise],
    ["Roof", measurement?.bound && `${percent(measurement.roof_share)} reached; bound by ${boundName(measurement.bound)}`],
    ["Cost model", kernel.cycles && `${amount(kernel.cycles, "cycles")} a call${measurement ? "" : `; ${share}`}`],
    ["Work", dotted([workOf({ ...kernel, seconds: null }), `${Number((operations(kernel) / kernel.bytes).toPrecision(3))} operations a byte`])],
    ["Grid", grid && `${sizes(grid)} ${grid.every((size) => size === 1) ? "block" : "blocks"}`],
    ["Block", block && `${sizes(block)} threads`],
  ];
  return [table([], facts.filter(([, value]) => value).map((fact) => row(fact)), { class: "facts" }), measurement?.note && faint(measurement.note)];
}

const choicesTable = (choices) => choices.length > 0 && table([], choices.map(({ what, why }) => row([what, why])), { class: "choices" });

function runnersUpTable({ runners_up, cycles }) {
  const candidate = (text, cost) => row([text, amount(cost, ""), `${(cost / cycles).toFixed(2)}×`]);
  if (runners_up.length === 0) return null;
  return [
    table(["Runners-up", "Cycles", ""], [
      candidate(html("b", {}, "the chosen schedule"), cycles),
      runners_up.map((other) => candidate(other.change.replaceAll(" × ", "\u00a0×\u00a0"), other.cycles)),
    ], { class: "runners-up" }),
    runners_up.some((other) => other.cycles < 0.995 * cycles) &&
      faint("A runner-up can be cheaper: the search also weighs code size, skips some combinations, and keeps a given schedule."),
  ];
}

function attributeText(value) {
  if (Array.isArray(value)) return `[${value.map(attributeText).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value).map(([name, item]) => `${name} = ${attributeText(item)}`).join(", ")}}`;
}

function opDetails(op, at) {
  const over = op.reduction.length > 0 && ` over ${op.reduction.join(" × ")}`;
  return [
    html("h3", {}, `Op ${at + 1}: ${op.kind} ${op.results}`, over),
    table([], op.sources.map((position) => row(sourceCells(data.sources[position]))), { class: "source" }),
    choicesTable(op.choices),
    Object.entries(op.attributes).map(([name, value]) => html("code", { class: "faint" }, `${name} = ${attributeText(value)}`)),
  ];
}

function scheduleDetails(call) {
  const { kernel } = call;
  return [
    factsTable(kernel),
    (kernel.choices.length > 0 || kernel.runners_up.length > 0) && html("h3", {}, "Why this schedule"),
    choicesTable(kernel.choices),
    runnersUpTable(kernel),
    call.ops.map((id, at) => opDetails(data.ops[id], at)),
    kernel.calls.length > 1 && [
      html("h3", {}, "Calls of this kernel"),
      html("p", {}, commaSeparated(kernel.calls.map((other) => link(callAddress(other), ordinal(other))))),
    ],
  ];
}

function codeDetails(kernel, level) {
  const name = `kernels/${kernel.number}/${level}`;
  if (data.listings[name] === "") return faint("This kernel has no function of its own at this level.");
  return [
    level === "tensors" && faint("The kernel as a program of its own, with its schedule."),
    listing(name) ?? (level === "assembly" ? assemblyLeftOut() : leftOut("ropt-opt prints the IR.")),
  ];
}

function kernelsView() {
  const remarks = data.remarks.length > 0 && [html("h3", {}, "Remarks on the program"), data.remarks.map((text) => html("code", {}, text))];
  if (data.calls.length === 0) return { panes: [detailsPane(faint("No op of this program became a kernel."), remarks)] };
  const [{ graph, boxes, highlight }, details] = [drawGraph(), detailsPane()];
  const list = html("section", { class: "list" }, graph);
  let level;
  const mark = makeListbox(list, "Calls of kernels", boxes, (position) => callAddress(data.calls[position], level));
  const weights = data.kernels.map((kernel) => kernel.time_share ?? operations(kernel));
  function show(wanted = "", wantedLevel) {
    const [number, which = 1] = wanted.split(".");
    const kernel = data.kernels.find((kernel) => `${kernel.number}` === number) ?? data.kernels[weights.indexOf(greatest(weights))];
    const call = kernel.calls[which - 1] ?? kernel.calls[0];
    level = LEVELS.has(wantedLevel) ? wantedLevel : "schedule";
    mark(data.calls.indexOf(call));
    highlight(call);
    refill(details,
      html("h2", {}, `Kernel ${kernel.number} `, html("span", { class: "faint" }, dotted([kernel.name, whichCall(call)]))),
      html("nav", { "aria-label": "Levels" }, tabLinks(LEVELS, level, (name) => callAddress(call, name))),
      level === "schedule" ? [scheduleDetails(call), remarks] : codeDetails(kernel, level));
    return callAddress(call, level);
  }
  return { panes: [list, details], show };
}
