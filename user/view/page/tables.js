// The tables. A line of one stands for a group of rows: the same stack, size or type, in each
// process and on each side of a comparison.
import { faint, figureOf, make } from "./dom.js";
import { asBytes, asCount, Change, groupBy, netOf, signed } from "./figures.js";
import { rangeOf } from "./histogram.js";

const FIRST_LINES = 15;
const FRAMES_IN_BRIEF = 4;

function barOf(view, net, most) {
  const bar = make("i", { className: !view.hasBase ? "" : net > 0 ? "more" : "less" });
  bar.style.width = `${(Math.abs(net) / (most || 1)) * 100}%`;
  return make("div", { className: "bar" }, bar);
}

function figureColumns(view, measures, ranking) {
  const column = (title, { index, format }, pick) => ({
    title,
    isFigure: true,
    cell: (rows) =>
      rows.some((row) => !row.isMeasured || row.isMeasured(index))
        ? figureOf(pick(new Change(rows, index)), format)
        : faint("–"),
  });
  if (!view.hasBase) return measures.map((each) => column(each.name, each, (change) => change.now));
  return [
    column("Base", ranking, (change) => change.base),
    column(ranking.name, ranking, (change) => change.now),
    column("Change", ranking, (change) => change),
  ];
}

// Ranked by the size of the chosen measure, or of its change, unless there is an `order`.
function tableOf(view, groups, { columns, after = [], measures, order }) {
  if (!groups.length) return null;
  const ranking = measures.includes(view.measure) ? view.measure : measures.at(-1);
  const lines = groups.map((rows) => ({ rows, net: ranking ? netOf(rows, ranking.index) : 0 }));
  const most = lines.reduce((size, { net }) => Math.max(size, Math.abs(net)), 0);
  const bars = { title: "", cell: (_, net) => barOf(view, net, most) };
  const figures = ranking ? [bars, ...figureColumns(view, measures, ranking)] : [];
  const all = [...columns, ...figures, ...after];
  const lineOf = (tag, content) =>
    make("tr", {}, ...all.map((each) => make(tag, { className: classOf(each) }, content(each))));
  const body = make("tbody", {});
  const more = make("button", { type: "button", className: "more-lines", onclick: extend });

  function extend() {
    const shown = body.children.length;
    for (const { rows, net } of lines.slice(shown, Math.max(shown * 3, FIRST_LINES)))
      body.append(lineOf("td", (each) => each.cell(rows, net)));
    more.hidden = body.children.length === lines.length;
    more.textContent = `Show more of ${lines.length.toLocaleString("en")}`;
  }

  lines.sort(order ?? ((a, b) => Math.abs(b.net) - Math.abs(a.net)));
  extend();
  const head = make(
    "thead",
    {},
    lineOf("th", (each) => each.title),
  );
  return make("div", { className: "scroll" }, make("table", {}, head, body), more);
}

const classOf = (column) => (column.isFigure ? "figure" : column.isName ? "name" : "");

// In brief, a run of bare offsets reads as the name of its module.
function stackCell(view, [{ path }]) {
  const places = path.map((index) => view.places[index]).reverse();
  const brief = places
    .filter(({ nameless }, i) => !nameless || nameless !== places[i - 1]?.nameless)
    .slice(0, FRAMES_IN_BRIEF)
    .flatMap(({ nameless, brief, briefWhere }, i) => [
      i ? faint(" ‹ ") : "",
      ...(nameless
        ? [faint(nameless.replace(/\..*/, "]"))]
        : [brief, faint(` ${briefWhere ?? ""}`)]),
    ]);
  const whole = places.map(({ name, where }) => make("li", {}, name, " ", faint(where)));
  return make("details", {}, make("summary", {}, ...brief), make("ol", {}, ...whole));
}

function trendCell(rows) {
  const trends = rows.filter((row) => !row.owner.isBase).map((row) => row.trend);
  const trend = ["growing", "plateau", "churn"].find((each) => trends.includes(each)) ?? "";
  return make("span", { className: `trend ${trend}` }, trend);
}

export function stackTable(view, stacks) {
  return tableOf(
    view,
    groupBy(stacks, (stack) => stack.key),
    {
      columns: [{ title: "Innermost first", isName: true, cell: (rows) => stackCell(view, rows) }],
      after: stacks.some((stack) => stack.trend) ? [{ title: "Trend", cell: trendCell }] : [],
      measures: view.measures,
    },
  );
}

export function sizeTable(view, sizes, measures) {
  return tableOf(
    view,
    groupBy(sizes, ({ layer, least, most }) => `${layer} ${least} ${most}`),
    {
      columns: [
        { title: "Layer", cell: ([{ layer }]) => faint(layer) },
        { title: "Size", isFigure: true, cell: ([size]) => rangeOf(size) },
      ],
      measures,
      order: ({ rows: [a] }, { rows: [b] }) => a.layer.localeCompare(b.layer) || a.least - b.least,
    },
  );
}

export function censusTable(view, processes, table) {
  const rows = processes
    .flatMap((owner) => (owner.tables[table] ?? []).map((row) => ({ ...row, owner })))
    .filter(({ name, type }) => `${name} ${type ?? ""}`.toLowerCase().includes(view.words))
    .map((row) => ({ ...row, amounts: [row.count ?? 0, row.bytes ?? 0] }));
  const has = (figure) => rows.some((row) => figure in row);
  const name = ([row]) =>
    make(
      "span",
      { title: `${row.name} ${row.meaning ?? ""}` },
      row.name,
      " ",
      faint(row.meaning ?? row.type ?? ""),
      row.value ? ` '${row.value}'` : "",
    );
  const growth = (group) => group.reduce((sum, row) => sum + (row.bytes_growth ?? 0), 0);
  const counts = has("count") ? [{ name: "Count", format: asCount, index: 0 }] : [];
  return tableOf(
    view,
    groupBy(rows, (row) => `${row.kind} ${row.name} ${row.value}`),
    {
      columns: [{ title: "Name", isName: true, cell: name }],
      after:
        has("bytes_growth") && !view.hasBase
          ? [{ title: "Growth", isFigure: true, cell: (group) => signed(growth(group), asBytes) }]
          : [],
      measures: [...counts, { name: "Bytes", format: asBytes, index: 1 }],
    },
  );
}

export function processTable(view, processes, onChoose) {
  const rows = processes
    .filter((owner) => owner.amounts)
    .map((owner) => ({
      owner,
      amounts: owner.amounts,
      isMeasured: (index) => owner.weights & (1 << index),
    }));
  const name = ([{ owner }]) =>
    make("a", { href: "#", onclick: () => onChoose(owner.label) }, owner.label);
  const current = (group, field) =>
    group.filter(({ owner }) => !owner.isBase && field in owner).map(({ owner }) => owner[field]);
  const rss = (group) => {
    const sizes = current(group, "rss_bytes");
    return sizes.length ? asBytes(sizes.reduce((sum, size) => sum + size)) : faint("–");
  };
  const cost = (group) => `${Math.max(0, ...current(group, "overhead_pct")).toFixed(1)}%`;
  return tableOf(
    view,
    groupBy(rows, ({ owner }) => owner.label),
    {
      columns: [
        { title: "Name", isName: true, cell: name },
        { title: "Runtime", cell: ([{ owner }]) => faint(owner.runtime) },
      ],
      after: [
        { title: "RSS", isFigure: true, cell: rss },
        { title: "Cost", isFigure: true, cell: cost },
        { title: "Counts", cell: ([{ owner }]) => faint(owner.weights ? owner.method : "") },
      ],
      measures: view.measures,
    },
  );
}
