// The header and the tabs. The address alone says what is shown, so that it can be reloaded, shared and gone back to.

/**
 * Each function builds a view: its `panes`, and perhaps a function `show`. That takes the rest of the address, and
 * returns the full address of what it then shows.
 */
const VIEWS = new Map([
  ["kernels", kernelsView],
  ["roofline", rooflineView],
  ["source", sourceView],
  ["rewrites", rewritesView],
  ["passes", passesView],
  ["assembly", () => ({ panes: [detailsPane(listing("assembly") ?? assemblyLeftOut())] })],
]);
const tabs = new Map([...VIEWS.keys()].map((name) => [name, link(name, name[0].toUpperCase() + name.slice(1))]));
let current = {};

function route() {
  const [wanted, ...rest] = location.hash.slice(1).split("/");
  const [name, main] = [VIEWS.has(wanted) ? wanted : "kernels", document.querySelector("main")];
  if (current.name !== name) {
    const followedLinkInView = main.contains(document.activeElement);
    current = { name, ...VIEWS.get(name)() };
    main.replaceChildren(...current.panes);
    tabs.forEach((tab, other) => tab.setAttribute("aria-current", other === name));
    if (followedLinkInView) focusDetails();
  }
  const address = `#${current.show?.(...rest) ?? name}`;
  // A tab leads back to what was last chosen in it.
  tabs.get(name).href = address;
  if (address !== location.hash) history.replaceState(null, "", address);
}

function header() {
  const total = (field) => sum(data.calls.map((call) => call.kernel[field] ?? 0));
  const totals = Object.fromEntries(["flops", "integer_ops", "bytes", "seconds"].map((field) => [field, total(field)]));
  const calls = data.calls.length > data.kernels.length ? ` in ${data.calls.length} calls` : "";
  return [
    html("h1", {}, data.file),
    html("p", {}, dotted([data.target, counted(data.kernels.length, "kernel") + calls, workOf(totals)])),
    html("code", { class: "faint clipped", title: data.signature }, data.signature),
    data.warnings.map((text) => html("p", { class: "warning" }, `Warning: ${text}.`)),
  ];
}

document.title = `${data.file} · ropt explain`;
filled(document.querySelector("header"), {}, header());
document.querySelector("nav").append(...tabs.values());
document.getElementById("skip").onclick = focusDetails;
addEventListener("hashchange", route);
route();
