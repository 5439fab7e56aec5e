// From the lines of the source to the kernels that compute them.

/** A line's number, with its file if that is not the input, and its text. */
function sourceCells({ file, line, text }) {
  return [file === data.file ? line || "" : `${file}:${line}`, text];
}

function sourceView() {
  if (data.sources.length === 0) return { panes: [detailsPane(faint("No kernel has a known place in the source."))] };
  const calls = data.sources.map(() => new Set());
  data.ops.forEach((op) => op.sources.forEach((position) => calls[position].add(op.call)));
  const rows = data.sources.map((source, position) => {
    const links = [...calls[position]].map((call) => link(callAddress(call), call.kernel.number));
    return row([...sourceCells(source), commaSeparated(links)]);
  });
  const note = faint("Parameters, constants, unused ops and ops that run as plain loops are in no kernel, and are not listed.");
  return { panes: [detailsPane(note, table(["Line", "Source", "Kernels"], rows, { class: "source all" }))] };
}
