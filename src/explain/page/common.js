// Building blocks. A string becomes a text node, never markup.

const data = JSON.parse(document.getElementById("data").textContent);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const faint = (...children) => html("p", { class: "faint" }, children);
const row = (cells, attributes = {}) => html("tr", attributes, cells.map((cell) => html("td", {}, cell)));
const table = (heads, rows) => html("table", {}, html("tr", {}, heads.map((head) => html("th", {}, head))), rows);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const greatest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** 1500 and "B" give "1.5 kB". */
function amount(value, unit) {
  const prefixes = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];
  const rounded = Number(value.toPrecision(3));
  const power = value > 0 ? Math.max(-3, Math.min(5, Math.floor(Math.log10(rounded) / 3))) : 0;
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${prefixes[power + 3]}${unit}`.trim();
}

/** Makes `elements` the only chosen ones under `root`. */
function choose(root, elements) {
  root.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
  elements.forEach((element) => element.classList.add("chosen"));
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).text()).split("\n");
}

/** The lines near a change, and a line starting with "@" for each run of the others. */
function onlyChanges(lines) {
  const CONTEXT = 3;
  const isChange = (line) => line[0] !== " ";
  const kept = [];
  let skipped = 0;
  const closeGap = () => skipped && kept.push(`@ ⋯ ${counted(skipped, "line")}`);
  lines.forEach((line, at) => {
    if (!lines.slice(Math.max(0, at - CONTEXT), at + CONTEXT + 1).some(isChange)) return skipped++;
    closeGap();
    skipped = 0;
    kept.push(line);
  });
  closeGap();
  return kept;
}

/** Shows a packed listing a part at a time, so that no length can freeze the page. */
function listing(packed, select = (lines) => lines) {
  const PART = 2000;
  const classes = { "+": "added", "-": "removed", "@": "gap", " ": "" };
  const [text, more] = [html("pre", {}), html("button", { hidden: "" })];
  unpack(packed).then(select).then((lines) => {
    more.onclick = () => {
      const part = lines.splice(0, PART);
      filled(text, {}, part.map((line) => html("div", { class: classes[line[0]] }, line.replace(/^@/, " "))));
      more.textContent = `Show more (${counted(lines.length, "line")} left)`;
      more.hidden = lines.length === 0;
    };
    more.onclick();
  });
  return html("div", {}, text, more);
}
