// The sizes: a column for each range, with its layers one on another, or its two sides side by side.
import { make, makeShape, showTip } from "./dom.js";
import { asBytes, Change, groupBy, sizeOf } from "./figures.js";
import { labelBelow, newPlot, PLOT, withKey } from "./plot.js";

const MOST_LABELS = 9;

export const sizesOf = (view, processes) =>
  processes.flatMap((owner) =>
    (owner.sizes ?? []).map(([amounts, layer, least, most]) => {
      return { owner, amounts, layer: view.texts[layer], least, most };
    }),
  );

export const rangeOf = ({ least, most }) =>
  most < 10000 ? `${least} – ${most} B` : `${asBytes(least)} – ${asBytes(most)}`;

// Powers of two that have no calls get an empty column, so that the axis is even.
function leastSizes(sizes) {
  const all = new Set(sizes.map(({ least }) => least));
  if (sizes.every(({ least, most }) => !least || most + 1 === 2 * least))
    for (let size = Math.min(...all) || 1, end = Math.max(...all); size < end; size *= 2)
      all.add(size);
  return [...all].sort((a, b) => a - b);
}

export function histogramOf(view, sizes, { name, format, index }) {
  const partOf = (row) => (!view.hasBase ? row.layer : row.owner.isBase ? "base" : "now");
  const parts = [...new Set(sizes.map(partOf))].sort();
  const styleOf = (part) =>
    `column c${part === "base" ? 4 : view.hasBase ? 0 : parts.indexOf(part) % 5}`;
  const sum = (rows) => rows.reduce((all, row) => all + sizeOf(row.amounts[index]), 0);
  const piles = groupBy(sizes, (row) => `${row.least} ${row.owner.isBase}`);
  const { chart, y } = newPlot(Math.max(...piles.map(sum)), format);
  const leasts = leastSizes(sizes);
  const step = (PLOT.right - PLOT.left) / Math.max(leasts.length, 6);
  const width = (step * 0.84) / (view.hasBase ? 2 : 1);

  for (const pile of piles) {
    const isSecond = view.hasBase && !pile[0].owner.isBase;
    const x = PLOT.left + (leasts.indexOf(pile[0].least) + 0.08) * step + (isSecond ? width : 0);
    let below = 0;
    for (const part of parts) {
      const rows = pile.filter((row) => partOf(row) === part);
      const figure = new Change(rows, index)[part === "base" ? "base" : "now"];
      if (!figure.value) continue;
      const height = Math.max(y(0) - y(figure.value), 1);
      const column = makeShape("rect", {
        class: styleOf(part),
        x,
        width,
        y: y(below) - height,
        height,
      });
      const words = `${name} ${figure.brief(format)} (${figure.detail(format)})`;
      column.onpointerover = (event) =>
        showTip(event, [make("b", {}, rangeOf(rows[0])), part, words]);
      column.onpointerleave = (event) => showTip(event, null);
      chart.append(column);
      below += figure.value;
    }
  }
  for (let i = 0; i < leasts.length; i += Math.ceil(leasts.length / MOST_LABELS))
    chart.append(labelBelow(PLOT.left + (i + 0.5) * step, asBytes(leasts[i]).replace(".0", "")));
  return withKey(
    chart,
    parts.map((part) => ({ name: part, style: styleOf(part) })),
  );
}
