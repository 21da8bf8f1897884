// The frame that the charts share.
import { make, makeShape } from "./dom.js";
import { asBytes } from "./figures.js";

export const PLOT = { left: 62, right: 505, top: 12, bottom: 186 };

// From zero, in round steps of a unit.
export function ticksTo(end, unit) {
  const rough = end / unit / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  return Array.from({ length: Math.floor(end / unit / step) + 1 }, (_, i) => i * step * unit);
}

// An empty chart with room for values up to `most`, and where a value lies on it.
export function newPlot(most, format) {
  const end = Math.max(most * 1.05, 5);
  const unit = format === asBytes ? 1024 ** Math.floor(Math.log2(end) / 10) : 1;
  const y = (value) => PLOT.bottom - (value / end) * (PLOT.bottom - PLOT.top);
  const chart = makeShape("svg", { viewBox: "0 0 520 210", role: "img" });

  for (const value of ticksTo(end, unit))
    chart.append(
      makeShape("path", { class: "grid", d: `M${PLOT.left} ${y(value)}H${PLOT.right}` }),
      makeShape("text", { class: "size", x: PLOT.left - 8, y: y(value) + 4 }, format(value)),
    );
  return { chart, y };
}

export const labelBelow = (x, words) => makeShape("text", { x, y: PLOT.bottom + 18 }, words);

export function withKey(chart, entries) {
  const key = entries.map(({ name, style }) =>
    make("span", {}, make("i", { className: style }), name),
  );
  return make("div", {}, chart, make("p", { className: "key" }, ...key));
}
