// The kernels by their share of the time, and a roofline plot: speed against operations a byte, on logarithmic axes.

const PLOT = { left: 80, right: 640, top: 16, bottom: 440 };
/** More markers would bury the plot. The table has all kernels. */
const MAX_MARKERS = 40;
const BANDWIDTHS = ["L1", "L2", "L3", "memory"];

/** A scale from `from` to `to` that covers `values`, and its ticks, which are powers of ten. */
function logarithmicAxis(values, from, to) {
  const logs = values.map(Math.log10);
  const [low, high] = [Math.floor(-greatest(logs.map((log) => -log)) - 0.1), Math.ceil(greatest(logs) + 0.1)];
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  return [(value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from), ticks];
}

/**
 * The first place on a spiral around (x, y) at which a circle is inside the plot and touches none of `placed`. It does
 * not rise above `ceiling`, where it would seem to beat the machine's peak.
 */
function freePlace({ x, y }, r, placed, ceiling) {
  const MAX_ANGLE = 400;
  const top = Math.min(y, ceiling + r);
  for (let angle = 0; angle < MAX_ANGLE; angle += 0.3) {
    const [cx, cy] = [x + 2 * angle * Math.sin(angle), y + 2 * angle * Math.cos(angle)];
    const isInside = cx >= PLOT.left && cx <= PLOT.right && cy >= top && cy <= PLOT.bottom;
    if (isInside && placed.every((other) => Math.hypot(other.cx - cx, other.cy - cy) > other.r + r + 2)) return { cx, cy, r };
  }
  return undefined;
}

/**
 * A numbered marker for each of `points`, which links to its kernel. Markers never overlap: one that had to make room
 * has a line to a dot at its true place. The points are sorted by their share of the time, so the largest stay in place.
 */
function drawPoints(points, ceiling) {
  const [placed, markers, leaders, dots] = [[], [], [], []];
  for (const point of points) {
    const { kernel, x, y } = point;
    const radius = 10 + 5 * Math.sqrt(kernel.time_share / points[0].kernel.time_share);
    const circle = placed.length < MAX_MARKERS && freePlace(point, radius, placed, ceiling);
    if (circle?.cx !== x || circle?.cy !== y) dots.push(svg("circle", { class: "dot", cx: x, cy: y, r: 1.8 }));
    if (!circle) continue;
    placed.push(circle);
    leaders.push(svg("path", { class: "leader", d: `M${x},${y} L${circle.cx},${circle.cy}` }));
    // The table beside the plot has the same links for the keyboard.
    markers.push(svg("a", { class: "marker", href: `#kernels/${kernel.number}`, tabindex: -1 },
      svg("title", {}, `Kernel ${kernel.number}: ${workOf(kernel)}`),
      svg("circle", circle),
      svg("text", { x: circle.cx, y: circle.cy + 4 }, kernel.number)));
  }
  return [leaders, markers, dots];
}

function rooflinePlot(kernels, { peak_flops_per_second: peak, bytes_per_second: bandwidths }) {
  const { left, right, top, bottom } = PLOT;
  const intensity = (kernel) => operations(kernel) / kernel.bytes;
  const speed = (kernel) => operations(kernel) / kernel.seconds;
  const ridges = bandwidths.map((bandwidth) => peak / bandwidth);
  const [x, xTicks] = logarithmicAxis([...kernels.map(intensity), ...ridges], left, right);
  const [y, yTicks] = logarithmicAxis([...kernels.map(speed), peak, ...bandwidths.map((rate) => xTicks[0] * rate)], bottom, top);
  const label = (attributes, text) => svg("text", { class: "faint", "text-anchor": "middle", ...attributes }, text);
  const roof = (rate, level) => [
    svg("path", { class: `roof ${BANDWIDTHS[level]}`, d: `M${left},${y(xTicks[0] * rate)} L${x(peak / rate)},${y(peak)} H${right}` }),
    // L1's name is above its line and the others are below theirs, since L1 and L2 may be close.
    label({ x: left + 6, y: y(xTicks[0] * rate) + (level === 0 ? -16 : 11), "text-anchor": "start", "font-size": 11 }, BANDWIDTHS[level]),
  ];
  return svg("svg", { class: "plot", viewBox: `0 0 ${right + 30} ${bottom + 46}`, role: "img", "aria-label": "Roofline plot" },
    xTicks.map((tick) => [
      svg("path", { class: "grid", d: `M${x(tick)},${top} V${bottom}` }),
      label({ x: x(tick), y: bottom + 18 }, Number(tick.toPrecision(1)))]),
    yTicks.map((tick) => [
      svg("path", { class: "grid", d: `M${left},${y(tick)} H${right}` }),
      label({ x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, amount(tick, "op/s"))]),
    label({ x: (left + right) / 2, y: bottom + 40 }, "operations a byte"),
    bandwidths.map(roof),
    drawPoints(kernels.map((kernel) => ({ kernel, x: x(intensity(kernel)), y: y(speed(kernel)) })), y(peak)));
}

/** A column is left out if no kernel has a value for it. */
function timeTable(kernels) {
  const columns = [
    ["Kernel", (kernel) => link(`kernels/${kernel.number}`, kernel.number)],
    ["Calls", (kernel) => `${kernel.calls.length}`],
    ["Share of time", ({ time_share }) => time_share !== null && [bar(time_share / kernels[0].time_share), " ", percent(time_share)]],
    ["A call", ({ seconds, measurement, cycles }) => {
      if (seconds) return [amount(seconds, "s"), measurement.is_noisy && html("span", { class: "warning" }, " noisy")];
      return measurement ? (measurement.error ?? figuresOf(measurement).join(", ")) : cycles && amount(cycles, "cycles");
    }],
    ["Of roof", ({ measurement }) => measurement?.bound && percent(measurement.roof_share)],
    ["Bound by", ({ measurement }) => measurement?.bound],
    ["Arithmetic", (kernel) => kernel.seconds && amount(operations(kernel) / kernel.seconds, "op/s")],
    ["Data", ({ bytes, seconds }) => seconds && amount(bytes / seconds, "B/s")],
  ].filter(([, cell]) => kernels.some(cell));
  return table(columns.map(([head]) => head), kernels.map((kernel) => row(columns.map(([, cell]) => cell(kernel)))), { class: "times" });
}

function rooflineView() {
  const kernels = data.kernels.toSorted((a, b) => b.time_share - a.time_share);
  if (!data.roofs) {
    const estimate = kernels.some((kernel) => kernel.cycles) ? "These shares are the cost model's estimates. " : "";
    const note = data.is_measured
      ? "Only this machine's processor has measured roofs, so there is no plot."
      : `${estimate}Run ropt explain with --measure to time each kernel.`;
    return { panes: [detailsPane(faint(note), timeTable(kernels))] };
  }
  const { peak_flops_per_second: peak, bytes_per_second: bandwidths } = data.roofs;
  const rates = bandwidths.map((rate, level) => `${amount(rate, "B/s")} from ${BANDWIDTHS[level]}`).join(", ");
  const plot = html("section", { class: "figure" },
    rooflinePlot(kernels.filter((kernel) => kernel.seconds && operations(kernel) > 0), data.roofs),
    faint(`This machine reaches ${amount(peak, "FLOP/s")} of f32 multiply-adds, and reads ${rates}.`),
    faint("A larger marker is a larger share of the time. A marker that had to make room has a line to a dot at its true place. ",
      "A kernel that only moves data is not plotted."));
  return { panes: [plot, detailsPane(timeTable(kernels))] };
}
