// Puts the chosen report on the page.

const REPORTS = JSON.parse(find("#data").textContent);

function showHeading(report) {
  find("#kind").textContent = report.kind;
  const { source, checkpoint, model, program, part } = report.subject;
  find("#subject").textContent = [source ?? checkpoint ?? model ?? program, part].filter(Boolean).join(", ");
  find("#model").hidden = !report.model;
  find("#model").textContent = report.model ? aboutModel(report) : "";
  find("#facts").textContent = [report.file, ...report.facts].join(" · ");
  show("#changes", report.changes && changeList(report.changes));
  find("#caveats").replaceChildren(...report.caveats.map((caveat) => html("li", {}, caveat)));
  find("#caveats").hidden = !report.caveats.length;
}

/** `shape` is undefined for all shapes. */
function showCharts(report, shapes, shape) {
  const cases = shapes.get(shape) ?? report.cases;
  const nights = REPORTS.filter((night) => night.series === report.series);
  const isChosen = (item) => shape == null || item.shape === shape;
  const isSweep = !report.program;
  show("#frontier", isSweep && report.is_scored ? frontierChart(report, cases) : null);
  show("#depth", report.kind === "model" ? depthChart(report, cases) : null);
  show("#operations", breakdownChart(cases, "operations"));
  show("#parts", breakdownChart(cases, "parts"));
  show("#roofline", rooflineChart(report, cases));
  show("#error-map", isSweep ? errorMap(report, cases) : null);
  show("#time-trend", trendChart(report, nights, "time", isChosen));
  show("#error-trend", trendChart(report, nights.filter((night) => night.error_name === report.error_name), "error", isChosen));
}

function showReport(report) {
  const shapes = groupBy(report.cases, (item) => item.shape);
  const names = [...shapes.keys()];
  showHeading(report);
  find("#advice").hidden = !report.advice;
  find("#advice pre").textContent = report.advice?.text ?? "";
  show("#savings", report.advice && savingsChart(report.advice));
  find("#winners").hidden = Boolean(report.advice || report.program);
  find("#cases").hidden = Boolean(report.program);
  showProgram(report.program);
  const rule = report.is_scored ? " that is accurate enough" : ". Accuracy was not checked";
  find("#winners .rule").textContent = `Each shape's winner is its fastest case${rule}.`;
  showWinners(report, shapes);
  setOptions(find("#shape"), [["", "all shapes"], ...names.map((name, index) => [index, name])]);
  find("#shape-choice").hidden = names.length < 2 || Boolean(report.program);
  find("#shape").onchange = ({ target }) => showCharts(report, shapes, names[target.value]);
  showCharts(report, shapes);
  show("#actions", actionCharts(report));
  show("#taps", report.kind === "model" ? null : tapMap(report));
  showCases(report);
}

setOptions(find("#report"), REPORTS.map((report, index) => [index, `${report.file} (${report.kind}, ${report.source})`]));
find("#report").value = REPORTS.length - 1;
find("#report").onchange = ({ target }) => showReport(REPORTS[target.value]);
find("#report-choice").hidden = REPORTS.length < 2;
showReport(REPORTS.at(-1));
