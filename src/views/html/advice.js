// The chart of `advise`: each operation's time as it is, and as it would be with the fixes.

function savingsChart({ operations, is_profiled }) {
  const MOST_BARS = 12;
  if (!operations.length) return null;
  const summed = (name, parts) => {
    const sum = (key) => parts.reduce((all, part) => all + part[key], 0);
    return { name, us: sum("us"), saving_us: sum("saving_us"), doubtful_us: sum("doubtful_us") };
  };
  const all = summed("all operations", operations);
  const rest = operations.length > MOST_BARS + 1 ? operations.slice(MOST_BARS) : [];
  const shown = operations.slice(0, operations.length - rest.length);
  if (rest.length) shown.push(summed(`${rest.length} others`, rest));

  const [after, doubt] = COLOURS;
  const part = (us, colour, name) =>
    html("span", { title: `${name}: ${figure(us)} µs`, style: `width:${(100 * Math.max(us, 0)) / all.us}%;background:${colour}` });
  const row = ({ name, us, saving_us, doubtful_us }) => {
    const before = html("div", {}, part(us, GREY, "before"));
    const then = html("div", {}, part(us - saving_us, after, "after"), part(doubtful_us, doubt, "doubtful saving"));
    const share = saving_us ? `${((100 * saving_us) / all.us).toFixed(1)}%` : "";
    return html("tr", {}, html("td", {}, name), html("td", { class: "bar" }, before, then), [figure(us), figure(Math.max(us - saving_us, 0)), share].map(numberCell));
  };
  const numbers = ["before, µs", "after, µs", "saving"].map(numberHeading);
  const headings = [html("th", {}, "operation"), html("th", {}), ...numbers];
  const keys = [legendKey("before", GREY, "■"), legendKey("after", after, "■")];
  if (all.doubtful_us) keys.push(legendKey("saved only by a fix that is uncertain, extrapolated or conditional", doubt, "■"));
  return [
    note(`The times before are ${is_profiled ? "the profile's" : "predicted"}. Those after are expected, not measured. A saving is a share of the whole.`),
    scrollingTable(headings, [all, ...shown].map(row)),
    html("p", { class: "legend" }, keys),
  ];
}
