// A run of the user's own program: its figures beside the source, and its error along the calls.

const tensorText = (tensor) => `${tensor.dtype} [${tensor.shape.join(", ")}] ${tensor.memory}`;

function formText(row) {
  const tensors = [row.inputs, row.outputs].map((side) => side.map(tensorText).join(", ")).filter(Boolean);
  const compute = row.fidelity && `${row.fidelity}${row.fp32_acc ? ", fp32 accumulation" : ""}`;
  const others = row.forms.length > 1 && `and ${row.forms.length - 1} other forms`;
  return [tensors.join(" → "), compute, row.config && JSON.stringify(row.config), others].filter(Boolean).join("\n");
}

/** A figure over a bar of its share of the largest. */
function gauge(value, most, kind, mark = "") {
  const share = most > 0 && value > 0 ? (100 * value) / most : 0;
  return html("td", { class: `number gauge ${kind}`, style: `--share:${share}%` }, value === 0 ? "0" : figure(value), mark);
}

function sourceTables(rows) {
  const most = (key) => extent(rows.map((row) => row[key] ?? 0))[1];
  const [error, accumulated, time] = ["rel_l2", "accumulated_rel_l2", "predicted_us"].map(most);
  const header = ["line", "source", "operation", "calls", "rel_l2", "accumulated", "predicted µs", "L1 KiB"];
  const line = (calls) =>
    calls.map((row, index) => {
      const remarks = [row.error, row.inexact && `Not exact: ${row.inexact}`, ...row.traps.map((trap) => `Trap: ${trap}`)];
      return html(
        "tr",
        { class: index ? null : "first" },
        index ? [] : [html("td", { class: "number quiet", rowspan: calls.length }, String(row.line)), html("td", { class: "code", rowspan: calls.length }, row.source)],
        html("td", { class: "name", title: formText(row) }, row.operation.replace(/^ttnn\./, ""), row.fidelity && html("span", { class: "quiet" }, ` ${row.fidelity}`),
          remarks.filter(Boolean).map((remark) => html("small", { class: "bad" }, remark))),
        numberCell(String(row.calls)),
        gauge(row.rel_l2, error, "error"),
        gauge(row.accumulated_rel_l2, accumulated, "error"),
        gauge(row.predicted_us, time, "predicted", row.extrapolated ? "*" : ""),
        numberCell(row.l1_bytes ? (row.l1_bytes / 1024).toFixed(0) : "–"),
      );
    });
  return [...groupBy(rows, (row) => row.file)].flatMap(([file, own]) => {
    const lines = [...groupBy(own.sort((a, b) => a.line - b.line), (row) => row.line).values()];
    const headings = header.map((name, index) => html("th", { class: index > 2 ? "number" : null }, name));
    return [html("h3", {}, file), scrollingTable(headings, lines.flatMap(line))];
  });
}

function errorAlongCalls({ rows, moments }) {
  const byIndex = new Map(rows.map((row) => [row.index, row]));
  const points = (key) =>
    moments.map((moment, x) => {
      const row = byIndex.get(moment.row) ?? {};
      return { x, y: moment[key], describe: () => `call ${moment.call}: ${row.operation}\n${row.file}:${row.line}\n${key}: ${figure(moment[key])}` };
    });
  const series = [
    { name: "accumulated", colour: COLOURS[0], line: true, size: 3, points: points("accumulated_rel_l2") },
    { name: "the call's own", colour: COLOURS[1], size: 3, points: points("rel_l2") },
  ];
  return plot({ xTitle: "call", yTitle: "rel_l2", xLabels: moments.map((moment) => String(moment.call)), series });
}

function showProgram(program) {
  show("#verdict", program && program.verdicts.map((sentence, index) => html("p", { class: index || !program.is_sound ? "bad" : null }, sentence)));
  show("#along-calls", program && errorAlongCalls(program));
  show("#source", program && [note("Point at an operation for its tensors and settings."), ...sourceTables(program.rows)]);
}
