// The charts of a whole model: where its error arises, and where its time goes.

/** What ran, what the reference gave, and what the times leave out. */
function aboutModel({ cases, model: { reference, left_out } }) {
  const sentences = [
    cases[0]?.shape,
    reference?.perplexity && `The reference's perplexity is ${reference.perplexity.toFixed(3)}`,
    reference?.top_labels?.length <= 3 && `The reference's top class is ${reference.top_labels.join("; ")}`,
    left_out.length && `The times leave out ${left_out.join("; ")}`,
  ];
  return sentences.filter(Boolean).map((sentence) => `${sentence}.`).join(" ");
}

/** Winners come first, so that a chart that cannot hold every variant still has them. */
function leadingVariants(cases, most) {
  const shown = [...cases].sort((a, b) => b.winner - a.winner).slice(0, most);
  return [shown, cases.length > most ? ` This shows ${most} of ${cases.length} variants.` : ""];
}

function depthChart(report, cases) {
  const DASHES = [null, "5 4"];
  const [variants, cut] = leadingVariants(cases.filter((item) => item.taps.length), COLOURS.length * DASHES.length);
  if (!variants.length) return null;
  const series = variants.map((item, index) => ({
    name: item.variant,
    colour: COLOURS[index % COLOURS.length],
    dashes: DASHES[Math.floor(index / COLOURS.length)],
    line: true,
    size: 4,
    points: item.taps.map(([layer, y], x) => ({ x, y, describe: () => `${item.variant}\n${layer}: ${figure(y)}` })),
  }));
  const layers = variants.reduce((most, item) => (item.taps.length > most.length ? item.taps : most), []);
  const chart = plot({ xTitle: "layer", yTitle: report.error_name, xLabels: layers.map(([layer]) => layer), series });
  return chart && [note(`The error of each layer's output includes that of the layers before it.${cut}`), ...chart];
}

/** Each variant has one bar, in which the costliest operations or parts have their own colours. */
function breakdownChart(cases, key) {
  const [variants, cut] = leadingVariants(cases.filter((item) => Object.keys(item[key] ?? {}).length > 1), 30);
  if (!variants.length) return null;
  const sum = (times) => times.reduce((all, [, us]) => all + us, 0);
  const timesOf = (item) => Object.entries(item[key]);
  const kinds = [...groupBy(variants.flatMap(timesOf), ([name]) => name)].sort((a, b) => sum(b[1]) - sum(a[1])).map(([name]) => name);
  const colour = (name) => COLOURS[kinds.indexOf(name)] ?? GREY;
  const longest = extent(variants.map((item) => sum(timesOf(item))))[1];
  const row = (item) => {
    const total = sum(timesOf(item));
    const part = (name) => {
      const us = item[key][name];
      const title = `${name}: ${figure(us)} µs, ${((100 * us) / total).toFixed(0)}%`;
      return html("span", { title, style: `width:${(100 * us) / longest}%;background:${colour(name)}` });
    };
    const bar = html("div", {}, kinds.filter((name) => name in item[key]).map(part));
    return html("tr", {}, html("td", {}, item.variant), html("td", { class: "bar" }, bar), numberCell(figure(total)));
  };
  const keys = kinds.slice(0, COLOURS.length).map((name) => legendKey(name, colour(name), "■"));
  if (kinds.length > COLOURS.length) keys.push(legendKey("others", GREY, "■"));
  return [
    note(`The bars show the predicted µs of one inference. Point at a colour for its figures.${cut}`),
    scrollingTable(null, variants.map(row)),
    html("p", { class: "legend" }, keys),
  ];
}
