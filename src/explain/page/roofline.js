// Each kernel's speed against its operations for each byte, on logarithmic axes.

function rooflinePlot(kernels, [peak, bandwidth, cacheBandwidth]) {
  const [LEFT, RIGHT, TOP, BOTTOM] = [80, 640, 16, 420];
  const axis = (values, from, to) => {
    const logs = values.map(Math.log10);
    const [low, high] = [Math.floor(-greatest(logs.map((log) => -log)) - 0.1), Math.ceil(greatest(logs) + 0.1)];
    const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
    return [(value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from), ticks];
  };
  const intensity = (kernel) => operations(kernel) / kernel.bytes;
  const speed = (kernel) => operations(kernel) / kernel.seconds;
  const [x, xTicks] = axis([...kernels.map(intensity), peak / bandwidth], LEFT, RIGHT);
  const [y, yTicks] = axis([...kernels.map(speed), peak, xTicks[0] * bandwidth], BOTTOM, TOP);
  const longest = greatest(kernels.map((kernel) => kernel.seconds));
  const label = (attributes, text) => svg("text", { class: "faint", "text-anchor": "middle", ...attributes }, text);
  const labelled = [];
  const roof = (kind, rate) => {
    const start = Math.min(xTicks[0], peak / rate);
    return svg("path", { class: `roof ${kind}`, d: `M${x(start)},${y(start * rate)} L${x(peak / rate)},${y(peak)} H${RIGHT}` });
  };
  const point = (kernel) => {
    const [number, share] = [data.kernels.indexOf(kernel), kernel.seconds / longest];
    const [cx, cy, r] = [x(intensity(kernel)), y(speed(kernel)), 3 + 9 * Math.sqrt(share)];
    const hasRoom = labelled.every(([otherX, otherY]) => Math.abs(otherX - cx) > 24 || Math.abs(otherY - cy) > 14);
    if (hasRoom) labelled.push([cx, cy]);
    return svg("a", { class: "point", href: `#kernels/${number}` },
      svg("title", {}, `Kernel ${number}: ${work(kernel)}`),
      svg("circle", { cx, cy, r }),
      hasRoom && svg("text", { x: cx + r + 2, y: cy + r + 6 }, number));
  };
  return svg("svg", { width: RIGHT + 30, height: BOTTOM + 46 },
    xTicks.map((tick) => [
      svg("path", { class: "grid", d: `M${x(tick)},${TOP} V${BOTTOM}` }),
      label({ x: x(tick), y: BOTTOM + 18 }, Number(tick.toPrecision(1)))]),
    yTicks.map((tick) => [
      svg("path", { class: "grid", d: `M${LEFT},${y(tick)} H${RIGHT}` }),
      label({ x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, amount(tick, "op/s"))]),
    label({ x: (LEFT + RIGHT) / 2, y: BOTTOM + 40 }, "operations a byte"),
    roof("memory", bandwidth),
    roof("cache", cacheBandwidth),
    kernels.map(point));
}

function rooflineView() {
  if (!data.isMeasured) return html("section", {}, faint("Run ropt explain with --measure to time each kernel."));
  const rows = [...data.kernels.entries()].sort(([, a], [, b]) => b.seconds - a.seconds).map(([number, kernel]) => {
    const { seconds, bytes, figures, note } = kernel;
    const link = html("a", { href: `#kernels/${number}` }, `Kernel ${number}`);
    if (!seconds) return row([link, figures?.map(([name, value]) => `${value} ${name}`).join(", ") ?? note]);
    return row([link, amount(seconds, "s"), amount(operations(kernel) / seconds, "op/s"), amount(bytes / seconds, "B/s")]);
  });
  if (!data.roofs) return html("section", {}, faint("Only this machine's processor has measured roofs, so there is no plot."), table([], rows));
  const plotted = data.kernels.filter((kernel) => kernel.seconds && operations(kernel) > 0);
  return [
    html("section", {}, rooflinePlot(plotted, data.roofs),
      faint(`The roofs are this machine's: ${amount(data.roofs[0], "FLOP/s")} of f32 multiply-adds, `,
        `${amount(data.roofs[1], "B/s")} from memory, and ${amount(data.roofs[2], "B/s")} from L2 `,
        "(dashed). A larger dot is a longer time. A kernel that only moves data has no dot.")),
    html("section", { class: "narrow" }, table(["", "Time", "Arithmetic", "Data"], rows)),
  ];
}
