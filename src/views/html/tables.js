// The table of winners, the table of all cases, and the config to copy.

/** Only one page of rows is in the document, however many cases there are. */
const PAGE_ROWS = 100;

/** Lets a long id wrap after its slashes. */
const breakable = (id) => id.split(/(?<=\/)/).flatMap((part) => [part, html("wbr", {})]);

function showConfig(item) {
  const block = ([title, text]) => {
    const code = html("pre", {}, text);
    const copy = async ({ target }) => {
      getSelection().selectAllChildren(code);
      // The clipboard API is absent on pages served over plain HTTP.
      const write = navigator.clipboard?.writeText(text) ?? Promise.reject();
      const isCopied = await write.then(() => true, () => document.execCommand("copy"));
      target.textContent = isCopied ? "Copied" : "Press Ctrl+C";
    };
    return [html("p", {}, `${title} `, html("button", { click: copy }, "Copy")), code];
  };
  const forms = [["ttnn", item.python], ["JSON", JSON.stringify(item.config)]].filter(([, text]) => text);
  find("#config h2").textContent = item.id;
  find("#config .body").replaceChildren(...forms.flatMap(block));
  find("#config").showModal();
}

function columnsOf(report) {
  const number = (key, title, style = "", format = figure) => ({
    key, title, style: "number",
    cell: (item) => html("td", { class: `number ${style}` }, item[key] == null ? "–" : format(item[key], item)),
  });
  const text = (key, title = key) => ({ key, title, cell: (item) => html("td", {}, item[key] ?? "–") });
  const time = (value, item) => [
    `${report.basis === "predicted" ? "~" : ""}${figure(value)}${item.is_eager ? " eager" : ""}`,
    item.is_extrapolated ? html("small", {}, "extrapolated") : null,
  ];
  const placement = (item) => html("td", { class: "placement" }, item.placement?.replaceAll(", ", "\n") ?? "–");
  const name = (item) => html("td", { class: "name" }, breakable(item.id), item.remark && html("small", {}, item.remark));
  const status = (item) =>
    html("td", { class: item.status === "ok" ? null : "bad" }, item.status, item.winner ? " ★" : null);
  const config = (item) => html("td", {}, html("button", { click: () => showConfig(item) }, "Config"));
  const columns = [
    { key: "id", title: "case", cell: name },
    { key: "status", title: "status", cell: status },
    text("dtype"),
    text("fidelity"),
    { ...text("placement"), cell: placement, usual: "dram" },
    { ...text("out_dtype", "output"), usual: "bf16" },
    text("fused_activation", "fused"),
    number("time", `${report.basis} µs`, report.basis, time),
    number("tflops", `${report.basis} TFLOPS`, report.basis),
    number("error", report.error_name),
    number("pcc", "pcc", "", (value) => value.toFixed(6)),
    number("gain", "gain", "", (value) => value.toFixed(4)),
    number("kl", "kl"),
    number("top1_disagreement", "top-1 differs", "", (value) => `${(100 * value).toFixed(1)}%`),
    number("perplexity", "perplexity", "", (value) => value.toFixed(3)),
  ];
  // A column is left out if it would say nothing, or only ttnn's default.
  const isFilled = ({ key, usual }) => report.cases.some((item) => item[key] != null && item[key] !== usual);
  return [...columns.filter(isFilled), { title: "", cell: config }];
}

function fillTable(table, headings, rows) {
  table.replaceChildren(html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows));
}

function showWinners(report, shapes) {
  const columns = columnsOf(report).filter((column) => column.key !== "status");
  const rowOf = ([shape, cases]) => {
    const winner = cases.find((item) => item.winner);
    if (winner) return html("tr", {}, columns.map((column) => column.cell(winner)));
    const reason = cases.some(isContender) ? "no ok case has a time" : "no case is ok";
    return html("tr", {}, html("td", { class: "bad name", colspan: columns.length }, `${shape}: ${reason}`));
  };
  const headings = columns.map((column) => html("th", { class: column.style }, column.title));
  const body = () => find("#winners tbody");
  const waiting = [...shapes];
  const addPage = () => {
    body().querySelector(".more")?.remove();
    body().append(...waiting.splice(0, PAGE_ROWS).map(rowOf));
    const more = html("button", { click: addPage }, `Show more of the other ${waiting.length}`);
    if (waiting.length) body().append(html("tr", { class: "more" }, html("td", {}, more)));
  };
  fillTable(find("#winners table"), headings, []);
  addPage();
}

function showCases(report) {
  const columns = columnsOf(report);
  const collator = new Intl.Collator("en", { numeric: true });
  const searched = ["id", "status", "dtype", "fidelity", "placement", "fused_activation", "remark"];
  const searchText = new Map(report.cases.map((item) => [item, searched.map((key) => item[key]).join(" ").toLowerCase()]));
  let [sorted, matching, page, sortKey, direction] = [report.cases, report.cases, 0, null, 1];

  function draw() {
    const heading = ({ key, title, style }) => {
      const order = key && key === sortKey ? (direction > 0 ? "ascending" : "descending") : null;
      const button = key && html("button", { "data-key": key, click: () => sortBy(key) }, title);
      return html("th", { class: style, "aria-sort": order }, button);
    };
    const first = page * PAGE_ROWS;
    const shown = matching.slice(first, first + PAGE_ROWS);
    const rows = shown.map((item) => html("tr", {}, columns.map((column) => column.cell(item))));
    fillTable(find("#cases table"), columns.map(heading), rows);
    find("#count").textContent = shown.length ? `${first + 1}–${first + shown.length} of ${matching.length}` : "No case matches";
    find("#previous").disabled = page === 0;
    find("#next").disabled = first + PAGE_ROWS >= matching.length;
  }

  function applyFilter() {
    const words = find("#filter").value.toLowerCase().split(/\s+/);
    const status = find("#status").value;
    const matches = (item) => words.every((word) => searchText.get(item).includes(word));
    matching = sorted.filter((item) => (!status || item.status === status) && matches(item));
    page = 0;
    draw();
  }

  /** Cases without the value go last in either direction. */
  function sortBy(key) {
    direction = key === sortKey ? -direction : 1;
    sortKey = key;
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
    const present = report.cases.filter((item) => item[key] != null).sort((a, b) => direction * compare(a[key], b[key]));
    sorted = present.concat(report.cases.filter((item) => item[key] == null));
    applyFilter();
    find(`#cases [data-key=${key}]`).focus({ preventScroll: true });
  }

  const statuses = [...groupBy(report.cases, (item) => item.status)];
  setOptions(find("#status"), [["", "any status"], ...statuses.map(([name, items]) => [name, `${name} (${items.length})`])]);
  find("#filter").oninput = find("#status").onchange = applyFilter;
  const turn = (pages) => () => {
    page += pages;
    draw();
  };
  find("#previous").onclick = turn(-1);
  find("#next").onclick = turn(1);
  applyFilter();
}
