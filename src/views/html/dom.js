// Building blocks. Text from a report enters the page only as text nodes, never as markup.

const find = (selector) => document.querySelector(selector);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child != null) node.append(child);
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const note = (text) => html("p", { class: "quiet" }, text);
const numberCell = (text) => html("td", { class: "number" }, text);
const numberHeading = (title) => html("th", { class: "number" }, title);

/** A table that scrolls sideways where the page is too narrow. `headings` may be null. */
function scrollingTable(headings, rows, attributes = {}) {
  const head = headings && html("thead", {}, html("tr", {}, headings));
  return html("div", { class: "scroll" }, html("table", attributes, head, html("tbody", {}, rows)));
}

/** Three significant digits or the whole part, and a dash for what was not obtained. */
function figure(value) {
  if (value == null) return "–";
  if (value >= 1000) return value.toFixed(0);
  return value !== 0 && value < 1e-4 ? value.toExponential(2) : value.toPrecision(3);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

function median(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function setOptions(select, options) {
  select.replaceChildren();
  filled(select, {}, options.map(([value, label]) => html("option", { value }, label)));
}

/** Fills a section, or hides it if there is nothing to show. */
function show(id, content) {
  find(id).hidden = content == null;
  find(`${id} .body`).replaceChildren(...(content ?? []));
}
