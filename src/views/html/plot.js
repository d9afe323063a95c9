// A small scatter and line plot. A series is one SVG path, so many thousands of points stay cheap.

const FRAME = { left: 62, right: 545, top: 10, bottom: 288 };
const CANVAS = find("#canvas").content.firstElementChild;
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(CANVAS.namespaceURI, tag), attributes, children);

/** Round values from `low` to `high`, evenly spaced on a log scale where they span many `decades`. */
function ticksWithin(low, high, decades = Math.log10(high / low)) {
  const ticks = [];
  if (decades < 1) {
    const unit = 10 ** Math.floor(Math.log10((high - low) / 3));
    const step = unit * [1, 2, 5].find((factor) => (high - low) / (unit * factor) <= 7);
    for (let count = Math.ceil(low / step); count * step <= high; count++) ticks.push(count * step);
  } else {
    const stride = Math.ceil(decades / 8);
    for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += stride) {
      ticks.push(...(decades > 3 ? [1] : [1, 2, 5]).map((factor) => factor * 10 ** power));
    }
  }
  return ticks.filter((tick) => tick >= low && tick <= high).map((tick) => [tick, `${+tick.toPrecision(decades ? 4 : 7)}`]);
}

function logScale(values, start, end) {
  const [least, most] = extent(values);
  const margin = Math.max((most / least) ** 0.06, 1.02);
  const [low, high] = [least / margin, most * margin];
  const place = (value) => start + ((end - start) * Math.log(value / low)) / Math.log(high / low);
  return { place, low, high, ticks: ticksWithin(low, high) };
}

function linearScale(values, start, end) {
  const [least, most] = extent(values);
  const margin = 0.06 * (most - least || Math.abs(most) || 1);
  const [low, high] = [least - margin, most + margin];
  return { place: (value) => start + ((end - start) * (value - low)) / (high - low), ticks: ticksWithin(low, high, 0) };
}

/** Evenly spaced places for labels, addressed by position from 0. */
function labelScale(labels, start, end) {
  const stride = Math.ceil(labels.length / 6);
  const ticks = labels.map((label, index) => [index, label]).filter(([index]) => index % stride === 0);
  return { place: (index) => start + ((end - start) * (index + 0.5)) / labels.length, ticks };
}

function axes(x, y, xTitle, yTitle) {
  const { left, right, top, bottom } = FRAME;
  const label = (text, across, down, anchor, transform) =>
    svg("text", { x: across, y: down, "text-anchor": anchor, transform }, text);
  return [
    ...x.ticks.flatMap(([tick, text]) => [
      svg("path", { class: "grid", d: `M${x.place(tick)} ${top}V${bottom}` }),
      label(text, x.place(tick), bottom + 15, "middle"),
    ]),
    ...y.ticks.flatMap(([tick, text]) => [
      svg("path", { class: "grid", d: `M${left} ${y.place(tick)}H${right}` }),
      label(text, left - 5, y.place(tick) + 4, "end"),
    ]),
    label(xTitle, (left + right) / 2, bottom + 34, "middle"),
    label(yTitle, -(top + bottom) / 2, 11, "middle", "rotate(-90)"),
  ];
}

function drawn(series, x, y) {
  const places = series.points.map((point) => `${x.place(point.x).toFixed(1)} ${y.place(point.y).toFixed(1)}`);
  const pen = { fill: "none", stroke: series.colour, "stroke-linecap": "round", opacity: series.opacity };
  const line = { d: `M${places.join("L")}`, "stroke-width": 1.5, "stroke-dasharray": series.dashes };
  const dots = { d: [...new Set(places)].map((place) => `M${place}h0`).join(""), "stroke-width": series.size };
  return [series.line && line, series.size && dots].filter(Boolean).map((shape) => svg("path", { ...pen, ...shape }));
}

const legendKey = (name, colour, sign) => html("span", {}, html("b", { style: `color:${colour}` }, sign), name);

/** Describes the point under the pointer, and opens it on a click. */
function makeInteractive(canvas, points, x, y) {
  const tip = find("#tip");
  const nearest = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(canvas.getScreenCTM().inverse());
    let [best, reach] = [null, 12];
    for (const point of points) {
      const distance = Math.hypot(x.place(point.x) - at.x, y.place(point.y) - at.y);
      if (distance <= reach) [best, reach] = [point, distance];
    }
    return best;
  };
  canvas.addEventListener("pointermove", (event) => {
    const point = nearest(event);
    tip.hidden = !point;
    tip.textContent = point?.describe() ?? "";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - 380))}px`;
    tip.style.top = `${event.clientY + 14}px`;
  });
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("click", (event) => nearest(event)?.open?.());
}

/**
 * The plot and its legend, or null if no point can be placed.
 * A series is {name, colour, points, size, line, dashes, opacity}; a point is {x, y, describe, open}.
 * `guides(x)` gives further series that span the x axis, which takes in `xReaches` too.
 * The y axis is logarithmic unless `isLinear`. A series without a name stays out of the legend.
 */
function plot({ xTitle, yTitle, xLabels, xReaches = [], series, guides, isLinear }) {
  const canPlace = (point) => (isLinear ? point.y != null : point.y > 0) && (xLabels || point.x > 0);
  const shown = series.map((one) => ({ ...one, points: one.points.filter(canPlace) })).filter((one) => one.points.length);
  const points = shown.flatMap((one) => one.points);
  if (!points.length) return null;
  const x = xLabels
    ? labelScale(xLabels, FRAME.left, FRAME.right)
    : logScale(points.map((point) => point.x).concat(xReaches), FRAME.left, FRAME.right);
  const all = [...shown, ...(guides?.(x) ?? [])];
  const y = (isLinear ? linearScale : logScale)(all.flatMap((one) => one.points.map((point) => point.y)), FRAME.bottom, FRAME.top);
  const canvas = filled(CANVAS.cloneNode(), { "aria-label": `${yTitle} against ${xTitle}` }, [
    axes(x, y, xTitle, yTitle),
    all.flatMap((one) => drawn(one, x, y)),
  ]);
  makeInteractive(canvas, points, x, y);
  const stroke = ({ dashes }) => (dashes ? "╍" : "━");
  const key = (one) => legendKey(one.name, one.colour, one.line ? stroke(one) : "●");
  return [canvas, html("p", { class: "legend" }, all.filter((one) => "name" in one).map(key))];
}
