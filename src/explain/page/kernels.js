// The dataflow graph: a box for each kernel in the order in which they run, and a track on the left for each result.

const [ROW, TRACK, BOX, PADDING] = [22, 11, 560, 8];

const operations = (kernel) => kernel.flops + kernel.integerOps;
const isSource = (op) => !("kernel" in op);
data.kernels.forEach((kernel, number) => kernel.ops.forEach((id) => (data.ops[id].kernel = number)));

function work(kernel) {
  const parts = [kernel.flops && amount(kernel.flops, "FLOP"), kernel.integerOps && amount(kernel.integerOps, "op")];
  return [...parts, amount(kernel.bytes, "B"), kernel.seconds && amount(kernel.seconds, "s")].filter(Boolean).join(" · ");
}

/** Gives each op its `y`, and returns each kernel's box. */
function placeRows() {
  let y = 1;
  return data.kernels.map((kernel) => {
    const top = y;
    kernel.ops.forEach((id, at) => (data.ops[id].y = top + ROW * (at + 1.6)));
    y += ROW * (kernel.ops.length + 1.3) + PADDING;
    return { top, height: y - PADDING - top };
  });
}

/** A track from each op to its last reader. Short ones are nearest to the boxes, and none overlaps another. */
function placeTracks() {
  const tracks = data.ops.map((op) => ({ from: op, readers: [] }));
  data.ops.forEach((op) => op.operands.forEach((operand) => tracks[operand].readers.push(op)));
  const used = tracks.filter(({ from, readers }) => !isSource(from) && readers.length > 0);
  used.forEach((track) => (track.end = greatest(track.readers.map((reader) => reader.y))));
  const lanes = [];
  for (const track of used.sort((a, b) => a.end - a.from.y - (b.end - b.from.y))) {
    const isFree = (lane) => lane.every((other) => other.end <= track.from.y || track.end <= other.from.y);
    track.lane = lanes.findIndex(isFree);
    if (track.lane < 0) track.lane = lanes.push([]) - 1;
    lanes[track.lane].push(track);
  }
  return { tracks: used, width: TRACK * (lanes.length + 1) };
}

function drawTrack({ from, readers, lane }, edge) {
  const x = edge - TRACK * (lane + 1);
  const branch = ({ y }) => `M${x},${from.y + 7} V${y - 7} q0,4 4,4 H${edge} m-4,-3 l4,3 l-4,3`;
  return svg("path", { class: "edge", d: `M${edge},${from.y + 3} H${x + 4} q-4,0 -4,4 ${readers.map(branch).join(" ")}` });
}

function drawOp(op, x) {
  const MAX_DETAIL = 62;
  const sources = op.operands.map((id) => data.ops[id]).filter(isSource).map((source) => source.kind);
  const detail = op.arithmetic.join(" ") + (sources.length ? ` ← ${sources.join(", ")}` : "");
  const room = Math.max(8, MAX_DETAIL - op.results.length);
  return svg("text", { x, y: op.y + 4 },
    `${op.kind} ${op.results}${op.isOutput ? " (output)" : ""}`,
    svg("tspan", { class: "faint", dx: 8 }, detail.length > room ? `${detail.slice(0, room)}…` : detail));
}

function kernelDetails(kernel, number) {
  const reasons = (choices) => choices.length > 0 && html("table", { class: "reasons" }, choices.map((choice) => row(choice)));
  const facts = [
    `${(operations(kernel) / kernel.bytes).toPrecision(3)} operations a byte`,
    kernel.cycles && `${amount(kernel.cycles, "cycles")} by the cost model`,
    (kernel.seconds ? [] : kernel.figures ?? []).map(([name, value]) => `${value} ${name}`),
  ];
  return [
    html("h2", {}, `Kernel ${number}`),
    html("p", {}, work(kernel)),
    html("p", {}, facts.flat().filter(Boolean).join(" · ")),
    kernel.note && faint(kernel.note),
    reasons(kernel.choices),
    kernel.ops.map((id) => data.ops[id]).map((op) => [
      html("h3", {}, `${op.kind} ${op.results}`, op.reduction.length > 0 && ` over ${op.reduction.join(" × ")}`),
      html("code", {}, op.line > 0 && `line ${op.line}`, op.source && `: ${op.source}`),
      reasons(op.choices),
      op.decisions.map((decision) => html("code", { class: "faint" }, decision)),
    ]),
  ];
}

function kernelsView(first) {
  const remarks = data.remarks.length > 0 && [html("h3", {}, "Remarks"), data.remarks.map((text) => html("code", {}, text))];
  if (data.kernels.length === 0) return html("section", {}, faint("No op of this program became a kernel."), remarks);
  const boxes = placeRows();
  const { tracks, width } = placeTracks();
  const paths = tracks.map((track) => drawTrack(track, width));
  const details = html("section", {});
  const groups = data.kernels.map((kernel, number) => {
    const { top, height } = boxes[number];
    const onkeydown = (event) => event.key === "Enter" && show(number);
    return svg("g", { class: "kernel", tabindex: 0, onclick: () => show(number), onkeydown },
      svg("rect", { x: width, y: top, width: BOX, height, rx: 6 }),
      svg("text", { class: "name", x: width + PADDING, y: top + 18 }, `Kernel ${number}`),
      svg("text", { class: "faint", x: width + BOX - PADDING, y: top + 18, "text-anchor": "end" }, work(kernel)),
      kernel.ops.map((id) => drawOp(data.ops[id], width + PADDING)));
  });
  const graph = svg("svg", { width: width + BOX + 1, height: boxes.at(-1).top + boxes.at(-1).height + 1 }, groups, paths);
  function show(number) {
    const touches = ({ from, readers }) => [from, ...readers].some((op) => op.kernel === number);
    choose(graph, [groups[number], ...paths.filter((_, at) => touches(tracks[at]))]);
    details.replaceChildren(html("div", {}, kernelDetails(data.kernels[number], number), remarks));
  }
  const weights = data.kernels.map((kernel) => kernel.seconds ?? kernel.cycles ?? operations(kernel));
  const start = groups[first] ? first : weights.indexOf(greatest(weights));
  show(start);
  requestAnimationFrame(() => groups[start].scrollIntoView({ block: "center" }));
  return [html("section", { class: "narrow" }, graph), details];
}
