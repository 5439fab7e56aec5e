// The dataflow graph: a box for each call of a kernel, in the order of the program, and on the left a track from each
// op to the ops that read its result.

/** The heights of a line and of the gap between boxes, and the distance between tracks, in pixels. */
const [LINE, GAP, TRACK] = [22, 8, 11];

/** Gives each op its `y`. A box has a line for its title, one for each op, and half a gap above and below them. */
function placeOps() {
  let top = 0;
  for (const call of data.calls) {
    call.ops.forEach((id, at) => (data.ops[id].y = top + GAP / 2 + LINE * (at + 1.5)));
    top += LINE * (call.ops.length + 1) + 2 * GAP;
  }
  return top;
}

/** Puts the tracks into lanes by greedy interval colouring, shortest first, so that short ones are nearest to the boxes. */
function placeTracks() {
  const all = data.ops.map((op) => ({ from: op, readers: [] }));
  data.ops.forEach((op) => op.operands.forEach((operand) => all[operand].readers.push(op)));
  const tracks = all.filter(({ from, readers }) => from.call && readers.length > 0);
  tracks.forEach((track) => (track.end = greatest(track.readers.map((reader) => reader.y))));
  const lanes = [];
  for (const track of tracks.sort((a, b) => a.end - a.from.y - (b.end - b.from.y))) {
    const isFree = (lane) => lane.every((other) => other.end <= track.from.y || track.end <= other.from.y);
    track.lane = lanes.findIndex(isFree);
    if (track.lane < 0) track.lane = lanes.push([]) - 1;
    lanes[track.lane].push(track);
  }
  return { tracks, width: TRACK * (lanes.length + 1) };
}

function drawTrack({ from, readers, lane }, right) {
  const x = right - TRACK * (lane + 1);
  const branch = ({ y }) => `M${x},${from.y + 7} V${y - 7} q0,4 4,4 H${right} m-4,-3 l4,3 l-4,3`;
  return svg("path", { class: "track", d: `M${right},${from.y + 3} H${x + 4} q-4,0 -4,4 ${readers.map(branch).join(" ")}` });
}

function opLine(op) {
  const fromOutside = op.operands.map((id) => data.ops[id]).filter((operand) => !operand.call).map(({ kind }) => kind);
  const detail = op.arithmetic.join(" ") + (fromOutside.length ? ` ← ${fromOutside.join(", ")}` : "");
  return html("div", { class: "clipped" },
    `${op.kind} ${op.results}${op.is_output ? " (output)" : ""} `, html("span", { class: "faint" }, detail));
}

function callBox(call) {
  const { kernel } = call;
  const share = kernel.time_share === null ? null : kernel.time_share / kernel.calls.length;
  return html("div", { class: "call" },
    html("div", { class: "title" },
      html("b", {}, `Kernel ${kernel.number}`),
      html("span", { class: "faint clipped" }, dotted([whichCall(call), workOf(kernel)])),
      share !== null && [html("span", {}, percent(share)), bar(share / greatestCallShare)]),
    call.ops.map((id) => opLine(data.ops[id])));
}

/** Returns the graph, its boxes, and a function that highlights the tracks into and out of a call. */
function drawGraph() {
  const height = placeOps();
  const { tracks, width } = placeTracks();
  const [paths, boxes] = [tracks.map((track) => drawTrack(track, width)), data.calls.map(callBox)];
  const size = { width, height, viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" };
  const graph = html("div", { class: "graph", style: `--line-height: ${LINE}px; --gap: ${GAP}px` },
    svg("svg", { ...size, "aria-hidden": true }, paths), html("div", {}, boxes));
  const highlight = (call) => tracks.forEach(({ from, readers }, at) =>
    paths[at].classList.toggle("chosen", [from, ...readers].some((op) => op.call === call)));
  return { graph, boxes, highlight };
}
