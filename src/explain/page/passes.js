// The rules that fired, and the IR after each pass. The address is #passes/12, or #passes/12/whole.

function rewritesView() {
  const rows = data.passes.flatMap((pass, at) =>
    Object.entries(pass.counters).sort(([, a], [, b]) => b - a).map(([name, count]) =>
      row([link(`passes/${at + 1}`, pass.name), name, count])));
  if (rows.length === 0) return { panes: [detailsPane(faint("No rule fired."))] };
  const note = faint("A rule of an e-graph only adds an equal form. The pass's difference shows which forms were kept.");
  return { panes: [detailsPane(note, table(["Pass", "Rule", "Times"], rows))] };
}

/** The command that prints the IR after the first `count` passes. */
function commandFor(count) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const pipeline = data.passes.slice(0, count).map((pass) => pass.invocation).join(",");
  return `ropt-opt ${count > 0 ? `-p ${quoted(pipeline)} ` : ""}-- ${quoted(data.file)}`;
}

function passDetails(pass, number, part, addressOf) {
  const hasOptions = pass.invocation && pass.invocation !== pass.name;
  const head = [html("h2", {}, pass.name), hasOptions && html("code", {}, pass.invocation), faint(pass.summary?.replaceAll("`", ""))];
  if (!pass.has_changed) return [head, html("p", {}, "It changed nothing.")];
  if (number > data.passes.length) return [head, listing("assembly") ?? assemblyLeftOut()];
  const isWhole = part === "whole" || number === 0;
  const text = listing(`passes/${number}`, isWhole ? withoutRemoved : onlyChanges);
  if (!text) return [head, leftOut("This command prints it:"), html("code", {}, commandFor(number))];
  if (number === 0) return [head, text];
  return [
    head,
    html("nav", { "aria-label": "Parts" }, tabLinks([["changes", "Changes"], ["whole", "Whole IR"]], part, addressOf)),
    faint("A line in which only the names of values differ is not marked."),
    text,
  ];
}

function passesView() {
  const passes = [
    { name: "(input)", has_changed: true, seconds: 0 },
    ...data.passes,
    { name: "(LLVM)", summary: "LLVM's passes and code generator.", has_changed: true, seconds: data.emit_seconds },
  ];
  const longest = greatest(passes.map((pass) => pass.seconds));
  const rows = passes.map(({ name, lines_added, lines_removed, seconds, has_changed }) => {
    const lines = Number.isInteger(lines_added) && `+${lines_added} −${lines_removed}`;
    return row([name, lines, seconds > 0 && amount(seconds, "s"), bar(seconds / longest)], { class: has_changed ? "" : "faint" });
  });
  const list = html("section", { class: "list passes" }, table(["Pass", "Lines", "Time", ""], rows, { role: "presentation" }));
  const details = detailsPane();
  const addressOf = (number, part) => `passes/${number}${part === "whole" ? "/whole" : ""}`;
  let part;
  const mark = makeListbox(list, "Passes", rows, (number) => addressOf(number, part));
  function show(wanted, wantedPart) {
    const number = passes[Number(wanted)] ? Number(wanted) : 0;
    part = wantedPart === "whole" ? "whole" : "changes";
    mark(number);
    refill(details, passDetails(passes[number], number, part, (other) => addressOf(number, other)));
    return addressOf(number, part);
  }
  return { panes: [list, details], show };
}
