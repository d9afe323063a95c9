// The charts. Each takes a report and some of its cases, and gives a section's content or null.

// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const GREY = "#8c959f";
const ROOF_COLOURS = ["#cc79a7", "#d55e00", "#56b4e9", GREY];
const DTYPES = ["bf16", "bfp8", "bfp4"];
const FIDELITIES = ["LoFi", "HiFi2", "HiFi3", "HiFi4"];
const SHORT_SUMS =
  "With 16-bit (bf16) sums, HiFi2 can be worse than LoFi. Their rounding favours larger values, so a long sum comes " +
  "out too large. LoFi drops low bits, which shrinks each product and cancels part of that. Turn on fp32_acc before " +
  "you raise the fidelity.";

const isContender = (item) => item.status === "ok" && !item.baseline;

function pointOf(report, item, x, y) {
  const describe = () =>
    `${item.id}\n${item.status}, ${figure(item.time)} µs ${report.basis}, ${report.error_name} ${figure(item.error)}`;
  return { x, y, describe, open: () => showConfig(item) };
}

/** The `ok` cases by dtype, over the others in grey. */
function scatter(cases, point) {
  const size = cases.length > 2000 ? 4 : 7;
  const failed = cases.filter((item) => item.status !== "ok");
  const byDtype = [...groupBy(cases.filter(isContender), (item) => item.dtype)];
  return [
    { name: "not ok", colour: GREY, opacity: 0.5, size, points: failed.map(point) },
    ...byDtype.map(([dtype, items]) => {
      const colour = COLOURS[DTYPES.includes(dtype) ? DTYPES.indexOf(dtype) : DTYPES.length];
      return { name: dtype ?? "mixed", colour, opacity: 0.75, size, points: items.map(point) };
    }),
  ];
}

/** The cases that no other beats in both time and error, fastest first. */
function frontierOf(cases) {
  let leastError = Infinity;
  return cases
    .filter((item) => item.time > 0 && item.error != null && !item.baseline)
    .filter((item) => item.status === "ok" || item.status === "inaccurate")
    .sort((a, b) => a.time - b.time || a.error - b.error)
    .filter((item) => item.error < leastError && (leastError = item.error) >= 0);
}

function timeAgainstError(report, cases, xTitle, timeOf, frontier) {
  const point = (item) => pointOf(report, item, timeOf(item), item.error);
  const series = [
    { name: "frontier", colour: "currentColor", line: true, points: frontier.map(point) },
    { name: "winner", colour: "currentColor", size: 13, points: cases.filter((item) => item.winner).map(point) },
    ...scatter(cases, point),
  ];
  return plot({ xTitle, yTitle: report.error_name, series }) ?? [note("No case has both a time and an error above zero.")];
}

function frontierChart(report, cases) {
  const shapes = groupBy(cases.filter((item) => item.time > 0 && !item.baseline), (item) => item.shape);
  if (shapes.size < 2) {
    const chart = timeAgainstError(report, cases, `${report.basis} µs`, (item) => item.time, frontierOf(cases));
    return [note("The frontier joins the cases that no other beats in both time and error."), ...chart];
  }
  // Times of different shapes cannot be weighed against each other, so each shape is scaled.
  const fastest = new Map([...shapes].map(([shape, items]) => [shape, extent(items.map((item) => item.time))[0]]));
  const xTitle = `${report.basis} time, as a multiple of the shape's fastest case`;
  const chart = timeAgainstError(report, cases, xTitle, (item) => item.time / fastest.get(item.shape), []);
  return [note(`This shows ${shapes.size} shapes together. Choose one to see its frontier.`), ...chart];
}

function rooflineChart(report, cases) {
  const used = new Set(cases.map((item) => item.fidelity));
  const peaks = report.peaks.filter(([fidelity]) => used.has(fidelity));
  const dram = (intensity) => (intensity * report.dram_gbs) / 1000;
  const roof = (x) => ([fidelity, peak], index) => {
    const ridge = Math.max(peak / dram(1), x.low);
    const points = [x.low, ridge, x.high].map((at) => ({ x: at, y: Math.min(peak, dram(at)) }));
    const name = `${fidelity} peak ${peak.toFixed(0)}`;
    return { name, colour: ROOF_COLOURS[index], line: true, dashes: "5 4", points };
  };
  const chart = plot({
    xTitle: "FLOP per byte, with each tensor moved once",
    yTitle: `${report.basis} TFLOPS`,
    series: scatter(cases, (item) => pointOf(report, item, item.intensity, item.tflops)),
    xReaches: peaks.map(([, peak]) => (1.5 * peak) / dram(1)),
    guides: (x) => peaks.map(roof(x)),
  });
  const inL1 = cases.some((item) => item.placement?.includes("l1")) ? " A case with tensors in L1 can beat DRAM's." : "";
  return chart && [note(`The roofs are the whole grid's peak, and DRAM at ${report.dram_gbs} GB/s.${inL1}`), ...chart];
}

