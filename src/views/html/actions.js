// A robot policy's actions: each group's errors, and its trajectory beside the reference's.

function groupTable(groups) {
  const columns = { worst_error: "worst error", typical_error: "typical error", seed_spread: "seed spread", rel_l2: "rel_l2" };
  const headings = [html("th", {}, "group"), ...Object.values(columns).map(numberHeading)];
  const line = (group) =>
    html("tr", {}, html("td", { class: "name" }, group.name), Object.keys(columns).map((key) => numberCell(figure(group[key]))));
  return scrollingTable(headings, groups.map(line));
}

/** Each dimension has a colour, with a line for the reference and dots for the variant. */
function trajectoryChart(reference, own, units) {
  const series = reference.trajectory.flatMap((wanted, dimension) => {
    const got = own?.trajectory[dimension] ?? [];
    const describe = (step) => () =>
      `${reference.name}, dimension ${dimension}, step ${step}\nreference ${wanted[step]}\nvariant ${got[step] ?? "–"}`;
    const points = (values) => values.map((y, x) => ({ x, y, describe: describe(x) }));
    const colour = COLOURS[dimension % COLOURS.length];
    const dashes = [null, "5 4", "1 4"][Math.floor(dimension / COLOURS.length) % 3];
    return [
      { name: `${dimension}`, colour, line: true, dashes, points: points(wanted) },
      { colour, size: 5, points: points(got) },
    ];
  });
  const xLabels = Array.from({ length: reference.steps }, (_, step) => `${step}`);
  const yTitle = reference.relative ? `offset from the state, in ${units}` : units;
  const chart = plot({ xTitle: "step", yTitle, xLabels, series, isLinear: true });
  return html("div", {}, html("h3", {}, reference.name), chart ?? []);
}

function actionCharts(report) {
  const actions = report.model?.actions;
  const [variants] = leadingVariants(report.cases.filter((item) => item.action_groups?.length), Infinity);
  if (!actions || !variants.length) return null;
  const units = actions.in_robot_units ? "the robot's units" : "normalised units";
  const body = html("div", {});
  const draw = ({ action_groups: groups }) =>
    body.replaceChildren(
      groupTable(groups),
      note("The lines are the reference's actions for the first observation and seed, and the dots are the variant's. The legend numbers the dimensions."),
      html("div", { class: "charts" }, actions.groups.map((group, index) => trajectoryChart(group, groups[index], units))),
    );
  const choice = html("select", { change: ({ target }) => draw(variants[target.value]) });
  setOptions(choice, variants.map((item, index) => [index, `${item.variant} (${item.status})`]));
  draw(variants[0]);
  const about = `The errors are ${report.model.action_scope}. The reference's own actions differ between seeds by the seed spread, so an error far below it is harmless.`;
  return [note(about), html("label", {}, "Variant ", choice), body];
}
