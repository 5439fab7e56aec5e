// Building blocks. A string becomes a text node, never markup.

const data = JSON.parse(document.getElementById("data").textContent);

/** Children may be nested in arrays. Those that are null, false or empty are left out. */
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
const link = (address, ...children) => html("a", { href: `#${address}` }, children);
const row = (cells, attributes = {}) => html("tr", attributes, cells.map((cell) => html("td", {}, cell)));
const table = (heads, rows, attributes = {}) =>
  html("table", attributes, heads.length > 0 && html("tr", {}, heads.map((head) => html("th", {}, head))), rows);
/** A bar for a share between 0 and 1. */
const bar = (share) => html("span", { class: "bar" }, html("span", { style: `width: ${100 * Math.min(share, 1)}%` }));
/** The pane that the skip button leads to. It scrolls by keyboard. */
const detailsPane = (...children) => html("section", { class: "details", tabindex: 0, "aria-label": "Details" }, children);
const focusDetails = () => document.querySelector(".details").focus();

const sum = (values) => values.reduce((total, value) => total + value, 0);
const greatest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
const dotted = (parts) => parts.filter(Boolean).join(" · ");
const commaSeparated = (elements) => elements.map((element, at) => [at > 0 && ", ", element]);

/** 1500 and "B" give "1.5 kB". */
function amount(value, unit) {
  const prefixes = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];
  const rounded = Number(value.toPrecision(3));
  const power = value > 0 ? Math.max(-3, Math.min(5, Math.floor(Math.log10(rounded) / 3))) : 0;
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${prefixes[power + 3]}${unit}`.trim();
}

/**
 * Makes `list` one stop for the Tab key, in which a click or the arrow keys choose among `options`, and Enter goes on
 * to the details. Choosing only changes the address, to `addressOf(position)`.
 *
 * Returns the function with which a view marks the option that the address names.
 */
function makeListbox(list, label, options, addressOf) {
  let chosen;
  function onkeydown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") return focusDetails();
    const steps = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
    if (!(event.key in steps)) return;
    event.preventDefault();
    mark(Math.max(0, Math.min(options.length - 1, chosen + steps[event.key])));
    // The Back button should not have to undo each key.
    location.replace(`#${addressOf(chosen)}`);
  }
  function mark(position) {
    const [option, block] = [options[position], chosen === undefined ? "center" : "nearest"];
    options[chosen]?.setAttribute("aria-selected", false);
    option.setAttribute("aria-selected", true);
    list.setAttribute("aria-activedescendant", option.id);
    option.scrollIntoView({ block });
    chosen = position;
  }
  filled(list, { role: "listbox", tabindex: 0, "aria-label": label, onkeydown }, []);
  options.forEach((option, position) => {
    const onclick = () => (location.hash = addressOf(position));
    filled(option, { role: "option", id: `option${position}`, "aria-selected": false, onclick }, []);
  });
  return mark;
}

/** Links of which the one called `current` is marked. `tabs` maps names to titles. */
function tabLinks(tabs, current, addressOf) {
  return [...tabs].map(([name, title]) => filled(link(addressOf(name), title), { "aria-current": name === current }, []));
}

/** Refills a pane. If a tab in it had the keyboard's focus, the current tab gets it back. */
function refill(pane, ...children) {
  const hadFocus = pane.contains(document.activeElement) && pane !== document.activeElement;
  pane.replaceChildren(html("div", {}, children));
  pane.scrollTo(0, 0);
  if (hadFocus) (pane.querySelector("[aria-current=true]") ?? pane).focus();
}