/** A table shaded from the least error to the greatest, and red only for failure. A cell is {value, remark, fails}, or null. */
function heatTable(corner, columns, rows) {
  const values = rows.flatMap(([, cells]) => cells.map((cell) => cell?.value)).filter((value) => value > 0);
  const [low, high] = extent(values);
  const cellOf = (cell) => {
    if (cell?.value == null) return html("td", { class: "empty" }, "–");
    const share = cell.value > low ? Math.log(cell.value / low) / Math.log(high / low) : 0;
    const style = `background:hsl(${cell.fails ? 8 : 205} 85% ${92 - 22 * share}%)`;
    return html("td", { style }, figure(cell.value), cell.remark && html("small", {}, cell.remark));
  };
  const headings = [corner, ...columns].map((title) => html("th", {}, title));
  const line = ([name, cells]) => html("tr", {}, html("td", {}, name), cells.map(cellOf));
  return scrollingTable(headings, rows.map(line), { class: "heat" });
}

function errorMap(report, cases) {
  const scored = cases.filter((item) => item.error != null && item.dtype && item.fidelity && !item.baseline);
  if (!scored.length) return null;
  const fidelities = FIDELITIES.filter((name) => scored.some((item) => item.fidelity === name));
  const cell = (items) =>
    items && {
      value: median(items.map((item) => item.error)),
      remark: `${items.filter(isContender).length} of ${items.length} ok`,
      fails: !items.some(isContender),
    };
  const rows = [...groupBy(scored, (item) => `${item.dtype}, ${item.accumulation} sums`)].sort().map(([setting, items]) => {
    const byFidelity = groupBy(items, (item) => item.fidelity);
    return [setting, fidelities.map((name) => cell(byFidelity.get(name)))];
  });
  const hasShortSums = fidelities.length > 1 && scored.some((item) => item.accumulation === "bf16");
  return [
    note(`Each cell is the median ${report.error_name} of the cases at that setting. A red cell has no ok case.`),
    heatTable("dtype, accumulation", fidelities, rows),
    ...(hasShortSums ? [note(SHORT_SUMS)] : []),
  ];
}

function tapMap(report) {
  const MOST_VARIANTS = 100;
  const variants = report.cases.filter((item) => item.taps.length);
  if (!variants.length) return null;
  const shown = variants.slice(0, MOST_VARIANTS);
  const taps = [...new Set(shown.flatMap((item) => item.taps.map(([tap]) => tap)))];
  const rows = shown.map((item) => {
    const errors = new Map(item.taps);
    return [item.id.replace(/^variant_/, ""), taps.map((tap) => ({ value: errors.get(tap) }))];
  });
  const cut = variants.length > shown.length ? ` The first ${shown.length} of ${variants.length} variants.` : "";
  return [
    note(`${report.error_name} against the reference at each tap, in the order in which they are computed.${cut}`),
    heatTable("variant", taps.map((tap) => tap.replace(/[_.]/, "\n")), rows),
  ];
}

/**
 * How `key` (time or error) moved over `nights`: the geometric mean, over the cases that have it in
 * every night, of its ratio to the first night. The cases that moved furthest are drawn beside it.
 */
function trendChart(report, nights, key, isChosen) {
  if (nights.length < 2) return null;
  const values = nights.map((night) => new Map(night.cases.map((item) => [item.id, item[key]])));
  const ids = report.cases.filter(isChosen).map((item) => item.id).filter((id) => values.every((night) => night.get(id) > 0));
  if (!ids.length) return [note(`No case here has a ${key} in all ${nights.length} reports.`)];
  const ratio = (id, night) => values[night].get(id) / values[0].get(id);
  const line = (name, colour, size, ratioAt) => {
    const points = nights.map((night, x) => {
      const y = 100 * ratioAt(x);
      return { x, y, describe: () => `${name}\n${night.file}: ${y.toFixed(1)}%` };
    });
    return { name, colour, size, line: true, points };
  };
  const mean = (night) => Math.exp(ids.reduce((sum, id) => sum + Math.log(ratio(id, night)), 0) / ids.length);
  const last = nights.length - 1;
  const byChange = [...ids].sort((a, b) => ratio(a, last) - ratio(b, last));
  const [best, worst] = [byChange[0], byChange.at(-1)];
  const series = [
    ...(ratio(worst, last) > 1 ? [line(worst, COLOURS[5], 5, (night) => ratio(worst, night))] : []),
    ...(ratio(best, last) < 1 ? [line(best, COLOURS[2], 5, (night) => ratio(best, night))] : []),
    line(`mean of ${ids.length} cases`, COLOURS[0], 8, mean),
  ];
  const days = nights.map((night) => night.started.slice(0, 10));
  const isDaily = days.every(Boolean) && new Set(days).size === days.length;
  const xLabels = isDaily ? days : nights.map((night) => night.file.slice(-14));
  const what = key === "time" ? `${report.basis} time` : report.error_name;
  return [
    note("The lines are the geometric mean, and the cases that rose and fell most."),
    ...plot({ xTitle: "report", yTitle: `${what}, % of the first`, xLabels, series }),
  ];
}
