// Puts the chosen report on the page.

const REPORTS = JSON.parse(find("#data").textContent);

const badge = (style, text) => html("span", { class: `badge ${style}` }, text);

function showProvenance(report) {
  const basis = () => badge(report.basis, report.basis === "measured" ? "measured times" : "predicted times");
  const madeUp = () => (report.made_up.length ? [badge("made-up", `made-up ${report.made_up.join(" and ")}`)] : []);
  find("#kind").textContent = report.kind;
  find("#provenance").className = report.basis;
  find("#badges").replaceChildren(badge(report.basis, report.source), basis(), ...madeUp());
  find("#caveats").replaceChildren(...report.caveats.map((caveat) => html("li", {}, caveat)));
  find("#facts").textContent = [report.file, ...report.facts].join(" · ");
  for (const slot of document.querySelectorAll(".basis")) slot.replaceChildren(basis(), ...madeUp());
  for (const slot of document.querySelectorAll(".inputs")) slot.replaceChildren(...madeUp());
}

/** `shape` is undefined for all shapes. */
function showCharts(report, shapes, shape) {
  const cases = shapes.get(shape) ?? report.cases;
  // Times of different shapes cannot be weighed against each other, so the frontier takes one.
  const single = shape ?? shapes.keys().next().value;
  const caption = shape == null && shapes.size > 1 ? `${single}; choose another shape above.` : single;
  const nights = REPORTS.filter((night) => night.series === report.series);
  const isChosen = (item) => shape == null || item.shape === shape;
  show("#frontier", frontierChart(report, caption, shapes.get(single) ?? []));
  show("#roofline", rooflineChart(report, cases));
  show("#error-map", errorMap(report, cases));
  show("#time-trend", trendChart(report, nights, "time", isChosen));
  show("#error-trend", trendChart(report, nights.filter((night) => night.error_name === report.error_name), "error", isChosen));
}

function showReport(report) {
  const shapes = groupBy(report.cases, (item) => item.shape);
  const names = [...shapes.keys()];
  showProvenance(report);
  showWinners(report, shapes);
  setOptions(find("#shape"), [["", "all shapes"], ...names.map((name, index) => [index, name])]);
  find("#shape-choice").hidden = names.length < 2;
  find("#shape").onchange = ({ target }) => showCharts(report, shapes, names[target.value]);
  showCharts(report, shapes);
  show("#taps", tapMap(report));
  showCases(report);
}

setOptions(find("#report"), REPORTS.map((report, index) => [index, `${report.file} (${report.kind}, ${report.source})`]));
find("#report").value = REPORTS.length - 1;
find("#report").onchange = ({ target }) => showReport(REPORTS[target.value]);
find("#report-choice").hidden = REPORTS.length < 2;
showReport(REPORTS.at(-1));
