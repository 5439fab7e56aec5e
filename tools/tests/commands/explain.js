// A tour of the page that `explain.rs` makes. A step that fails throws, which shows in the browser's log.

async function until(what, holds) {
  for (let tries = 0; !holds(); tries++) {
    if (tries === 2000) throw new Error(`at ${location.hash}, it is not true that ${what}`);
    await new Promise((resume) => setTimeout(resume, 5));
  }
}

const shows = (text) => until(`the page shows ${text}`, () => document.querySelector("main").textContent.includes(text));
const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));

async function visit(address, text) {
  location.hash = address;
  await shows(text);
}

async function tour() {
  await visit("kernels/0", "onerror=console.error(1)>");
  const details = document.querySelector(".details");
  await until("the details have room", () => details.clientWidth > 0.45 * innerWidth);
  const stops = [...document.querySelectorAll("a[href], button, [tabindex='0']")];
  await until("the details are a few tabs away", () => stops.indexOf(details) < 10);
  document.querySelector("[role=listbox]").focus();
  press("ArrowDown");
  await shows("multiply(b, b)");
  await until("the address has the choice", () => location.hash === "#kernels/1");
  press("Enter");
  await until("Enter leads to the details", () => document.activeElement === details);
  await visit("kernels/2/assembly", "ropt.kernel2:");

  // The kernels 0 and 1 do the same amount of work, so their dots are close together.
  await visit("roofline", "Bound by");
  const markers = [...document.querySelectorAll(".marker")];
  await until("each marker can be clicked", () => markers.length === 3 && markers.every((marker) => {
    const { x, y, width, height } = marker.querySelector("circle").getBoundingClientRect();
    return marker.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  }));

  await visit("source", "subtract(c, c)");
  await visit("passes/1", "+module attributes");
  await visit("rewrites", "rule");
  await visit("assembly", "ropt_main:");
  document.title = "The tour is complete";
}

tour();
