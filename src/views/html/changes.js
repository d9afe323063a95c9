// What `compare` finds between a report and the night before.

function changeList({ since, conclusion, is_regression, context, sections }) {
  const row = ([id, change]) => html("tr", {}, html("td", { class: "name" }, breakable(id)), html("td", { class: "name" }, change));
  const listed = ({ title, is_regression, cases, left_out, command }) =>
    html(
      "details",
      { open: is_regression ? "" : null },
      html("summary", { class: is_regression ? "bad" : null }, title),
      scrollingTable(null, cases.map(row)),
      left_out ? note(`gr00t-bench compare --all lists the other ${left_out}.`) : null,
      command && [note("This command measures them again:"), html("pre", {}, command)],
    );
  const regressionsFirst = [...sections].sort((a, b) => b.is_regression - a.is_regression);
  return [
    html("h2", { class: is_regression ? "bad" : null }, `Since ${since}: ${conclusion}`),
    ...regressionsFirst.map(listed),
    html("details", {}, html("summary", {}, "what was compared"), html("ul", {}, context.map((line) => html("li", {}, line)))),
  ];
}
