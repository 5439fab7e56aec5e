// The other views, and the tabs. The address holds the view, as in #kernels/3.

function rewritesView() {
  const rows = data.passes.flatMap((pass, number) =>
    pass.counters.toSorted(([, a], [, b]) => b - a).map(([name, count]) =>
      row([html("a", { href: `#passes/${number + 1}` }, pass.name), name, count])));
  if (rows.length === 0) return html("section", {}, faint("No rule fired."));
  return html("section", {},
    faint("A rule of an e-graph only adds an equal form. The pass's difference shows which forms were kept."),
    table(["Pass", "Rule", "Times"], rows));
}

function passDetails(pass) {
  const hasOptions = pass.invocation && pass.invocation !== pass.name;
  const summary = faint(pass.summary?.replaceAll("`", ""));
  const head = [html("h2", {}, pass.name), hasOptions && html("code", {}, pass.invocation), summary];
  if (!pass.listing) return [head, html("p", {}, "It changed nothing.")];
  if (!pass.lines) return [head, listing(pass.listing)];
  const text = html("div", {}, listing(pass.listing, onlyChanges));
  const whole = (lines) => lines.filter((line) => line[0] !== "-");
  const onchange = ({ target }) => text.replaceChildren(listing(pass.listing, target.checked ? whole : onlyChanges));
  const label = html("label", {}, html("input", { type: "checkbox", onchange }), " The whole IR after this pass");
  return [head, label, faint("A line in which only the names of values differ is not marked."), text];
}

function passesView(first) {
  const passes = [
    { name: "(input)", listing: data.input, seconds: 0 },
    ...data.passes,
    { name: "(LLVM)", summary: "LLVM's passes and code generator.", listing: data.assembly, seconds: data.emitSeconds },
  ];
  const longest = greatest(passes.map((pass) => pass.seconds));
  const details = html("section", {});
  const rows = passes.map((pass, number) => {
    const bar = html("div", { class: "bar", style: `width: ${(60 * pass.seconds) / longest}px` });
    const lines = pass.lines && `+${pass.lines[0]} −${pass.lines[1]}`;
    const onkeydown = (event) => event.key === "Enter" && show(number);
    const attributes = { class: `choosable ${pass.listing ? "" : "faint"}`, tabindex: 0, onclick: () => show(number), onkeydown };
    return row([pass.name, lines, pass.seconds > 0 && amount(pass.seconds, "s"), bar], attributes);
  });
  const list = table(["Pass", "Lines", "Time", ""], rows);
  function show(number) {
    choose(list, [rows[number]]);
    details.replaceChildren(html("div", {}, passDetails(passes[number])));
    details.scrollTo(0, 0);
  }
  show(rows[first] ? first : 0);
  return [html("section", { class: "narrow" }, list), details];
}

const VIEWS = new Map([
  ["kernels", kernelsView],
  ["roofline", rooflineView],
  ["rewrites", rewritesView],
  ["passes", passesView],
  ["assembly", () => html("section", {}, listing(data.assembly))],
]);

function route() {
  const [wanted, number] = location.hash.slice(1).split("/");
  const view = VIEWS.has(wanted) ? wanted : "kernels";
  const tab = (name) => html("a", { href: `#${name}`, class: name === view ? "chosen" : "" }, name[0].toUpperCase(), name.slice(1));
  document.querySelector("nav").replaceChildren(...[...VIEWS.keys()].map(tab));
  document.querySelector("main").replaceChildren(...[VIEWS.get(view)(Number(number))].flat());
}

const total = (field) => sum(data.kernels.map((kernel) => kernel[field]));
const totals = work({ flops: total("flops"), integerOps: total("integerOps"), bytes: total("bytes"), seconds: total("seconds") });
const compileTime = amount(sum(data.passes.map((pass) => pass.seconds)) + data.emitSeconds, "s");
document.title = `${data.file} · ropt explain`;
document.querySelector("header").append(
  html("h1", {}, data.file),
  html("p", {}, `${data.target} · ${counted(data.kernels.length, "kernel")} · ${totals} · compiled in ${compileTime}`),
  html("code", { class: "faint clipped", title: data.signature }, data.signature));
addEventListener("hashchange", route);
route();
