// Long texts: IR and assembly. Each line starts with "+", "-" or a space.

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

const withoutRemoved = (lines) => lines.filter((line) => line[0] !== "-");

/** Shows a listing a part at a time, so that no length can freeze the page. Undefined if the page does not have it. */
function listing(name, select = (lines) => lines) {
  const PART = 2000;
  if (!(name in data.listings)) return undefined;
  const classes = { "+": "added", "-": "removed", "@": "gap", " ": "" };
  const [text, more] = [html("pre", {}), html("button", { hidden: "" })];
  unpack(data.listings[name]).then(select).then((lines) => {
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

const leftOut = (remedy) => html("p", {}, "This text was left out to keep the page small. ", remedy);
const assemblyLeftOut = () => leftOut("ropt compile --emit asm prints the assembly.");
